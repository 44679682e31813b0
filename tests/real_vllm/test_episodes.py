"""Episodes on real vLLM. Its log-probabilities equal the trainer's only if each token has its sampled context."""

import json
from functools import partial

import pytest
import tool_model
from launches import accelerate, succeeded
from run_folders import read_lines, rollouts

from rewardsmith.cluster.access import PASSWORD_VARIABLE, url_with_password
from rewardsmith.cluster.parallelism import Parallelism
from rewardsmith.cluster.vllm import serve_command
from rewardsmith.recipe.load import load_recipe
from rewardsmith.training.asynchronous import AsyncTrainer
from rewardsmith.training.trl_config.keys import read_trl_settings

SERVED = {"vllm_mode": "server", "use_peft": True}
PASSWORD = "a-password-for-tests"


@pytest.fixture
def recipe(write, tmp_path):
    def recipe(template, **changes):
        keys = tool_model.recipe_keys(tmp_path, template) | {"use_vllm": True, "max_steps": 2}
        return write("recipe.yaml", keys | changes)

    return recipe


def statuses(run):
    return {line["status"] for line in rollouts(run)}


def test_colocated_on_two_ranks(recipe, follows_the_trainer, tmp_path):
    succeeded(accelerate("ddp", recipe("qwen3", vllm_max_model_length=2048)))
    follows_the_trainer(tmp_path / "run", steps=2)
    assert statuses(tmp_path / "run") >= {"finished", "out of turns"}


@pytest.fixture
def url(recipe, serve):
    """A server with a context that some episodes fill. Only the server knows that limit."""
    keys = read_trl_settings(load_recipe(recipe("chatml", **SERVED, vllm_max_model_length=670))).complete
    command = partial(serve_command, keys, "127.0.0.1", parallelism=Parallelism(1, 1))
    with serve(command, **{PASSWORD_VARIABLE: PASSWORD}) as port:
        yield url_with_password("127.0.0.1", port, PASSWORD)


def test_on_a_server_from_two_ranks(recipe, url, follows_the_trainer, tmp_path):
    succeeded(accelerate("ddp", recipe("chatml", **SERVED), "--vllm_server_base_url", url))
    follows_the_trainer(tmp_path / "run", steps=2, within=1e-3)
    assert statuses(tmp_path / "run") >= {"finished", "out of tokens"}


def test_by_the_async_trainer(recipe, url, cli, tmp_path, monkeypatch):
    import plain_kernels

    plain_kernels.patch_async_trainer()
    monkeypatch.setattr("rewardsmith.training.extras.find_spec", lambda _: True)  # For the kernel.
    gaps, training_step = [], AsyncTrainer.training_step

    def watched(trainer, *arguments):
        loss = training_step(trainer, *arguments)
        gaps.append(trainer._metrics["train"]["sampling/sampling_logp_difference/max"][-1])
        return loss

    monkeypatch.setattr(AsyncTrainer, "training_step", watched)
    keys = {"trainer": "async", "token_budget": 1400, "max_concurrent_rollouts": 8, "max_staleness": 0}
    status, _, err = cli("train", "--config", recipe("chatml", **SERVED, **keys), "--vllm_server_base_url", url)
    assert status == 0, err
    assert gaps[0] < 1e-3
    assert statuses(tmp_path / "run") >= {"finished", "out of tokens"}
    assert read_lines(tmp_path / "run/metrics.jsonl")[0]["episodes/turns"] > 1


def test_through_an_endpoint_in_both_forms(recipe, serve, cli, tmp_path):
    """The server has no parser for calls, and reads each prompt in chunks, as a busy one does."""
    served = tool_model.save_model(tmp_path / "served", "qwen2_5")
    command = ["vllm", "serve", served, "--served-model-name", "tiny", "--dtype", "float32", "--max-model-len", 2048]
    command += ["--max-num-batched-tokens", 512]
    with serve(lambda port: [*command, "--host", "127.0.0.1", "--port", port]) as port:
        for template in ("qwen2_5", "chatml"):
            path, output = recipe(template, use_vllm=False, eval_samples=8), tmp_path / "out.json"
            status, _, err = cli(
                "eval", "--config", path, "--endpoint", f"http://127.0.0.1:{port}", "--model", "tiny", "-o", output
            )
            assert status == 0, err
            (summary,) = json.loads(output.read_text())["models"]
            episodes = summary["episodes"]
            assert (
                summary["ungraded"],
                episodes["tools/call_frequency"] > 0.5,
                episodes["tools/failure_frequency"],
            ) == (0, True, 0)
