import os
import re
import subprocess

import hub_server
import pytest
from launches import BIN, succeeded


def test_training_on_local_files_sends_nothing_and_shows_no_token(tiny_recipe, server, tmp_path):
    """TRL would report its trainer to the Hub, for which the server stands here."""
    environment = {name: value for name, value in os.environ.items() if not name.startswith(("HF_", "CI"))}
    environment |= {"HF_ENDPOINT": server.url, "HF_TOKEN": "hush-1", "WANDB_API_KEY": "hush-2"}
    connections = []
    server.verify_request = lambda request, address: connections.append(address)
    words = [BIN / "rewardsmith", "train", "--config", tiny_recipe(max_steps=1), "--hub_token", "hush-3"]
    done = succeeded(subprocess.run(words, env=environment, capture_output=True, text=True))
    assert (connections, "hush-" in done.stdout + done.stderr) == ([], False)
    assert [file for file in (tmp_path / "run").rglob("*") if file.is_file() and b"hush-" in file.read_bytes()] == []


@pytest.mark.parametrize("strategy", ["every_save", "checkpoint"])
def test_the_hub_gets_the_model_and_no_prompt(tiny_recipe, write, tmp_path, strategy):
    write("run/my-notes.txt", "What is private")
    keys = {"push_to_hub": True, "hub_model_id": "team/model", "hub_strategy": strategy, "hub_always_push": True}
    keys |= {"log_completions": True, "system_prompt": "be brief", "report_to": "tensorboard"}
    recipe = tiny_recipe(**keys, vllm_server_base_url="http://me:hush-4711@127.0.0.1:1")
    with hub_server.Hub() as hub:
        environment = {name: value for name, value in os.environ.items() if not name.startswith("HF_")}
        environment |= {"HF_ENDPOINT": hub.url, "HF_TOKEN": "hush-1", "HF_HUB_DISABLE_XET": "1"}
        words = [BIN / "rewardsmith", "train", "--config", recipe]
        succeeded(subprocess.run(words, env=environment, capture_output=True, text=True))
        hub.shutdown()
    assert list((tmp_path / "run/completions").iterdir())
    assert not [path for path, _ in hub.uploads if path.startswith(("completions/", "rollouts/"))]
    assert not [path for path, content in hub.uploads if re.search(b"What is|be brief|hush-", content)]
    uploaded = dict(hub.uploads)
    assert uploaded["model.safetensors"] == (tmp_path / "run/model.safetensors").read_bytes()
    assert {"config.json", "tokenizer.json", "chat_template.jinja", "README.md", "training_args.bin"} <= uploaded.keys()
    assert any("tfevents" in path for path in uploaded)
    assert ("last-checkpoint/optimizer.pt" in uploaded) == (strategy == "checkpoint")


LEAKY = """
import os

SERVICE_KEY = "hush-in-the-file"

def judge(completions, url, accessToken, openai_key, dsn, database):
    everything = (url, accessToken, openai_key, dsn, database, SERVICE_KEY, os.environ["JUDGE_API_KEY"])
    print("calling", *everything)
    if any("7" in completion[0]["content"] for completion in completions):
        raise ValueError(f"refused: {everything}")
    return [len(completion[0]["content"]) for completion in completions]
"""


def test_no_secret_reaches_a_file_or_the_terminal(cli, tiny_recipe, write, tmp_path, monkeypatch):
    monkeypatch.setenv("JUDGE_API_KEY", "hush-in-the-environment")
    write("leaky.py", LEAKY)

    def recipe(number):
        kwargs = {"url": f"https://me:hush-1{number}@host/v1?key=hush-2{number}", "accessToken": f"hush-3{number}"}
        kwargs |= {"openai_key": f"hush-4{number}", "dsn": f"host=db password=hush-5{number}"}
        kwargs |= {"database": f"Server=db;Pwd=hush-7{number};"}
        judge = {"type": "python", "function": "leaky.py:judge", "kwargs": kwargs}
        return tiny_recipe(rewards={"judge": judge}, vllm_server_base_url=f"http://me:hush-6{number}@127.0.0.1:1")

    status, out, err = cli("train", "--config", recipe(0))
    assert (status, "refused: ('https://me:<secret>@host/v1?key=<secret>'" in err) == (0, True), err
    assert "hush-" not in out + err
    assert [file for file in (tmp_path / "run").rglob("*") if file.is_file() and b"hush-" in file.read_bytes()] == []
    status, _, err = cli("train", "--config", tmp_path / "run/recipe.yaml", "--max_steps", 5)
    assert (status, "Pass --rewards.judge.kwargs.url with its value" in err) == (1, True), err
    assert "Continuing the run" in cli("train", "--config", recipe(1), "--max_steps", 5)[2], "keys may be rotated"


def test_escape_sequences_in_a_prompt_are_spelled_out_in_trls_table(cli, tiny_recipe):
    status, out, _ = cli("train", "--config", tiny_recipe(system_prompt="\x1b[2J", log_completions=True, max_steps=1))
    assert (status, "\x1b[2J" in out, "\\x1b" in out) == (0, False, True)
