import os
import subprocess

import pytest
from launches import BIN, ROOT

NAMES = sorted(path.stem for path in ROOT.glob("recipes/*.yaml"))


@pytest.fixture(autouse=True)
def empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def test_without_a_name_it_lists_the_recipes(cli, tmp_path):
    lines = cli("init")[1].splitlines()
    assert ([line.split()[0] for line in lines], list(tmp_path.iterdir())) == (NAMES, [])
    assert "quickstart       Teaches a 135M model one-step word problems." in lines
    assert "Did you mean 'quickstart'?" in cli("init", "quikstart")[2]


@pytest.mark.parametrize("name", NAMES)
def test_each_recipe_comes_with_its_bases(cli, tmp_path, name):
    assert cli("init", name)[0] == 0
    assert cli("check", "--config", "recipe.yaml", "--recipe-only", "--nodes", 2)[0] == 0
    assert "\nRECIPE=recipe.yaml\n" in (tmp_path / "slurm/train.slurm").read_text()


def test_edits_are_not_written_over(cli, tmp_path):
    assert cli("init", "quickstart")[0] == cli("init", "quickstart")[0] == 0
    (tmp_path / "recipe.yaml").write_text("mine")
    assert "would replace recipe.yaml" in cli("init", "quickstart")[2]
    assert (tmp_path / "recipe.yaml").read_text() == "mine"
    assert cli("init", "quickstart", "--force")[0] == 0


@pytest.mark.parametrize(
    ("words", "offered"), [("rep", "report"), ("init qu", "quickstart"), ("eval --end", "--endpoint")]
)
def test_the_shell_completes(words, offered):
    asked = {"COMP_WORDS": f"rewardsmith {words}", "COMP_CWORD": str(len(words.split()))}
    environment = os.environ | asked | {"_REWARDSMITH_COMPLETE": "complete_bash"}
    assert subprocess.check_output([BIN / "rewardsmith"], env=environment, text=True).split() == [offered]


@pytest.mark.parametrize(("option", "shown"), [("--help", "filter"), ("--version", "rewardsmith 0.")])
def test_help_and_version_import_nothing_slow(option, shown):
    environment = os.environ | {"PYTHONPROFILEIMPORTTIME": "1"}
    done = subprocess.run([BIN / "rewardsmith", option], env=environment, capture_output=True, text=True, check=True)
    imported = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert (shown in done.stdout, imported & {"typer", "rich", "numpy", "httpx", "yaml"}) == (True, {"typer"})
