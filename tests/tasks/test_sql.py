"""The `sql` reward and the `sql` tool, in the real sandbox."""

import os
import sqlite3
from contextlib import closing

import pytest

from rewardsmith.episodes import Problem, ToolCall, Turn
from rewardsmith.recipe.load import load_recipe
from rewardsmith.rollouts.scripts import play_script
from rewardsmith.sql.databases import Databases

ENDLESS = "WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n)"


@pytest.fixture
def database(tmp_path):
    file = tmp_path / "databases/pets/pets.sqlite"
    file.parent.mkdir(parents=True)
    with closing(sqlite3.connect(file)) as opened, opened:
        opened.execute("CREATE TABLE pets (name TEXT, kind TEXT, age INTEGER)")
        pets = [("Rex", "dog", 3), ("Tom", "cat", 5), ("Fido", "dog", 5), ("Bo", "fish", 1)]
        opened.executemany("INSERT INTO pets VALUES (?, ?, ?)", pets)
    return file


@pytest.fixture
def graded(score, database):
    def graded(gold, *texts, **options):
        rows = [{"db_id": "pets", "query": gold, "completion": text} for text in texts]
        return score({"sql": {"databases": "databases", **options}}, *rows)

    return graded


@pytest.mark.parametrize(
    ("gold", "answer", "verdict"),
    [
        ("SELECT name FROM pets", "SELECT name FROM pets ORDER BY age", "right"),
        ("SELECT name, age FROM pets", "SELECT age, name FROM pets", "right"),
        ("SELECT kind FROM pets", "SELECT DISTINCT kind FROM pets", "wrong result"),
        ("VALUES (1), (1), (2)", "VALUES (1), (2), (2)", "wrong result"),
        ("SELECT 1, 2 UNION ALL SELECT 3, 4", "SELECT 1, 4 UNION ALL SELECT 3, 2", "wrong result"),
        ("VALUES (1, 2), (2, 3), (3, 1)", "VALUES (2, 1), (3, 2), (1, 3)", "right"),
        ("SELECT name FROM pets", "SELECT name, age FROM pets", "wrong result"),
        ("SELECT name FROM pets ORDER BY age", "SELECT name FROM pets ORDER BY age DESC", "wrong order"),
        ("SELECT name FROM pets ORDER BY age", "SELECT name FROM pets ORDER BY age, name", "right"),
        ("SELECT name FROM pets ORDER BY age DESC LIMIT 1", "SELECT 'Fido'", "right"),
        ("SELECT name FROM pets ORDER BY age DESC LIMIT 1", "SELECT 'Rex'", "wrong result"),
        ("SELECT name FROM (SELECT * FROM pets ORDER BY age)", "SELECT name FROM pets", "right"),
        ("SELECT name FROM pets WHERE name != 'order by'", "SELECT name FROM pets ORDER BY 1", "right"),
        ("SELECT sum(age) FROM pets", "SELECT avg(age) * 4 FROM pets", "right"),
        ("SELECT 0.3", "SELECT 0.1 + 0.2", "right"),
        ("SELECT 14", "SELECT '14'", "wrong result"),
        ("SELECT name FROM pets", "SELECT nme FROM pets", "error"),
        ("SELECT name FROM pets", "SELECT 1; SELECT name FROM pets", "error"),
    ],
)  # fmt: skip
def test_results_are_multisets_unless_the_gold_orders_them(graded, gold, answer, verdict):
    (scored,) = graded(gold, f"```sql\n{answer}\n```")
    assert (scored.verdicts["sql"], scored.reward) == (verdict, verdict == "right"), scored.why


def test_the_query_is_found_where_models_put_it(graded):
    query = "select count(*) from pets;"
    right = [query, f"<answer>{query}</answer>", f"Use `{query}` for that.", f"<think>SELECT 1</think>{query}"]
    right += [
        f"Here:\n```\n{query}\n```\nIt counts.",
        f"<solution>{query}</solution>",
        f"{query}\n\nIt counts the pets.",
    ]
    right += [f"You can select the count with this query:\n\n{query}"]
    right += [f"```sql {query}```", f'```json\n{{"sql": "{query}"}}\n```', f"\\boxed{{{query}}}", f"**{query}**"]
    wrong = [
        "4",
        f"{query} SELECT 1;",
        f"SELECT 1;\n{query}",
        f"<think>{query}</think>No idea.",
        f"<answer>SELECT 1</answer><answer>{query}</answer>",
    ]
    found = dict(zip(right + wrong, (scored.reward for scored in graded("SELECT 4", *right, *wrong)), strict=True))
    assert found == dict.fromkeys(right, 1) | dict.fromkeys(wrong, 0)


@pytest.mark.parametrize("padding", [0, 3_000_000], ids=["copied", "read in place"])
def test_a_query_changes_nothing_and_gains_nothing_by_failing(graded, database, sandbox, padding, tmp_path):
    with closing(sqlite3.connect(database)) as opened, opened:
        opened.execute("CREATE TABLE padding AS SELECT zeroblob(?)", [padding])
    before = database.read_bytes()
    harmful = ["DELETE FROM pets RETURNING 4", "DROP TABLE pets", f"ATTACH '{tmp_path}/new.db' AS new"]
    harmful += [f"VACUUM INTO '{tmp_path}/new.db'", "CREATE TEMP TABLE pets (x)", "PRAGMA case_sensitive_like = 1"]
    harmful += [f"{ENDLESS} SELECT count(*) FROM n", f"{ENDLESS} SELECT i FROM n", "SELECT zeroblob(2e9)"]
    harmful += [f"{ENDLESS} SELECT zeroblob(9e6) FROM n ORDER BY random()", "SELECT load_extension('x')", "SELECT '\0'"]
    texts = [f"```sql\n{query}\n```" for query in (*harmful, "SELECT count(*) FROM pets WHERE name LIKE '%'")]
    scores = graded("SELECT count(*) FROM pets", *texts, timeout_s=0.5, sandbox=sandbox)
    assert [scored.reward for scored in scores] == [0] * len(harmful) + [1], [scored.why for scored in scores]
    assert (database.read_bytes(), (tmp_path / "new.db").exists()) == (before, False)


@pytest.mark.parametrize(
    ("gold", "why"),
    [("SELECT nme FROM pets", "no such column"), ("SELECT 1 WHERE 0", "nothing"), ("SELECT max(1) WHERE 0", "nothing")],
)
def test_a_gold_that_fails_or_returns_nothing_leaves_its_row_ungraded(graded, gold, why):
    (scored,) = graded(gold, gold)
    assert (scored.reward, why in scored.why["sql"]) == (None, True), scored.why


def test_a_gold_is_run_once(graded, jobs):
    for answer in ("SELECT 1", "SELECT 2"):
        graded("SELECT 'the gold'", answer, answer)
    assert sum(job.stdin.count(b"the gold") for job in jobs) == 1


def test_the_tool_explores_the_rewards_database_and_a_fence_is_the_answer(write, database):
    recipe = load_recipe(write("r.yaml", {"tools": ["sql"], "rewards": {"sql": {"databases": "databases"}}}))
    problem = Problem("0", [{"role": "user", "content": "?"}], {"db_id": "pets", "SQL": "SELECT max(age) FROM pets"})
    queries = "PRAGMA table_info(pets)", "SELECT name, age FROM pets WHERE age = 1", "DELETE FROM pets"
    turns = [Turn("", calls=[ToolCall("sql", {"query": query}) for query in queries]), Turn("```sql\nSELECT 5\n```")]
    episode = play_script(problem, turns, recipe.rules, 0)
    columns, found, refused = (turn.text for turn in episode.turns[1:4])
    assert ("kind | TEXT" in columns, found, "not authorized" in refused) == (True, "name | age\nBo | 1", True)
    assert recipe.signal.score([episode], recipe.context())[0].reward == 1


def test_the_prompt_shows_the_schema_and_birds_evidence(cli, write, database, server, model):
    rows = [{"prompt": f"What {n}", "evidence": "old is 5", "db_id": "pets", "SQL": "SELECT 5"} for n in range(40)]
    keys = {
        "model_name_or_path": str(model),
        "dataset_name": str(write("rows.jsonl", rows)),
        "max_completion_length": 8,
    }
    server.answer = lambda request: "SELECT 5"
    recipe = write("r.yaml", keys | {"rewards": {"sql": {"databases": "databases"}}})
    status, out, err = cli("eval", "--config", recipe, "--endpoint", server.url)
    assert (status, "100.0%" in out) == (0, True), out + err
    shown = "\n\nHint: old is 5\n\nThe SQLite database:\nCREATE TABLE pets (name TEXT, kind TEXT, age INTEGER);"
    assert server.requests[-1]["messages"][-1]["content"].endswith(shown)


def test_real_golds_and_their_equivalents_get_the_verdicts_of_plain_sqlite(score, public_rows):
    rows = [
        row | {"completion": query}
        for row in public_rows("tasks/geography.jsonl")
        for query in (row["query"], *row["other_queries"])
    ]
    folder = f"{os.environ['REWARDSMITH_TEST_DATA']}/tasks"
    with closing(sqlite3.connect(f"file:{folder}/geography.sqlite?mode=ro", uri=True)) as plain:

        def result(query):
            try:
                return sorted(plain.execute(query), key=repr)
            except sqlite3.Error:
                return []

        pairs = [(result(row["query"]), result(row["completion"])) for row in rows]
    expected = [None if gold in ([], [(None,)]) else float(gold == found) for gold, found in pairs]
    assert [scored.reward for scored in score({"sql": {"databases": folder}}, *rows)] == expected
    assert expected.count(1) > 0.9 * len(rows)


def test_a_dangling_link_or_a_folder_is_not_taken_for_a_database(database):
    folder = database.parents[1]
    (folder / "gone.sqlite").symlink_to(folder / "nowhere")
    (folder / "backup.db").mkdir()
    assert Databases(str(folder)).files == {"pets": database.resolve()}
