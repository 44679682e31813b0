import shutil

import pytest
from run_folders import read_lines


@pytest.fixture
def judged(tiny_recipe, judge, says):
    judge.decide = lambda response, question: says("7" in response)
    return lambda rubric=("Has a seven.",), **keys: tiny_recipe(rewards={"j": judge.keys(rubric=list(rubric))}, **keys)


def test_check_makes_one_call_and_counts_the_runs(cli, judged, judge):
    status, out, err = cli("check", "--config", judged(rubric=["Has a seven.", "Is short."]))
    # 4 steps of 16 completions, and twice 4 held-out prompts with 4 samples and a greedy one. Each takes 2 calls.
    assert (status, len(judge.responses), "j: the run makes up to 208 calls" in out) == (0, 1, True), out + err


def test_check_refuses_a_judge_that_is_down(cli, judged, judge):
    judge.fault = lambda response: (401, "{}")
    status, _, err = cli("check", "--config", judged())
    assert (status, "a trial call on" in err, "OPENAI_API_KEY" in err) == (1, True, True)


def test_no_verdict_is_paid_for_twice(cli, judged, judge, tmp_path):
    run = tmp_path / "run"
    assert cli("train", "--config", judged())[0] == 0
    asked = [request["messages"][0]["content"] for request in judge.server.requests]
    assert 20 < len(asked) == len(set(asked))
    kept = [record for file in (run / "verdicts").iterdir() for record in read_lines(file)]
    assert (len(kept), {record["why"] for record in kept}) == (len(asked) - 1, {"I compared them."})
    assert any(record.get("rewards/j/verdicts/judged") for record in read_lines(run / "metrics.jsonl"))

    judge.server.requests.clear()
    assert cli("score", "--config", judged(), run, "--rewards.j.weight", "3")[0] == 0
    assert cli("score", "--config", judged(rubric=[{"criterion": "Has a seven.", "weight": 2}]), run)[0] == 0
    shutil.rmtree(run / "checkpoint-4")
    for file in ("model.safetensors", "eval.json"):
        (run / file).unlink()
    (run / "run.json").write_text((run / "run.json").read_text().replace('"finished": true', '"finished": false'))
    status, _, err = cli("train", "--config", judged(), "--rewards.j.concurrency", "3")
    assert (status, (run / "checkpoint-4").exists(), judge.responses) == (0, True, []), err


@pytest.mark.parametrize(("guards", "stops"), [({}, True), ({"no_verdict": None}, False)])
def test_a_guard_stops_a_run_whose_judge_gives_no_verdicts(cli, judged, judge, says, guards, stops):
    judge.decide = lambda response, question: says(False) if response == "I do not know." else "Hm."
    status, _, err = cli("train", "--config", judged(max_steps=11, save_steps=20, guards=guards))
    assert (status != 0, "j has given no verdict on at least 20%" in err) == (stops, stops), err
