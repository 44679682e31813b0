"""A user's function as users of TRL and verl write them, through every command."""

import pytest

SQL = """
import re, sqlite3
from pathlib import Path

def run(database, query):
    with sqlite3.connect(f"file:{Path(__file__).with_name(database)}?mode=ro", uri=True) as connection:
        return connection.execute(query).fetchall()

def f(responses, database, query, **kwargs):
    scores = []
    for response, name, gold in zip(responses, database, query):
        fenced = re.findall(r"```sql\\n(.*?)```", response, re.S)
        if len(fenced) != 1:
            scores.append((0, "no single query"))
            continue
        expected = run(name, gold)
        try:
            scores.append(float(run(name, fenced[0]) == expected))
        except sqlite3.Error as error:
            scores.append((0, str(error)))
    return scores
"""
CONSTRAINTS = """
import json

def f(responses, ground_truth):
    pairs = zip(responses, map(json.loads, ground_truth))
    return [float((rule["word"] in text.split()) == rule["wanted"]) for text, rule in pairs]
"""
VERL = """
{}def compute_score(data_source, solution_str, ground_truth, extra_info=None):
    return {{"score": float(solution_str.endswith("#### " + ground_truth)), "from": data_source, "n": extra_info["n"]}}
"""
OWN = {"type": "python", "function": "own.py:f"}


def test_a_function_may_give_reasons_and_take_responses(score, write):
    write("own.py", "def f(responses):\n    return [(1, responses[0]), {'score': 0.5, 'why': 'half'}, {'score': 0}]")
    scores = score({"own": OWN}, "<think>Hm.</think>\nSeven", "b", "c")
    assert [(found.reward, found.why["own"]) for found in scores] == [(1, "Seven"), (0.5, "half"), (0, "f returned 0")]


def test_a_column_named_responses_keeps_its_place(score, write):
    write("own.py", "def f(completions, responses):\n    return responses")
    assert score({"own": OWN}, {"completion": "a", "responses": 3})[0].reward == 3


def test_a_function_is_told_which_completions_were_cut_off(score, write):
    write("own.py", "def f(completions, cut_off):\n    return cut_off")
    scores = score({"own": OWN}, {"completion": "a", "finished": "false"}, {"completion": "b"})
    assert [found.reward for found in scores] == [1, 0]


def test_score_tokenizes_for_a_function_that_takes_the_ids(score, write, model):
    write("own.py", "def f(completion_ids):\n    return list(map(len, completion_ids))")
    assert score({"own": OWN}, "1 + 1", model_name_or_path=str(model))[0].reward == 3


@pytest.mark.parametrize("keys", [{}, {"model_name_or_path": "./no-such-model"}])
def test_a_function_that_ignores_the_ids_needs_no_tokenizer(cli, write, keys):
    write("own.py", "def f(completions, completion_ids):\n    return [1] * len(completions)")
    recipe = write("r.yaml", {"rewards": {"own": OWN}, **keys})
    status, out, err = cli("score", "--config", recipe, write("s.jsonl", [{"completion": "a"}]))
    assert (status, '"reward": 1.0' in out, "own will get None for `completion_ids`" in err) == (0, True, True), err


def test_score_explains_a_file_of_a_runs_rollouts(cli, trained, tiny_recipe):
    run = trained(max_steps=1)
    for name in ("rollouts/step-000001.jsonl", "held_out_rollouts/after.jsonl"):
        status, _, err = cli("score", "--config", tiny_recipe(), run / name)
        assert (status, "their reasons in `why`" in err, f"the run's folder, {run}." in err) == (1, True, True), err


@pytest.mark.parametrize("prefix", ["", "async "])
def test_verls_compute_score_needs_no_shim(score, write, prefix):
    write("own.py", VERL.format(prefix))
    row = {"data_source": "gsm8k", "reward_model": {"style": "rule", "ground_truth": "72"}, "extra_info": {"n": 4}}
    rows = [row | {"completion": text} for text in ("#### 72", "#### 7")]
    scores = score({"own": OWN | {"function": "own.py:compute_score"}}, *rows)
    assert [(found.reward, found.why["own"]) for found in scores] == [(1, "from gsm8k, n 4"), (0, "from gsm8k, n 4")]


def test_groups_that_meet_a_busy_service_are_tried_again_together(score, write):
    code = """
import collections, threading, rewardsmith
calls, all_groups = collections.Counter(), threading.Barrier(8, timeout=30)

def f(prompts, completions):
    if len(set(prompts)) > 1:
        raise rewardsmith.Unavailable("busy")
    calls[prompts[0]] += 1
    if calls[prompts[0]] == 1:
        all_groups.wait()
    if calls[prompts[0]] <= int(prompts[0]):
        raise rewardsmith.Unavailable("busy")
    return [len(completions)] * len(completions)
"""
    write("own.py", code)
    rows = [{"prompt": str(group), "completion": str(number)} for group in range(8) for number in range(8)]
    assert {found.reward for found in score({"own": OWN}, *rows)} == {8}


def test_replay_calls_a_function_again_only_after_an_edit(cli, tiny_recipe, tmp_path):
    recipe = tiny_recipe()
    counting = "def sevens(completions, **_):\n    open(__file__ + '.called', 'w').close()\n    return {}"
    (tmp_path / "own.py").write_text(counting.format("[len(c[0]['content']) for c in completions]"))
    called = tmp_path / "own.py.called"
    assert cli("train", "--config", recipe)[0] == 0
    called.unlink()
    assert cli("score", "--config", recipe, tmp_path / "run", "--rewards.sevens.weight", "2")[0] == 0
    assert not called.exists()
    (tmp_path / "own.py").write_text(counting.format("[0 for c in completions]"))
    assert (cli("score", "--config", recipe, tmp_path / "run")[0], called.exists()) == (0, True)


@pytest.fixture
def sql_rows(write):
    write("own.py", SQL), write("shop.db", "")
    ask = "Write a query for {} squared, in a ```sql block."
    return [{"prompt": ask.format(n), "database": "shop.db", "query": f"SELECT {n} * {n}"} for n in range(3, 43)]


def test_audit_writes_the_fence_that_the_prompt_asks_for(cli, write, sql_rows):
    recipe = {"dataset_name": str(write("rows.jsonl", sql_rows)), "rewards": {"own": OWN | {"role": "correctness"}}}
    status, out, err = cli("audit", "--config", write("recipe.yaml", recipe))
    assert (status, "The recipe passes" in out) == (0, True), out + err


def test_check_finds_the_rows_that_a_function_cannot_grade(cli, write, tiny_recipe, sql_rows, monkeypatch):
    monkeypatch.setattr("rewardsmith.preflight.functions._QUICK_S", 600)
    monkeypatch.setattr("rewardsmith.preflight.functions._LONGEST_S", 600)
    rows = [row | {"database": "missing.db"} if number % 8 == 0 else row for number, row in enumerate(sql_rows)]
    recipe = tiny_recipe(dataset_name=str(write("rows.jsonl", rows)), rewards={"own": OWN})
    write("own.py", SQL)
    _, out, err = cli("check", "--config", recipe)
    assert ("own: tried on 40 of its 40 rows." in out, "it cannot grade 5 of the 40 rows" in err) == (True, True), err
    assert "no reward has `role: correctness`" in err


@pytest.mark.parametrize("empty_passes", [False, True])
def test_audit_takes_no_specification_for_an_answer_and_tries_silence(cli, write, empty_passes):
    write("own.py", CONSTRAINTS)
    wanted = ["false" if empty_passes and number % 3 == 0 else "true" for number in range(12)]
    rows = [
        {"prompt": f"Write poem {number}.", "ground_truth": f'{{"word": "zebra{number}", "wanted": {flag}}}'}
        for number, flag in enumerate(wanted)
    ]
    recipe = {"dataset_name": str(write("rows.jsonl", rows)), "rewards": {"own": OWN | {"role": "correctness"}}}
    status, out, _ = cli("audit", "--config", write("recipe.yaml", recipe))
    out = " ".join(out.split())
    assert ("A right answer fails" in out, "passes" in out, "not used as a gold" in out) == (False, False, True)
    assert (status == 2, "An empty completion earns full marks on own on 4 of 12" in out) == (empty_passes,) * 2
    assert ("could not tell whether a right answer scores higher" in out) != empty_passes


def test_groups_take_turns_under_a_quota(score, write):
    code = """
import threading, urllib.error

def f(prompts, completions):
    if len(set(prompts)) > 1 or threading.current_thread() is not threading.main_thread() or not f.waited.pop():
        raise urllib.error.HTTPError("", 429, "Too many", {"Retry-After": "1"}, None)
    return [1] * len(completions)

f.waited = [True, True, False]
"""
    write("own.py", code)
    rows = [{"prompt": prompt, "completion": text} for prompt in "ab" for text in "xy"]
    assert [found.reward for found in score({"own": OWN}, *rows)] == [1] * 4


def test_a_function_that_fails_now_and_then_calls_no_right_answer_wrong(score, write):
    code = "import itertools\nn = itertools.count(1)\ndef f(completions):\n"
    write("own.py", code + "    return [{True: 1}[next(n) % 3 > 0] for _ in completions]")
    assert 0 not in [found.reward for found in score({"own": OWN}, *"abcdefgh")]


def test_a_threaded_function_has_a_thread_even_when_it_is_the_only_reward(score, write):
    code = "import threading as t\ndef f(completions):\n    return [t.current_thread() is t.main_thread()]"
    write("own.py", code)
    assert [score({"own": OWN | {"threaded": threaded}}, "a")[0].reward for threaded in (False, True)] == [1, 0]


def test_audit_answers_with_one_alias_of_several(cli, write):
    write("own.py", "def f(solution_str, ground_truth, **_):\n    return solution_str in ground_truth['target']")
    golds = [{"ground_truth": {"target": [f"City{n}x", f"Town{n}y"]}} for n in range(12)]
    rows = [{"prompt": f"Where is place {n}?", "reward_model": gold} for n, gold in enumerate(golds)]
    recipe = {"dataset_name": str(write("rows.jsonl", rows)), "rewards": {"own": OWN | {"role": "correctness"}}}
    status, out, _ = cli("audit", "--config", write("recipe.yaml", recipe))
    assert (status, "The recipe passes" in out) == (0, True), out
    assert (
        "could not tell" in cli("audit", "--config", write("recipe.yaml", recipe), "--rewards.own.has_gold", "false")[1]
    )
