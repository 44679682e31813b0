import json
import os
import subprocess

import pytest
from launches import ENVIRONMENT, ROOT

from rewardsmith.cluster.access import PASSWORD_VARIABLE
from rewardsmith.cluster.allocation import find_allocation, imagined_allocation
from rewardsmith.cluster.parallelism import Parallelism, fill_gpus
from rewardsmith.cluster.plan import plan_launch
from rewardsmith.cluster.vllm import serve_command
from rewardsmith.errors import InputError
from rewardsmith.recipe.load import load_recipe
from rewardsmith.training.trl_config.build import build_configs
from rewardsmith.training.trl_config.keys import read_trl_settings

SERVER = {"use_vllm": True, "vllm_mode": "server"}


@pytest.fixture
def settings(tiny_recipe):
    return lambda **keys: read_trl_settings(load_recipe(tiny_recipe(**keys)))


@pytest.fixture
def plan(settings):
    def plan(nodes, gpus, **keys):
        trl = settings(**keys)
        return plan_launch(imagined_allocation(nodes, gpus), trl.complete, trl.given, None, ["--config", "r.yaml"])

    return plan


def after(option, command):
    return command[command.index(option) + 1]


@pytest.mark.parametrize("version", ["0.29.0", "0.32.0"])
def test_the_vllm_command_is_what_trl_builds(settings, monkeypatch, version):
    from trl.scripts import vllm_serve

    monkeypatch.setattr("rewardsmith.cluster.vllm.version", lambda _: version)
    monkeypatch.setattr(vllm_serve, "is_vllm_available", lambda min_version: version >= min_version)
    trl = settings(
        model_name_or_path="a/b", model_revision="v1", vllm_max_model_length=99, trust_remote_code=True, bf16=None
    )
    ours = serve_command(trl.complete, "node2", 1234, Parallelism(4, 1))
    theirs = vllm_serve.build_command(
        vllm_serve.ScriptArguments("a/b", "v1", 4, host="node2", port=1234, max_model_len=99, trust_remote_code=True)
    )

    def options(command):
        return {" ".join(part.split()) for part in " ".join(command[command.index("serve") :]).split("--")}

    # TRL spells these out, and we leave them to vLLM.
    left = {"gpu-memory-utilization 0.9", "kv-cache-dtype auto", "uvicorn-log-level info"}
    assert options(ours) == options(theirs) - left | {
        "seed 42",
        "middleware rewardsmith.cluster.access.RequirePassword",
    }
    assert ours[:2] == ["VLLM_SERVER_DEV_MODE=1", "vllm"]


def test_the_server_is_ready_for_lora_and_for_top_k(settings):
    from trl.generation.vllm_generation import round_lora_rank

    for rank in (4, 16, 300):
        command = serve_command(settings(use_peft=True, lora_r=rank, top_k=50).complete, "h", 1, Parallelism(1, 1))
        assert after("--max-lora-rank", command) == str(round_lora_rank(rank))
        assert {"--enable-lora", "--return-sampling-mask", "VLLM_ALLOW_RUNTIME_LORA_UPDATING=1"} <= set(command)


@pytest.mark.parametrize("trainer", ["sync", "async"])
def test_of_several_nodes_the_last_serves_and_the_trainer_gets_its_password(plan, tiny_recipe, monkeypatch, trainer):
    planned = plan(3, 8, **SERVER, vllm_server_base_url=None)
    assert (planned.processes, after("--tensor-parallel-size", planned.server.command)) == (16, "2")
    assert "--nodelist=node3" in planned.server.command and "--nodelist=node1,node2" in planned.trainer
    for variable in (word for word in planned.trainer if word.startswith("REWARDSMITH_")):
        monkeypatch.setenv(*variable.split("="))
    monkeypatch.setenv(PASSWORD_VARIABLE, "hush")
    recipe = load_recipe(tiny_recipe(trainer=trainer))
    args, _ = build_configs(recipe, read_trl_settings(recipe))
    assert after("--host", planned.server.command) == "node3"
    assert args.vllm_server_base_url == f"http://rewardsmith:hush@node3:{after('--port', planned.server.command)}"


@pytest.mark.parametrize(
    ("config", "gpus", "requested", "expected"),
    [
        ({"num_attention_heads": 28, "num_key_value_heads": 4}, 8, None, (4, 2)),
        ({"num_attention_heads": 28, "num_key_value_heads": 4}, 8, 1, (1, 8)),
        ({"num_attention_heads": 28, "num_key_value_heads": 4}, 6, None, (2, 3)),
        ({"num_attention_heads": 40, "num_key_value_heads": 10}, 8, None, (2, 4)),
        ({"num_attention_heads": 16, "num_key_value_heads": 2}, 8, None, (8, 1)),
        ({"text_config": {"num_attention_heads": 32, "num_key_value_heads": 16}}, 8, None, (8, 1)),
        ({"text_config": {"num_attention_heads": 8, "linear_num_key_heads": 4}}, 8, None, (4, 2)),
        ({"text_config": {"model_type": "gemma3_text", "hidden_size": 2560}}, 8, None, (8, 1)),
        ({}, 8, None, (1, 8)),
    ],
)
def test_every_gpu_serves_with_a_split_that_vllm_accepts(write, config, gpus, requested, expected):
    model = write("other/config.json", json.dumps(config)).parent
    assert fill_gpus(str(model), None, gpus, requested) == Parallelism(*expected)


def test_a_split_that_vllm_refuses_is_refused_first(write):
    model = write("other/config.json", json.dumps({"num_attention_heads": 40, "num_key_value_heads": 10})).parent
    with pytest.raises(InputError, match=r"Use 1 or 2 or 5\."):
        fill_gpus(str(model), None, 8, 8)


@pytest.mark.parametrize(
    ("keys", "dtype"),
    [({"bf16": True}, "bfloat16"), ({"bf16": False}, "float32"), ({"fp16": True}, "float16"), ({"bf16": None}, "auto")],
)
def test_the_server_computes_in_the_trainers_precision(settings, keys, dtype):
    assert after("--dtype", serve_command(settings(**keys).complete, "h", 1, Parallelism(1, 1))) == dtype


def test_one_node_is_split(plan):
    planned = plan(1, 4, **SERVER, vllm_tensor_parallel_size=2)
    assert "CUDA_VISIBLE_DEVICES=2,3" in planned.server.command and "CUDA_VISIBLE_DEVICES=0,1" in planned.trainer
    assert (planned.processes, after("--host", planned.server.command)) == (2, "127.0.0.1")
    with pytest.raises(InputError, match="vllm_mode: colocate"):
        plan(1, 1, **SERVER)


@pytest.mark.parametrize("keys", [{"use_vllm": True}, SERVER | {"vllm_server_base_url": "http://mine:8000"}])
def test_no_server_is_started_for_colocation_or_for_ones_own(plan, keys):
    planned = plan(2, 8, **keys)
    assert (planned.server, planned.processes) == (None, 16)


def test_outside_slurm_the_visible_gpus_are_used(monkeypatch):
    monkeypatch.delenv("SLURM_JOB_ID", raising=False)
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "3,5")
    assert (find_allocation().gpus, find_allocation().job) == (("3", "5"), None)


def test_the_script_with_no_recipe_plans_the_one_at_its_top():
    command = ["bash", "slurm/train.slurm", "--dry-run", "--nodes", "2", "--run_name", "it's a b"]
    printed = subprocess.check_output(command, cwd=ROOT, env=os.environ | ENVIRONMENT, text=True)
    assert "Train with 16 processes (ddp) on node1,node2" in printed
    assert printed.endswith("""train --config recipes/math.yaml --run_name 'it'"'"'s a b'\n""")


def test_a_dry_run_shows_no_token(cli, tiny_recipe):
    printed = cli("launch", "--config", tiny_recipe(), "--dry-run", "--nodes", 1, "--hub_token=hf_private")[1]
    assert "--hub_token=<secret>" in printed and "hf_private" not in printed


@pytest.mark.parametrize(
    ("words", "why"),
    [
        (["--num_generations", "7"], "does not divide"),
        (["--accelerator", "zero4"], "Did you mean"),
        (["--lr", "1"], "lr"),
    ],
)
def test_a_dry_run_finds_a_mistake(cli, tiny_recipe, words, why):
    code, _, error = cli("launch", "--config", tiny_recipe(), "--dry-run", "--nodes", 2, *words)
    assert (code, why in error) == (1, True)
