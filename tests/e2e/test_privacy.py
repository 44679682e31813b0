import os
import subprocess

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
