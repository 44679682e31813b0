"""The manual says what the product does."""

import json
import re
import runpy
import shlex
import subprocess
from pathlib import Path

import pytest
import yaml
from launches import BIN, ROOT

from rewardsmith.recipe.load import load_recipe
from rewardsmith.training.trl_config.keys import read_trl_settings

PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text(encoding="utf-8"), re.MULTILINE | re.DOTALL)


def test_the_readmes_commands_run(cli, model, write, tmp_path, monkeypatch):
    """With a tiny model. `make test-install` runs the installation, and `make test-cluster` has an sbatch."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PATH", f"{BIN}:/usr/bin:/bin")
    write("references.jsonl", [{"answer": number} for number in range(40)])
    write("data/train.jsonl", [{"question": f"What is {number} ?", "answer": number % 10} for number in range(40)])
    small = {"model_name_or_path": str(model), "max_steps": 2, "max_completion_length": 8, "eval_max_prompts": 4}

    def run(block):
        for program, *words in (shlex.split(line, comments=True) for line in block.splitlines()):
            if program == "rewardsmith":
                code, _, err = cli(*words)
                assert code == 0, (words, err)
            elif program == "make":
                subprocess.run(["make", "--dry-run", "--directory", ROOT, *words], check=True)
            elif program == "sbatch":
                subprocess.run(["bash", *words[1:], "--dry-run", words[0]], check=True)
            elif program != "pip":
                subprocess.run([program, *words], check=True)
            if words[0] == "init":
                write("recipe.yaml", yaml.safe_load(Path("recipe.yaml").read_text()) | small)

    *first, last = blocks(PAGES[0], "bash")
    run("".join(first))
    write("recipe.yaml", yaml.safe_load(blocks(PAGES[0], "yaml")[0]) | small)
    run(last)
    assert all(Path(name).exists() for name in ("report.html", "reward.py", "data/filtered/train.jsonl"))


def test_the_pipelines_commands_run(cli, model, write, tmp_path, monkeypatch):
    """A tiny model is both teacher and student. Every gold is 7, so that it is sometimes right."""
    monkeypatch.chdir(tmp_path)
    (commands,) = blocks(ROOT / "docs/pipeline.md", "bash")
    commands = re.sub(r"HuggingFaceTB/\S+", str(model), commands).replace("\\\n", "")
    for _, *words in filter(None, (shlex.split(line, comments=True) for line in commands.splitlines())):
        code, _, err = cli(*words)
        assert code == 0, (words, err)
        if words[0] == "init":
            rows = write(
                "sevens.jsonl",
                [{"question": f"What is {a} + {b} ?", "answer": 7} for a in range(10) for b in range(10)],
            )
            small = {"model_name_or_path": str(model), "dataset_name": str(rows), "eval_max_prompts": 4, "bf16": False}
            write("recipe.yaml", yaml.safe_load(Path("recipe.yaml").read_text()) | small)
    assert json.loads(Path("runs/longer/run.json").read_text())["parent"]["step"] == 20
    assert "20 held-out completions" in Path("held_out.html").read_text()


@pytest.mark.parametrize("text", [text for page in PAGES for text in blocks(page, "yaml")], ids=lambda text: text[:30])
def test_each_recipe_in_the_docs_loads(write, monkeypatch, text):
    monkeypatch.chdir(ROOT / "recipes")
    write("base.yaml", {"model_name_or_path": "a/b", "output_dir": "run", "rewards": {"accuracy": 1}})
    recipe = load_recipe(write("recipe.yaml", text if "extends:" in text else f"extends: base.yaml\n{text}"))
    assert read_trl_settings(recipe).complete["output_dir"]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for name, _, anchor in (link.partition("#") for link in re.findall(r"\]\((?!http)([^) ]+)\)", page.read_text())):
        target = page.parent / name if name else page
        assert target.exists(), name
        headings = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE) if anchor else [""]
        assert anchor in [re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings]


def test_the_generated_files_are_up_to_date():
    for path, text in runpy.run_path(ROOT / "scripts/generate_reference.py")["generated_files"]().items():
        assert path.read_text(encoding="utf-8") == text, "run `make reference`"
