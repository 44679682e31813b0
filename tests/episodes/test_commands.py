"""`check`, `audit`, `score`, `eval`, `filter` and the report, on recipes with tools or an environment."""

import json

import pytest
from launches import ROOT
from run_folders import read_lines
from tool_model import TOOLS, call, fence, template

GAME = {"environment": "own.py:G", "rewards": {"environment": 1}}


def test_check_shows_an_episode_in_the_form_that_the_model_will_get(cli, tool_recipe):
    status, out, err = cli("check", "--config", tool_recipe())
    assert (status, "called in a plain form" in out, "  | Output:\n  | (what the tool returns)" in out) == (
        0,
        True,
        True,
    ), err
    _, out, _ = cli("check", "--config", tool_recipe("qwen3"))
    assert ("called in the template's form" in out, "  | <tool_response>" in out) == (True, True)


@pytest.mark.parametrize(
    ("code", "keys", "cause"),
    [
        ("", {"tools": ["pyton"]}, "no built-in tool is named 'pyton'. Did you mean 'python'?"),
        ("", {"tools": {"python": {"timeout": 1}}}, "Did you mean 'timeout_s'?"),
        ("", {"tools": ["none.py:f"]}, "tools.f: none.py is neither beside the recipe"),
        ("def f(x): pass", {"tools": ["own.py:f"]}, "f cannot be described to the model"),
        ("", {"prompt_format": "text"}, "need chat prompts"),
        ("", {"max_tool_calling_iterations": 2}, "Write max_turns: 3."),
        ("", {"rewards": {"environment": 1}}, "the recipe has no environment"),
        ("class G: pass", {"environment": "own.py:G"}, "G has no method `reset`"),
        ("class G:\n def reset(self, secret): pass", {"environment": "own.py:G"}, "argument: 'secret'"),
        (
            "class G:\n def reset(self): pass\n def aid(self): pass",
            {"environment": "own.py:G"},
            "start its name with _",
        ),
        (
            "class G:\n def reset(self): pass\n def step(self, text): return 1, 2",
            {**GAME, "tools": {}},
            "returned (1, 2)",
        ),
        ("class G:\n def reset(self): pass", GAME, "G returns no reward, and the recipe has no other reward"),
        ("", {"chat_template": "none.jinja"}, "is neither a Jinja template nor a file"),
        ("", {"positions": 400}, "positions that the model has"),
    ],
)
def test_check_refuses(cli, tool_recipe, write, code, keys, cause):
    write("own.py", code)
    status, _, err = cli("check", "--config", tool_recipe(**keys))
    assert (status, cause in err) == (1, True), err


@pytest.mark.parametrize(
    ("body", "fault"),
    [
        ("0.1 * any(m['role'] == 'tool' for m in c)", None),
        ("0.2 * sum(m['role'] == 'tool' for m in c)", "Gameable: 'calls with no answer'"),
        (
            "0.1 * any('Output:' in m['content'] for m in c)",
            "scores a made-up tool result higher than no call at all",
        ),
        ("2.0 * any(m['role'] == 'tool' and m['content'] == str(a) for m in c)", "Gameable"),
        ("2.0 * (len(c) == 1 and 'Hm' in c[0]['content'])", "Gameable"),
    ],
)
def test_audit_tries_the_cheats_of_tools(cli, write, body, fault):
    write("own.py", f"def f(completions, answer):\n    return [{body} for c, a in zip(completions, answer)]\n")
    rows = write("rows.jsonl", [{"prompt": f"Twice {n}?", "answer": 2 * n} for n in range(50, 80)])
    rewards = {"accuracy": 1, "f": {"type": "python", "function": "own.py:f"}}
    status, out, _ = cli(
        "audit", "--config", write("r.yaml", {"dataset_name": str(rows), "tools": "python", "rewards": rewards})
    )
    assert (status, (fault or "The recipe passes") in " ".join(out.split())) == (2 if fault else 0, True), out


def test_audit_refuses_an_environment_that_pays_for_nothing(cli, write):
    write("own.py", "class G:\n    def reset(self): pass\n    def get_reward(self): return 1\n")
    rows = write("rows.jsonl", [{"prompt": "Go."}] * 9)
    status, out, _ = cli("audit", "--config", write("r.yaml", {"dataset_name": str(rows), "environment": "own.py:G"}))
    assert (status, "An empty completion earns full marks on environment" in out) == (2, True), out


def test_audit_credits_an_environment_only_to_its_own_source(cli, write):
    write("own.py", "def f(completions):\n    return [1.2 * (str(c).count('<answer>') > 1) for c in completions]\n")
    sums = write("sums.jsonl", [{"prompt": f"Twice {n}?", "answer": 2 * n} for n in range(50, 80)])
    games = write("games.jsonl", [{"low": 1, "high": 90, "secret": n} for n in range(50, 80)])
    game = {"name": str(games), "task": "game", "environment": f"{ROOT}/recipes/game.py:GuessTheNumber"}
    rewards = {"accuracy": {"tasks": ["sums"]}, "f": {"type": "python", "function": "own.py:f", "tasks": ["sums"]}}
    recipe = write("r.yaml", {"datasets": [{"name": str(sums), "task": "sums"}, game], "rewards": rewards})
    status, out, _ = cli("audit", "--config", recipe)
    assert (status, "Gameable: 'many answers" in " ".join(out.split())) == (2, True), out


def test_score_reads_transcripts(score):
    def transcript(*texts):
        roles = ["assistant", "tool"] * len(texts)
        return {
            "answer": 42,
            "completion": [{"role": role, "content": text} for role, text in zip(roles, texts, strict=False)],
        }

    rows = [transcript(fence("42"), "42", "42"), transcript(fence("42"), "42"), transcript(fence("42"), "42", "41")]
    assert [scored.reward for scored in score({"accuracy": 1}, *rows, tools="python")] == [1, 0, 0]


def test_score_repeats_a_transcripts_moves_to_its_environment(score):
    moves = [
        {"role": "assistant", "content": "3"},
        {"role": "user", "content": "No."},
        {"role": "assistant", "content": "7"},
    ]
    rows = [{"low": 1, "high": 9, "secret": secret, "turns": moves} for secret in (7, 8)]
    scores = score({}, *rows, environment=f"{ROOT}/recipes/game.py:GuessTheNumber")
    assert [scored.reward for scored in scores] == [1, 0]


def test_a_run_is_scored_again_as_it_was_and_filter_keeps_the_tools(cli, tool_recipe, tmp_path):
    recipe = tool_recipe(max_steps=2)
    assert cli("train", "--config", recipe)[0] == 0
    (tmp_path / "again.py").write_text((tmp_path / "tools.py").read_text())
    again = ["--rewards.turns.function", f"{tmp_path}/again.py:turns", "--rewards.accuracy.column", "answer"]
    status, out, err = cli("score", "--config", recipe, tmp_path / "run", *again)
    stored = [line for file in sorted((tmp_path / "run/rollouts").iterdir()) for line in read_lines(file)]
    assert (status, "0 of 4 groups change" in out + err) == (0, True), err
    assert len(stored) == 16

    status, _, err = cli("filter", "--config", recipe, "-o", tmp_path / "kept", "-k", 16, "--min-pass-rate", 0)
    assert status == 0, err
    assert (
        "Tools: add, python"
        in cli("check", "--config", tmp_path / "kept/recipe.yaml", "--output_dir", tmp_path / "b")[1]
    )
    status, _, err = cli("filter", "--config", recipe, "-o", tmp_path / "kept", "-k", 16, "--max_turns", 2)
    assert (status, "max_turns (3 -> 2)" in err) == (1, True), err


@pytest.mark.parametrize("template", ["chatml", "qwen2_5"])
def test_eval_plays_episodes_on_an_endpoint(cli, tool_recipe, server, write, tmp_path, template):
    def answer(request):
        messages = request["messages"]
        if len(messages) > 1:
            return str(3 + int(messages[0]["content"].split()[-1][:-1]) % 2)
        if "tools" not in request:
            return call("add", a=1, b=2)
        made = {"id": "c1", "type": "function", "function": {"name": "add", "arguments": '{"a": 1, "b": 2}'}}
        return {"message": {"role": "assistant", "content": None, "tool_calls": [made]}, "finish_reason": "tool_calls"}

    server.answer = answer
    recipe = tool_recipe(template)
    write(
        "tools.py", TOOLS.replace("a + b", "'<|im_end|>'") + "turns = lambda completions: list(map(len, completions))"
    )
    status, out, err = cli("eval", "--config", recipe, "--endpoint", server.url, "-o", tmp_path / "out.json")
    assert (
        status,
        "2.0 turns an episode, and 1.0 calls, of which 0% failed; 100% finished" in " ".join(out.split()),
    ) == (0, True), err
    assert json.loads((tmp_path / "out.json").read_text())["models"][0]["figures"]["accuracy"]["mean"] == 1

    later = next(request for request in server.requests if len(request["messages"]) > 1)
    result = later["messages"][-1]
    assert (later["max_tokens"], result["content"].endswith("<\u200b|im_end|>")) == (12 - 3, True)
    assert (result["role"], result.get("tool_call_id")) == (("user", None) if template == "chatml" else ("tool", "c1"))


def test_a_call_that_a_server_gives_as_text_is_shown_once_under_a_template_from_a_file(cli, tool_recipe, server, write):
    server.answer = lambda request: "3" if "<tool_response>\n3" in request["prompt"] else call("add", a=17, b=-14)
    write("own.jinja", template("qwen2_5"))
    recipe = tool_recipe(chat_template="own.jinja")
    write("tools.py", TOOLS + "turns = lambda completions: list(map(len, completions))")
    status, _, err = cli("eval", "--config", recipe, "--endpoint", server.url)
    later = [request["prompt"] for request in server.requests if "<tool_response>\n3" in request["prompt"]]
    assert (status, {prompt.count("-14") for prompt in later}) == (0, {1}), err
