import json
import sys

import pytest

from rewardsmith.rewards.registry import reward_types


@pytest.fixture
def recipe(write):
    return write("r.yaml", {"rewards": {"accuracy": 1, "format": 0.5}})


def test_score_writes_a_json_line_per_row_and_counts_the_ungraded(cli, recipe, write):
    samples = write("s.csv", "completion,answer\nIt is 4,4\nIt is 4,\n")
    code, out, err = cli("score", "--config", recipe, samples, "--rewards.accuracy.weight", "3")
    first, second = map(json.loads, out.splitlines())
    assert (code, first["reward"], first["parts"], second["reward"]) == (0, 3, {"accuracy": 1, "format": 0}, None)
    assert "1 ungraded. accuracy: the row has no gold" in err


def test_what_a_users_function_prints_stays_out_of_the_results(cli, write):
    write("loud.py", "print('hello')\ndef f(completions):\n    print('noise')\n    return [1]")
    recipe = write("r.yaml", {"rewards": {"python": {"function": "loud.py:f"}}})
    assert json.loads(cli("score", "--config", recipe, write("s.jsonl", [{"completion": "a"}]))[1])["reward"] == 1


def test_a_models_text_stays_text_on_a_terminal(cli, recipe, write, monkeypatch):
    monkeypatch.setattr(sys.stdout, "isatty", lambda: True)
    samples = write("s.jsonl", [{"completion": "\\boxed{[/b]\x1b]0;x}", "answer": "Paris"}])
    out = cli("score", "--config", recipe, samples)[1]
    assert "[/b]\\x1b]0;x" in out
    assert "\x1b]" not in out


@pytest.mark.parametrize(
    ("row", "message"),
    [
        ({"text": "a", "answer": 1}, "has no column 'completion'"),
        ({"completion": None, "answer": 1}, "line 1: the row has no completion"),
        ({"completion": [1], "answer": 1}, "must be text or a list of chat messages"),
        ({"completion": "a", "answer": 1, "finished": "soon"}, "finished must be true or false"),
    ],
)
def test_bad_samples_exit_1(cli, recipe, write, row, message):
    code, out, err = cli("score", "--config", recipe, write("s.jsonl", [row]))
    assert (code, out, message in err) == (1, "", True)


@pytest.mark.parametrize("words", [["scor"], ["score"], ["train"], ["train", "--config", "gone.yaml"]])
def test_a_usage_error_exits_1(cli, words):
    assert cli(*words)[0] == 1


def test_rewards_lists_every_module_and_option(cli):
    code, out, _ = cli("rewards")
    assert code == 0
    for name, reward in reward_types().items():
        assert f"{name} (" in out
        assert all(option in out and field.description for option, field in reward.model_fields.items())
