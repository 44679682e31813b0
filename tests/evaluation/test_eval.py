import json
import shutil
from itertools import chain, repeat

import pytest
import tiny_model

from rewardsmith.evaluation.statistics import share_interval


@pytest.fixture
def evaluate(cli, tmp_path):
    def evaluate(recipe, *words):
        code, out, err = cli("eval", "--config", recipe, "-o", tmp_path / "figures.json", *words)
        assert code == 0, err
        return json.loads((tmp_path / "figures.json").read_text())["models"], out

    return evaluate


@pytest.fixture
def served(tiny_recipe, write, server):
    """The words that evaluate 8 held-out sums, 4 of which start with an even number, on the server."""

    def served(**keys):
        write("test.jsonl", [{"prompt": f"What is {a} + 7 ?", "answer": a + 7} for a in range(8)])
        keys = {"dataset_test_name": "test.jsonl", "rewards": {"accuracy": 1}, "output_dir": None} | keys
        return tiny_recipe(**keys), "--endpoint", server.url

    return served


@pytest.mark.parametrize(
    "keys", [{}, {"bf16": None}, {"use_peft": True}, {"savings": False}, {"prompt_format": "text"}]
)
def test_it_reproduces_a_runs_own_figures(trained, evaluate, model, write, keys):
    write("own_text.py", "def f(completion_ids):\n    return [sum(ids) for ids in completion_ids]")
    run = trained(rewards={"accuracy": 1, "ids": {"type": "python", "function": "own_text.py:f"}}, **keys)
    stored = json.loads((run / "eval.json").read_text())
    models, out = evaluate(run / "recipe.yaml", "--model", model, "--model", run, "--model", run / "checkpoint-4")
    assert [each["figures"] for each in models] == [
        stored[moment]["figures"] for moment in ("before", "after", "after")
    ]
    assert models[1]["difference"]["figures"]["rewards/ids"]["mean"] != 0
    assert "B - A" in out


def test_an_adapter_needs_no_tokenizer_of_its_own(trained, evaluate, tmp_path):
    run, bare = trained(use_peft=True), tmp_path / "bare"
    bare.mkdir()
    for file in run.glob("adapter_*"):
        shutil.copy(file, bare)
    first, second = evaluate(run / "recipe.yaml", "--model", run, "--model", bare)[0]
    assert first["figures"] == second["figures"]


def test_a_model_that_cannot_be_loaded_is_named(cli, tiny_recipe, model, tmp_path):
    broken = shutil.copytree(model, tmp_path / "broken")
    (broken / "model.safetensors").write_bytes(b"cut short")
    code, _, err = cli("eval", "--config", tiny_recipe(), "--model", broken)
    assert (code, "broken: cannot be loaded" in err) == (1, True)


def test_two_served_models_are_compared(served, evaluate, server, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "hush")
    (first, second), out = evaluate(*served(top_k=5), "--model", "half", "--model", "good", "-k", 2, "-k", 6)
    expected = {"mean": 0.5, "interval": list(share_interval([0, 1] * 4)), "prompts": 8}
    assert first["figures"]["accuracy"] == first["figures"]["pass@6"] == expected
    assert (second["figures"]["pass@2"]["mean"], second["difference"]["figures"]["accuracy"]["mean"]) == (1, 0.5)
    assert "+50.0%" in out
    assert [request["temperature"] for request in server.requests] == ([1] * 48 + [0] * 8) * 2
    sent = {"path": "/v1/chat/completions", "key": "Bearer hush", "max_tokens": 8, "top_k": 5, "model": "half"}
    assert server.requests[0].items() >= sent.items()


def test_a_benchmark_is_a_held_out_source_with_its_own_columns(served, evaluate, write, trained):
    write("bench.csv", "Problem;Result\n" + "".join(f"What is {2 * a} + 1 ?;{2 * a + 1}\n" for a in range(3)))
    bench = {"name": "bench.csv", "held_out": True, "prompt_column": "problem", "columns": {"answer": "result"}}
    keys = {"dataset_name": None, "datasets": [{"name": "sums.jsonl", "task": "sums"}, bench | {"task": "[b]ench"}]}
    (summary,), out = evaluate(*served(**keys, dataset_test_name=None))
    assert (summary["tasks"]["[b]ench"]["accuracy"]["mean"], summary["prompts"]) == (1, 7)
    assert "[b]ench (3 prompts)" in out
    assert evaluate(*served(dataset_name=None, dataset_test_name=None, datasets=[bench]))[0][0]["prompts"] == 3
    # Of the 16 sums, 4 are split off, and 0 + 1 and 2 + 1 are in the benchmark.
    assert json.loads((trained(**keys) / "run.json").read_text())["train_prompts"] == 10


def test_passing_faults_are_retried_and_change_no_figure(served, evaluate, server):
    aborted = (200, json.dumps({"choices": [{"message": {"content": "9"}, "finish_reason": "abort"}]}))
    faults = chain(["drop", (429, "slow down"), None, (503, "loading"), aborted], repeat(None))
    server.fault = lambda request: next(faults)
    (summary,), _ = evaluate(*served(), "--model", "good", "--batch-size", 1)
    assert (summary["figures"]["accuracy"]["mean"], len(server.requests)) == (1, 40 + 4)


@pytest.mark.parametrize(
    ("fault", "tries", "message"),
    [
        ((500, "down"), 4, "no completion after 4 tries (HTTP 500: down)"),
        ("drop", 4, "RemoteProtocolError"),
        ((401, "bad key hush\x1b[2J"), 1, "bad key <secret>\\x1b[2J Set OPENAI_API_KEY"),
        ((404, "no such model"), 1, "the model has a name that the server knows"),
        ((400, "too long"), 1, "test.jsonl, line"),
        ((400, "top_k is unknown"), 1, "top_k is unknown"),
        ((200, '{"choices": [{"text": "", "finish_reason": "content_filter"}]}'), 4, "content_filter"),
        ((200, "<html>"), 1, "the reply is not a completion"),
    ],
)
def test_a_lasting_fault_is_an_error_and_never_a_wrong_answer(served, cli, server, monkeypatch, fault, tries, message):
    monkeypatch.setenv("OPENAI_API_KEY", "hush")
    server.fault = lambda request: fault
    code, out, err = cli("eval", "--config", *served(top_k=5), "--batch-size", 1)
    assert (code, out, len(server.requests)) == (1, "", tries)
    assert message in err


def test_a_server_that_refuses_vllms_extra_keys_is_asked_without_them(served, evaluate, server):
    extras = ("top_k", "min_p", "repetition_penalty", "return_token_ids", "add_special_tokens")
    server.fault = lambda request: next(((400, f"Unrecognized: {key}") for key in extras if key in request), None)
    assert evaluate(*served(), "--model", "good")[0][0]["figures"]["accuracy"]["mean"] == 1


@pytest.mark.parametrize("opened", ["", "<think>"])
def test_reasoning_in_a_field_of_its_own_and_cut_off_replies_are_read(served, evaluate, server, tmp_path, opened):
    tokenizer = tiny_model.build_tokenizer(tiny_model.TEMPLATE + opened)
    tokenizer.save_pretrained(tmp_path / "tokenizer")
    words = served(rewards={"format": 1}, model_name_or_path=str(tmp_path / "tokenizer"))
    server.answer = lambda request: {
        "message": {"reasoning_content": "Let me see.", "content": "<answer>3</answer>"},
        "finish_reason": "stop" if request["temperature"] else "length",
    }
    figures = evaluate(*words)[0][0]["figures"]
    assert (figures["reward"]["mean"], figures["greedy_reward"]["mean"]) == (1, 0)


def test_a_recipes_own_template_is_applied_here(served, evaluate, server):
    evaluate(*served(chat_template="Q: {{ messages[0].content }} A:"))
    assert {(request["path"], request["prompt"][:10]) for request in server.requests} == {
        ("/v1/completions", "Q: What is")
    }


def test_nothing_graded_is_a_failure(served, cli, write):
    write("down.py", "def f(completions):\n    raise OSError('the judge is down')")
    code, out, err = cli("eval", "--config", *served(rewards={"judge": {"type": "python", "function": "down.py:f"}}))
    assert (code, "the judge is down" in err, "0.000" in out) == (1, True, False)


@pytest.mark.parametrize("command", ["eval", "filter"])
def test_a_server_that_does_not_sample_is_refused(served, cli, server, command, tmp_path):
    server.samples = False
    output = ["-o", tmp_path / "out"] if command == "filter" else []
    code, out, err = cli(command, "--config", *served(), *output)
    assert (code, out, "the server does not sample" in err) == (1, "", True), err


@pytest.mark.parametrize("keys", [{"eval_samples": 1}, {"top_k": 1}])
def test_it_need_not_sample_where_the_recipe_asks_for_no_variety(served, evaluate, server, keys):
    server.samples = False
    assert evaluate(*served(**keys), "--model", "good")[0][0]["figures"]["accuracy"]["mean"] == 1


def test_llama_cpp_must_list_the_model_and_gets_the_penalty_under_its_own_name(served, cli, server):
    server.models = [{"id": "good", "owned_by": "llamacpp"}]
    server.answer = lambda request: "7"
    code, out, err = cli("eval", "--config", *served(), "--model", "good", "--model", "other")
    assert (code, out, "has no model 'other', and would answer with another" in err) == (1, "", True), err
    assert cli("eval", "--config", *served(repetition_penalty=1.3), "--model", "good")[0] == 0
    assert server.requests[-1]["repeat_penalty"] == 1.3


def test_reasoning_that_was_never_closed_stays_open(served, evaluate, server):
    server.answer = lambda request: {"message": {"reasoning": "Let me", "content": None}, "finish_reason": "length"}
    assert evaluate(*served(rewards={"tag_count": 1}))[0][0]["figures"]["reward"]["mean"] == 0.25


def test_ids_of_another_vocabulary_are_not_decoded(served, evaluate, server):
    choice = {"message": {"content": "<think>"}, "token_ids": [3, 4, 5, 6], "prompt_token_ids": [7, 7, 7]}
    server.answer = lambda request: choice
    assert evaluate(*served(rewards={"tag_count": 1}))[0][0]["figures"]["reward"]["mean"] == 0.25


def test_a_reply_is_cut_after_its_stop_string(served, evaluate, server):
    text = "<think>Hm.</think><answer>3</answer> And more"
    server.answer = lambda request: {"message": {"content": text}, "finish_reason": "length"}
    words = served(rewards={"format": 1}, generation_kwargs={"stop_strings": "</answer>"})
    assert evaluate(*words)[0][0]["figures"]["reward"]["mean"] == 1


def test_without_vllm_installed_transformers_generates(cli, tiny_recipe):
    code, out, err = cli("eval", "--config", tiny_recipe(use_vllm=True))
    assert (code, "accuracy" in out, "vLLM is not installed, so transformers generates" in err) == (0, True, True)


def test_a_prompt_that_leaves_a_local_model_no_room_is_ungraded(cli, tiny_recipe, write, tmp_path):
    write("test.jsonl", [{"prompt": "1 " * length, "answer": 1} for length in (2, 3000, 2043, 3)])
    code, _, err = cli("eval", "--config", tiny_recipe(dataset_test_name="test.jsonl"), "-o", tmp_path / "out.json")
    (summary,) = json.loads((tmp_path / "out.json").read_text())["models"]
    assert (code, summary["figures"]["accuracy"]["prompts"], summary["ungraded"]) == (0, 2, 8), err
    assert "test.jsonl, line 2 is too long" in err
