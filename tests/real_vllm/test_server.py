"""Training against `vllm serve`, by both trainers."""

import json

import httpx
import pytest
from run_folders import logged_steps, read_lines, rollouts

from rewardsmith.cluster.access import PASSWORD_VARIABLE, url_with_password
from rewardsmith.cluster.parallelism import Parallelism
from rewardsmith.cluster.vllm import serve_command
from rewardsmith.recipe.load import load_recipe
from rewardsmith.training.asynchronous import AsyncTrainer
from rewardsmith.training.trl_config.keys import read_trl_settings

SEVENS = "def sevens(completions, **_):\n    return [c[0]['content'].count('7') for c in completions]\n"
ASYNC = {"trainer": "async", "use_peft": True, "token_budget": 128, "max_concurrent_rollouts": 8, "max_staleness": 1}
PASSWORD = "a-password-for-tests"


@pytest.fixture
def server_for(serve):
    def server_for(recipe, replicas=1):
        keys = read_trl_settings(load_recipe(recipe)).complete
        parallelism = Parallelism(1, replicas)
        return serve(lambda port: serve_command(keys, "127.0.0.1", port, parallelism), **{PASSWORD_VARIABLE: PASSWORD})

    return server_for


def test_a_launch_serves_lora_resumes_and_leaves_nothing_behind(
    rewardsmith, vllm_recipe, follows_the_trainer, write, tmp_path
):
    recipe, run = vllm_recipe(vllm_mode="server", use_peft=True, log_completions=True), tmp_path / "run"
    spy = f"import os\nopen({str(tmp_path / 'password')!r}, 'w').write(os.environ.get({PASSWORD_VARIABLE!r}, ''))\n"
    write("own.py", spy + SEVENS)
    rewardsmith("launch", "--config", recipe, "--max_steps", 2, CUDA_VISIBLE_DEVICES="0,1")
    printed = rewardsmith("launch", "--config", recipe, CUDA_VISIBLE_DEVICES="0,1")
    follows_the_trainer(run, steps=4, within=1e-3)  # In bf16, which vLLM takes unless it is told, it is not so close.
    assert ("Resuming from" in printed.stderr, (run / ".vllm_lora").exists()) == (True, False)

    password = (tmp_path / "password").read_text()
    assert (len(password), password in printed.stdout + printed.stderr) == (48, False)
    assert [file for file in run.rglob("*") if file.is_file() and password.encode() in file.read_bytes()] == []


def test_all_weights_reach_every_replica_and_only_with_the_password(
    rewardsmith, vllm_recipe, server_for, follows_the_trainer, write, tmp_path
):
    recipe = vllm_recipe(vllm_mode="server")
    write("own.py", "import plain_kernels\nplain_kernels.patch_trainer()\n" + SEVENS)
    with server_for(recipe, replicas=2) as port:
        url = url_with_password("127.0.0.1", port, PASSWORD)
        for route in ("update_weights", "init_weight_transfer_engine", "collective_rpc", "v1/completions"):
            for wrong in (f"http://127.0.0.1:{port}", url_with_password("127.0.0.1", port, "guess")):
                assert httpx.post(f"{wrong}/{route}", json={}).status_code == 401
        rewardsmith("train", "--config", recipe, "--vllm_server_base_url", url)
        metrics = httpx.get(f"{url}/metrics").text.splitlines()
    follows_the_trainer(tmp_path / "run", steps=4)
    generated = [float(line.split()[-1]) for line in metrics if line.startswith("vllm:generation_tokens_total")]
    assert (len(generated), min(generated) > 100) == (2, True), generated


def test_the_async_trainer_trains_resumes_and_stops_when_every_group_is_flat(
    cli, vllm_recipe, server_for, write, tmp_path, monkeypatch
):
    import plain_kernels

    plain_kernels.patch_async_trainer()
    monkeypatch.setattr("rewardsmith.training.extras.find_spec", lambda _: True)  # For the kernel.
    rewards = {"accuracy": 1, "sevens": {"type": "python", "function": "own.py:sevens"}}
    rewards |= {"tag_count": {"weight": {"start": 0, "end": 1, "end_step": 4}}}
    run = tmp_path / "run"
    with server_for(vllm_recipe(**ASYNC)) as port:

        def train(**keys):
            url = url_with_password("127.0.0.1", port, PASSWORD)
            return cli("train", "--config", vllm_recipe(**ASYNC | keys), "--vllm_server_base_url", url)

        status, out, err = train(rewards=rewards, eval_samples=32)
        assert (status, "Held-out accuracy on 4 prompts" in out) == (0, True), err
        for rollout in rollouts(run):
            assert rollout["parts"]["sevens"] == rollout["completion"].count("7")
        assert any("<think>" in rollout["completion"] for rollout in rollouts(run))
        assert any("rewards/sevens/advantage_share" in record for record in read_lines(run / "metrics.jsonl"))
        assert read_lines(run / "guards.jsonl") != []

        status, _, err = train(rewards=rewards, eval_samples=32, max_steps=6)
        assert (status, logged_steps(run), (run / ".vllm_lora").exists()) == (0, [1, 2, 3, 4, 5, 6], False), err
        late = [rollout for rollout in rollouts(run) if rollout["step"] > 4]
        assert [rollout["reward"] for rollout in late] == pytest.approx([sum(r["parts"].values()) for r in late])
        evaluation = json.loads((run / "eval.json").read_text())
        assert (late != [], evaluation["after"]["step"]) == (True, 6)

        before, after = (evaluation[moment]["figures"]["rewards/sevens"]["mean"] for moment in ("before", "after"))
        assert after > before

        # TRL fetches some rollouts ahead of an update. Those of a step's last micro-batch are from the newest weights.
        gaps, training_step = [], AsyncTrainer.training_step

        def watched(trainer, *arguments):
            loss = training_step(trainer, *arguments)
            gaps.append(trainer._metrics["train"]["sampling/sampling_logp_difference/max"][-1])
            return loss

        monkeypatch.setattr(AsyncTrainer, "training_step", watched)
        fresh = {"max_staleness": 0, "gradient_accumulation_steps": 8, "dataset_test_size": 0}
        status, _, err = train(**fresh, output_dir=str(tmp_path / "fresh"))
        assert (status, len(gaps)) == (0, 32), err
        assert max(gaps[7::8]) < 1e-3 < max(gaps[8::8]), gaps

        write("flat.py", "f = lambda completions: [0] * len(completions)")
        flat = {"rewards": {"flat": {"type": "python", "function": "flat.py:f"}}, "output_dir": str(tmp_path / "flat")}
        status, _, err = train(**flat, guards={"no_gradient_steps": 1}, dataset_test_size=0)
        assert (status, "every recent group had equal rewards" in err.splitlines()[-1]) == (1, True), err


def test_a_launch_serves_the_adapter_that_it_starts_from(
    rewardsmith, vllm_recipe, trained, follows_the_trainer, tmp_path
):
    adapter = trained("warm", use_peft=True, learning_rate=0.05)
    recipe = vllm_recipe(model_name_or_path=str(adapter), vllm_mode="server", use_peft=True, max_steps=2)
    rewardsmith("launch", "--config", recipe, CUDA_VISIBLE_DEVICES="0,1")
    follows_the_trainer(tmp_path / "run", steps=2, within=1e-3)
