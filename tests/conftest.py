import json
import os
import shutil
from pathlib import Path

import code_grading
import launches
import openai_server
import pytest
import services
import tiny_model
import tool_model
import yaml
from hypothesis import settings

from rewardsmith import redaction
from rewardsmith.cli import main
from rewardsmith.evaluation.completion_files import open_completions, score_table
from rewardsmith.recipe.load import load_recipe
from rewardsmith.rewards import retries

# Before any test imports huggingface_hub or torch, which read these once. Tests run side by side, on tiny models.
os.environ.update(HF_HUB_DISABLE_TELEMETRY="1", OMP_NUM_THREADS="1")
settings.register_profile("seeded", derandomize=True, deadline=None)
settings.load_profile("seeded")


@pytest.fixture(autouse=True)
def _no_secret_outlives_its_test(monkeypatch):
    monkeypatch.setattr(redaction, "_known", frozenset())


@pytest.fixture(autouse=True)
def _no_table_outlives_its_test(monkeypatch, tmp_path_factory):
    """The compiler's header stays in the usual cache, since it takes long to build."""
    folder = tmp_path_factory.mktemp("cache")
    for module in ("rewardsmith.cache", "rewardsmith.data.batches", "rewardsmith.data.hub"):
        monkeypatch.setattr(f"{module}.cache_folder", lambda: folder)


@pytest.fixture
def write(tmp_path):
    """Write a file under tmp_path: text as it is, a list as JSON lines, a mapping as YAML."""

    def write(name, content):
        if isinstance(content, list):
            content = "".join(json.dumps(row) + "\n" for row in content)
        elif isinstance(content, dict):
            content = yaml.safe_dump(content, sort_keys=False)
        path = tmp_path / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content.encode())
        return path

    return write


@pytest.fixture
def score(write):
    """Score rows, or bare completions, under a recipe that holds these rewards."""

    def score(rewards, *rows, step=0, **keys):
        recipe = load_recipe(write("recipe.yaml", {"rewards": rewards, **keys}))
        rows = [row if isinstance(row, dict) else {"completion": row} for row in rows]
        table = open_completions(write("samples.jsonl", rows), recipe)
        return list(score_table(table, recipe, recipe.context(recipe.state_at(step))))

    return score


@pytest.fixture
def cli(capsys):
    """Run a command in this process, and return its exit code, stdout and stderr."""

    def cli(*words):
        with pytest.raises(SystemExit) as stopped:
            main([str(word) for word in words])
        return stopped.value.code, *capsys.readouterr()

    return cli


@pytest.fixture(scope="session")
def model(tmp_path_factory):
    folder = tmp_path_factory.mktemp("model")
    tiny_model.save_model(folder)
    return folder


@pytest.fixture
def tiny_recipe(write, model, tmp_path):
    """Write a recipe that trains the tiny model for a few steps, with these keys changed."""

    def tiny_recipe(**keys):
        write("sums.jsonl", [{"prompt": f"What is {a} + {b} ?", "answer": a + b} for a in range(4) for b in range(4)])
        write("own.py", "def sevens(completions, **_):\n    return [c[0]['content'].count('7') for c in completions]\n")
        recipe = {
            "model_name_or_path": str(model),
            "dataset_name": "sums.jsonl",
            "dataset_test_size": 4,
            "rewards": {"accuracy": 1.0, "sevens": {"type": "python", "function": "own.py:sevens"}, "tag_count": 0.5},
            "num_generations": 4,
            "per_device_train_batch_size": 8,
            "gradient_accumulation_steps": 2,
            "max_completion_length": 8,
            "learning_rate": 0.01,
            "max_steps": 4,
            "save_steps": 2,
            "bf16": False,
            "output_dir": str(tmp_path / "run"),
        }
        return write("recipe.yaml", recipe | keys)

    return tiny_recipe


@pytest.fixture
def quick_retries(monkeypatch):
    """As many retries of a reward as usual, without the pauses. tests/rewards/test_own_functions.py keeps those."""
    monkeypatch.setattr(retries, "BACKOFF_S", (0.001,) * len(retries.BACKOFF_S))


@pytest.fixture
def public_rows():
    folder = os.environ.get("REWARDSMITH_TEST_DATA") or pytest.skip("REWARDSMITH_TEST_DATA is not set")
    return lambda name: [json.loads(line) for line in Path(folder, name).read_text(encoding="utf-8").splitlines()]


@pytest.fixture(params=["bubblewrap", "landlock"])
def sandbox(request):
    return code_grading.require_sandbox(request.param).name


@pytest.fixture
def jobs(monkeypatch):
    """Every job that the sandbox runs from here on."""
    code_grading.grade(code_grading.TRIPLE)
    pool, seen = code_grading.require_sandbox(), []
    run = pool.run
    monkeypatch.setattr(pool, "run", lambda job: seen.append(job) or run(job))
    return seen


@pytest.fixture
def compiler():
    if not shutil.which("g++"):
        code_grading.missing("g++ is not installed")


@pytest.fixture(scope="session")
def _piston_server():
    with services.PistonServer() as server:
        yield server


@pytest.fixture
def piston(_piston_server, monkeypatch):
    monkeypatch.setenv("PISTON_ENDPOINTS", _piston_server.url)
    monkeypatch.setenv("PISTON_API_KEY", services.KEY)
    monkeypatch.setattr("rewardsmith.sandbox.remote.BACKOFF_S", (0.001, 0.002))
    _piston_server.reset()
    return _piston_server


@pytest.fixture(scope="session")
def _e2b_service():
    return services.E2BService()


@pytest.fixture
def e2b(_e2b_service, monkeypatch):
    monkeypatch.setenv("E2B_API_KEY", services.KEY)
    monkeypatch.setattr("rewardsmith.sandbox.remote.BACKOFF_S", (0.001, 0.002))
    monkeypatch.setattr("e2b.Sandbox.create", _e2b_service.create)
    _e2b_service.faults = iter(())
    return _e2b_service


@pytest.fixture(params=["bubblewrap", "landlock", "unsafe", "piston", "e2b"])
def any_sandbox(request):
    if request.param in ("piston", "e2b"):
        request.getfixturevalue(request.param)
    return code_grading.require_sandbox(request.param).name


@pytest.fixture
def steered_recipe(tiny_recipe, write):
    """Like tiny_recipe, with the reward in launches.py."""
    write("steer.py", launches.STEER)
    return lambda **keys: tiny_recipe(**{"rewards": launches.REWARDS, "save_steps": 100} | keys)


@pytest.fixture
def server(monkeypatch):
    monkeypatch.setattr("rewardsmith.generation.client.BACKOFF_S", (0.001,) * 3)
    with openai_server.Server() as server:
        yield server
        server.shutdown()


@pytest.fixture
def trained(cli, tiny_recipe, tmp_path):
    """Train a tiny_recipe, and return its run folder."""

    def trained(name="run", **keys):
        code, _, err = cli("train", "--config", tiny_recipe(output_dir=str(tmp_path / name), **keys))
        assert code == 0, err
        return tmp_path / name

    return trained


@pytest.fixture
def tool_recipe(write, tmp_path):
    """Write a recipe that trains the model of tool_model.py, under one of TRL's chat templates or a plain one."""

    def tool_recipe(template="chatml", positions=4096, **keys):
        return write("recipe.yaml", tool_model.recipe_keys(tmp_path, template, positions) | keys)

    return tool_recipe
