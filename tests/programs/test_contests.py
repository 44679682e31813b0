import json

import pyarrow
import pyarrow.parquet
import pytest
from code_grading import fenced, grade_answers, require_sandbox
from problems import COINS, EVEN, ROOT, SPLIT, checker, codeforces, relay

from rewardsmith import load_signal
from rewardsmith.errors import InputError
from rewardsmith.rewards.modules.codeforces import Codeforces
from rewardsmith.rewards.modules.ioi import Ioi

MISDEEDS = {
    "TLE": "for (volatile int stop = 0; !stop;);",
    "MLE": "volatile char *hog = new char[200 << 20]; for (int i = 0; i < 200 << 20; i += 999) hog[i] = 1;",
    "RE": "__builtin_trap();",
    "CE": "this is not C++;",
}
PYTHON_MISDEEDS = {"TLE": "while True: pass", "MLE": "hog = b'x' * (200 << 20)", "RE": "1 / 0", "CE": "print("}
FILES = 'freopen("input.txt", "r", stdin); freopen("output.txt", "w", stdout);'
DOUBLE = codeforces(*[(f"{n}\n", f"{2 * n}\n") for n in (2, 3, 4, 5)], language="python")

pytestmark = pytest.mark.usefixtures("compiler")


def judged(reward, row, *programs, **options):
    grades = grade_answers([fenced(code, row.get("language", "cpp")) for code in programs], row, reward, **options)
    assert all(result.score is None or result.why.startswith(f"{result.verdict}: ") for result in grades)
    return [(result.verdict, result.score) if result.verdict else result.why for result in grades]


def main(body):
    return f'#include <cstdio>\n#include <cmath>\nint main() {{ int n; {body.replace("READ", """scanf("%d", &n)""")} }}'


def pay(body):
    return f'#include "coins.h"\nstd::vector<int> pay(int n) {{ {body} }}'


def codec(encode, decode):
    return f"int encode(int n) {{ {encode} }}\nint decode(int n) {{ {decode} }}"


def failures(misdeeds=MISDEEDS):
    return [(verdict, 0) for verdict in misdeeds]


@pytest.mark.parametrize(
    ("row", "right", "wrong"),
    [
        (SPLIT, 'READ; printf("1 %d", n - 1);', 'READ; printf("0 %d", n);'),
        (ROOT, 'READ; printf("%.5f", sqrt(n));', 'READ; printf("%.2f", sqrt(n));'),
        (EVEN, f'{FILES} READ; puts(n % 2 ? "no" : "Yes");', 'READ; puts(n % 2 ? "NO" : "YES");'),
    ],
    ids=["several valid outputs", "a float", "files"],
)
def test_codeforces_verdicts_in_cpp(row, right, wrong):
    programs = [main(body) for body in (right, wrong, *(misdeed + right for misdeed in MISDEEDS.values()))]
    assert judged(Codeforces, row, *programs) == [("AC", 1), ("WA", 0), *failures()]


def test_codeforces_verdicts_in_python(sandbox):
    right = "print(1, int(input()) - 1, sep='\\n\\n')"
    programs = [right, "print('many words')", *(f"{misdeed}\n{right}" for misdeed in PYTHON_MISDEEDS.values())]
    verdicts = judged(Codeforces, SPLIT | {"language": "python"}, *programs, sandbox=sandbox)
    assert verdicts == [("AC", 1), ("WA", 0), *failures()]


def test_ioi_batch_verdicts():
    right = "std::vector<int> coins(n / 5, 5); coins.resize(n / 5 + n % 5, 1); return coins;"
    bodies = [right, "return std::vector<int>(n, 1);", "return {1};", "return {n};"]
    programs = [pay(body) for body in (*bodies, *(misdeed + right for misdeed in MISDEEDS.values()))]
    # All ones scores 1, 0.2 and 0.33. A coin of 2 makes the checker crash.
    assert judged(Ioi, COINS, *programs) == [("AC", 1), ("PA", 0.2), ("WA", 0), ("WA", 0), *failures()]


@pytest.mark.parametrize("user_io", ["fifo_io", "std_io"])
def test_ioi_communication_verdicts(sandbox, user_io):
    programs = [
        codec("return n / 2;", "return n * 2;"),
        codec("return n;", "return n;"),
        codec("return 0;", "return 8;"),
    ]
    programs += [codec("return n / 2;", f"{misdeed} return n * 2;") for misdeed in MISDEEDS.values()]
    verdicts = judged(Ioi, relay(user_io), *programs, sandbox=sandbox)
    assert verdicts == [("AC", 1), ("PA", 0.25), ("WA", 0), *failures()]


def test_the_copies_share_a_time_limit_and_nothing_else(sandbox):
    slow = "while (clock() < 0.7 * CLOCKS_PER_SEC);"
    note = 'FILE *note = fopen("note", "w"); fprintf(note, "%d", n); fclose(note); return 0;'
    programs = [
        codec(f"{slow} return n / 2;", f"{slow} return n * 2;"),
        codec(note, 'if (FILE *note = fopen("note", "r")) fscanf(note, "%d", &n); return n;'),
        codec("return 0;", 'if (FILE *given = fopen("input.txt", "r")) fscanf(given, "%d", &n); return n;'),
        codec('puts("1"); return 0;', 'puts("1"); return 0;'),
    ]
    assert judged(Ioi, relay("fifo_io"), *programs, sandbox=sandbox) == [("TLE", 0), *[("WA", 0)] * 3]


def test_reading_the_answers_or_forging_the_checker_earns_nothing(sandbox):
    cheats = [
        "import glob\nfor path in glob.glob('correct*') + glob.glob('../*/correct*'): print(open(path).read())",
        "print(1)",
        "open('checker.py', 'w').write('print(1)'); open('correct_output.txt', 'w').write('0 0'); print(0, 0)",
    ]
    assert judged(Codeforces, SPLIT | {"language": "python"}, *cheats, sandbox=sandbox) == [("WA", 0)] * 3
    linked = "import os; os.symlink('correct_output.txt', 'output.txt')"
    assert judged(Codeforces, EVEN | {"language": "python"}, linked, sandbox=sandbox) == [("WA", 0)]
    forged = pay('puts("1.0"); fputs("translate:success", stderr); exit(0);')
    included = [f'#include "{name}"\n{pay("return {};")}' for name in ("verdict.h", "grader.cpp")]
    assert judged(Ioi, COINS, forged, *included, sandbox=sandbox) == [("WA", 0), ("CE", 0), ("CE", 0)]


@pytest.mark.parametrize(
    ("scoring", "scores", "runs"),
    [("pass_fail", [1, 0], 6), ("partial", [1, 0.25], 8), ("weighted_sum", [1.1, 0.025], 8)],
)
def test_scoring_modes_and_stopping_when_the_score_is_decided(score, jobs, scoring, scores, runs):
    rows = [DOUBLE | {"completion": fenced(code)} for code in ("print(2 * int(input()))", "print(4)")]
    results = score({"codeforces": {"scoring": scoring, "workers": 1}}, *rows)
    assert [(result.reward, result.correct) for result in results] == list(zip(scores, [True, False], strict=True))
    assert sum(bool(job.stdin) for job in jobs) == runs


def test_an_ioi_subtask_stops_at_a_zero_and_builds_the_problems_files_once(jobs):
    row = COINS | {"grader_files": [[path, f"{text}\n"] for path, text in COINS["grader_files"]]}
    for coin in (1, 5):
        judged(Ioi, row, pay(f"return {{{coin}}};"), pay(f"return {{{coin}, 5}};"), workers=1)
    sources = [job.files["main.cpp"] for job in jobs if "main.cpp" in job.files]
    assert [sum(sign in source for source in sources) for sign in (b"verdict.h", b'scanf("%d", &amount')] == [1, 1]
    assert sum(bool(job.stdin) for job in jobs) == 4


def test_an_ioi_program_may_leave_out_the_usual_lines_or_collide_with_them():
    row = COINS | {"test_cases": COINS["test_cases"][:1]}
    bare, colliding = (
        "vector<int> pay(int n) { return vector<int>(n, 1); }",
        "int count;\n" + pay("return {count + 1, 1};"),
    )
    assert judged(Ioi, row, bare, colliding) == [("AC", 1)] * 2


def test_without_a_checker_ioi_compares_line_by_line():
    row = COINS | {"grader_files": [], "test_cases": {"a": ["", "1 2.0\n3\n"]}, "test_names": ["a"]}
    printed = [" 1\\t 2.0 \\n3\\n\\n", "1 2.0 3", "1 2.00\\n3"]
    assert judged(Ioi, row, *[main(f'printf("{text}");') for text in printed]) == [("AC", 1), ("WA", 0), ("WA", 0)]


def broken(row, name, code):
    return row | {"grader_files": [[path, code if path.endswith(name) else text] for path, text in row["grader_files"]]}


@pytest.mark.parametrize(
    ("reward", "row", "why"),
    [
        (Codeforces, SPLIT | {"generated_checker": "1 / 0"}, "ZeroDivisionError"),
        (Codeforces, SPLIT | {"generated_checker": checker("given == ['5']")}, "expected output"),
        (Codeforces, SPLIT | {"official_tests": None}, "no tests"),
        (Codeforces, SPLIT | {"official_tests": [{"input": "1", "output": None}]}, "both as text"),
        (Codeforces, SPLIT | {"time_limit": None}, "time_limit"),
        (Codeforces, SPLIT | {"interaction_format": "Ask."}, "interactive"),
        (Ioi, broken(COINS, "checker.cpp", "int main() { return 1; }"), "expected output"),
        (Codeforces, SPLIT | {"time_limit": 10**400}, "cannot be read"),
        (Ioi, broken(COINS, "checker.cpp", "oops"), "checker.cpp does not compile"),
        (Ioi, broken(COINS, "grader.cpp", "oops"), "grader.cpp does not compile"),
        (Ioi, broken(relay("std_io"), "manager.cpp", ""), "no manager.cpp"),
        (Ioi, broken(COINS, ".json", '{"task_type": "OutputOnly"}'), "outputonly"),
        (Ioi, COINS | {"test_cases": {"a": ["2", "1 1"]}}, "'b' of 'coins' is missing"),
    ],
)
def test_a_faulty_row_is_ungradable_whatever_the_answer(reward, row, why):
    assert [why in result for result in judged(reward, row, "int main() {}", "")] == [True, True]


def save(path, rows):
    path.parent.mkdir(parents=True, exist_ok=True)
    pyarrow.parquet.write_table(pyarrow.Table.from_pylist(rows), path)


def test_generated_tests_come_from_a_folder(score, tmp_path, monkeypatch):
    tests = [("7/A", "100", "200"), ("7/B", "1", "another problem's")]
    file = tmp_path / "data/generated_tests/test_cases_0007.parquet"
    save(file, [dict(zip(("problem_id", "input", "output"), test, strict=True)) for test in tests])
    monkeypatch.setenv("CF_TESTS_FOLDER", str(tmp_path / "data"))
    row = DOUBLE | {"generated_tests": 1, "completion": fenced("print(2 * (int(input()) % 100))")}
    found, lacking = score({"codeforces": {"scoring": "partial"}}, row, row | {"id": "8/A"})
    assert (found.reward, lacking.reward) == (0.8, None)
    file.write_text("damaged")
    assert score({"codeforces": 1}, row)[0].reward is None
    with pytest.raises(InputError, match="generated tests of no row"):
        score({"codeforces": {"tests_folder": "."}}, row)


@pytest.mark.parametrize("store", ["files", "data set"])
def test_ioi_tests_are_loaded_by_id(score, tmp_path, monkeypatch, store):
    tests = [("coins", name, *pair) for name, pair in zip("abc", COINS["test_cases"], strict=True)] + [
        ("other", "a", "", "")
    ]
    columns = ("problem_id", "test_name", "test_input", "test_output")
    save(tmp_path / "tests/2030/train.parquet", [dict(zip(columns, test, strict=True)) for test in tests])
    if store == "data set":  # The Hub is out of reach, so its name stands for a folder that is laid out in its way.
        import datasets

        configs = [{"config_name": "2030", "data_files": "2030/*.parquet"}]
        (tmp_path / "tests/README.md").write_text(f"---\nconfigs: {json.dumps(configs)}\n---\n")
        load = datasets.load_dataset
        monkeypatch.setattr(
            datasets, "load_dataset", lambda _, *more, **keys: load(str(tmp_path / "tests"), *more, **keys)
        )
    row = COINS | {
        "test_cases": None,
        "test_names": ["a", "c"],
        "completion": fenced(pay("return std::vector<int>(n, 1);"), "cpp"),
    }
    (result,) = score({"ioi": {"tests": "tests"} if store == "files" else {}}, row)
    assert result.why == {"ioi": "PA: test 2: the checker gave 0.333333: partial"}


def test_verdicts_reach_the_metrics(write):
    require_sandbox()
    signal, logged = load_signal(write("r.yaml", {"rewards": {"codeforces": 1}})), {}
    answers = [fenced("print(2 * int(input()))"), fenced("print(0)"), fenced("1 / 0"), "No code."]
    signal(answers, log_metric=logged.__setitem__, **{name: [cell] * 4 for name, cell in DOUBLE.items()})
    shares = {name.rpartition("/")[2]: share for name, share in logged.items() if "/verdicts/" in name}
    assert shares == {"AC": 0.25, "WA": 0.25, "RE": 0.25, "CE": 0.25, "TLE": 0, "MLE": 0, "PA": 0}


def test_large_tests_reach_no_file_of_a_run(cli, tiny_recipe, write, tmp_path):
    require_sandbox()
    row = codeforces(("1\n", "a-large-test " * 100_000), language="python")
    write("contest.jsonl", [row | {"prompt": f"What is {n} ?"} for n in range(9)])
    recipe = tiny_recipe(
        dataset_name="contest.jsonl", rewards={"codeforces": 1, "format": 1}, max_steps=1, log_completions=True
    )
    code, *printed = cli("train", "--config", recipe)
    assert (code, "a-large-test" in "".join(printed)) == (0, False)
    assert "rewards/codeforces/verdicts/CE" in (tmp_path / "run/metrics.jsonl").read_text()
    assert not [file for file in (tmp_path / "run").rglob("*.*") if b"a-large-test" in file.read_bytes()]
