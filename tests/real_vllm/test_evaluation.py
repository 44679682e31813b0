"""`eval` and `filter`, on a server of the user's and on one that they start themselves."""

import json
import re

import psutil
import pytest
from run_folders import read_lines

SEEN = """
import json
from pathlib import Path

def f(prompts, completions, completion_ids):
    with Path(__file__).with_name("seen.jsonl").open("a") as file:
        for row in zip(prompts, completions, completion_ids):
            print(json.dumps(row), file=file)
    return [ids[0] % 2 for ids in completion_ids]
"""
REWARDS = {"seen": {"type": "python", "function": "seen.py:f", "role": "correctness"}, "tag_count": 1, "format": 1}
# These make greedy decoding write tags, which are special tokens, and leave its reasoning open.
TAGGED = {"repetition_penalty": 5.0, "max_completion_length": 12}


@pytest.fixture(scope="module", params=[[], ["--reasoning-parser", "deepseek_r1"]], ids=["plain", "reasoning parser"])
def endpoint(request, serve, model):
    command = ["vllm", "serve", model, "--served-model-name", "tiny", "--dtype", "float32", "--max-model-len", 64]
    with serve(lambda port: [*command, *request.param, "--host", "127.0.0.1", "--port", port]) as port:
        yield ["--endpoint", f"http://127.0.0.1:{port}/v1", "--model", "tiny"]


@pytest.fixture
def evaluate(cli, tiny_recipe, write, tmp_path):
    """Return the figures, and what the rewards were given."""

    def evaluate(*words, **keys):
        write("seen.py", SEEN)
        write("seen.jsonl", "")
        recipe = tiny_recipe(**{"rewards": REWARDS, "dataset_test_size": 12} | keys)
        status, _, err = cli("eval", "--config", recipe, "-o", tmp_path / "out.json", *words)
        assert status == 0, err
        (summary,) = json.loads((tmp_path / "out.json").read_text())["models"]
        return summary["figures"], sorted(read_lines(tmp_path / "seen.jsonl"), key=json.dumps)

    return evaluate


@pytest.mark.parametrize("keys", [{}, {"generation_kwargs": {"stop_strings": ["<answer>", "3"]}}], ids=["", "stops"])
def test_served_rewards_are_the_local_ones(evaluate, endpoint, keys):
    figures, seen = evaluate(top_k=1, **TAGGED | keys)
    assert evaluate(*endpoint, top_k=1, **TAGGED | keys) == (figures, seen)
    assert figures["rewards/tag_count"]["mean"] > 0 or keys


def test_sampled_text_is_what_the_ids_spell(evaluate, endpoint, model):
    from transformers import AutoTokenizer

    tokenizer = AutoTokenizer.from_pretrained(model)
    _, seen = evaluate(*endpoint, eval_samples=8)
    for _, (message,), ids in seen:
        assert message["content"] == tokenizer.decode([id_ for id_ in ids if id_ > 2])
    texts = [message["content"] for _, (message,), _ in seen]
    assert any("<think>" in text and "</think>" not in text for text in texts)


def test_the_recipes_seed_decides_the_samples(evaluate, endpoint):
    first, again, other = (evaluate(*endpoint, seed=seed)[1] for seed in (1, 1, 2))
    assert first == again != other
    assert len({json.dumps(row) for row in first}) > 0.9 * len(first)


def test_a_name_that_it_does_not_serve_is_refused(cli, tiny_recipe, endpoint):
    status, _, err = cli("eval", "--config", tiny_recipe(), *endpoint[:2], "--model", "other")
    assert (status, "the model has a name that the server knows" in err, '{"' in err) == (1, True, False), err


def test_filter_goes_on_past_a_prompt_that_is_too_long(cli, tiny_recipe, endpoint, write, tmp_path):
    """The server refuses one outright, and leaves another too little room."""
    write("seen.py", SEEN)
    write("long.jsonl", [{"prompt": "1 + " * length} for length in (1, 2, 100, 3, 29, 4)])
    recipe = tiny_recipe(rewards=REWARDS, dataset_name="long.jsonl", dataset_test_size=0)
    status, out, err = cli("filter", "--config", recipe, "-o", tmp_path / "out", "--samples", 24, *endpoint)
    assert (status, len(read_lines(tmp_path / "out/train.jsonl"))) == (0, 4), err
    assert ("2 ungraded" in out, re.search("line [35] is too long", out) is not None, '{"' in out) == (
        True,
        True,
        False,
    ), out


def test_use_vllm_serves_an_adapter_on_every_gpu_and_ends_its_server(evaluate, trained, monkeypatch, caplog):
    run = trained(use_peft=True, learning_rate=0.05)
    keys = {"top_k": 1, "vllm_importance_sampling_correction": False, **TAGGED}
    base, local = evaluate(**keys), evaluate("--model", run, **keys)
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "0,1")
    commands, children = [], set(psutil.Process().children())
    monkeypatch.setattr("rewardsmith.cluster.local_server.log.info", lambda *words: commands.append(words))
    assert evaluate("--model", run, **keys, use_vllm=True, vllm_max_model_length=64) == local != base
    assert ("2 replicas" in commands[0], set(psutil.Process().children()) <= children) == (True, True)


def test_filter_obeys_use_vllm(rewardsmith, vllm_recipe, write, tmp_path):
    write("seen.py", SEEN)
    printed = rewardsmith("filter", "--config", vllm_recipe(rewards=REWARDS), "-o", tmp_path / "out", "--samples", 24)
    assert ("Starting vLLM: 1 replica" in printed.stderr, len(read_lines(tmp_path / "out/train.jsonl"))) == (True, 12)


def test_an_exported_adapter_writes_the_same_on_vllm_and_teaches_through_generate(
    rewardsmith, evaluate, trained, vllm_recipe, cli, write, tmp_path
):
    run, exported = trained(use_peft=True, learning_rate=0.05), tmp_path / "exported"
    assert cli("export", run, "-o", exported)[0] == 0
    keys = {"top_k": 1, "vllm_importance_sampling_correction": False, **TAGGED}
    assert evaluate("--model", exported, **keys, use_vllm=True, vllm_max_model_length=64) == evaluate(
        "--model", run, **keys
    )

    printed = rewardsmith("generate", "--config", vllm_recipe(rewards=REWARDS), "-o", tmp_path / "out", "-k", 24)
    roles = {
        tuple(message["role"] for message in line["messages"]) for line in read_lines(tmp_path / "out/train.jsonl")
    }
    assert ("Starting vLLM" in printed.stderr, roles) == (True, {("user", "assistant")})
