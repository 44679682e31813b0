"""The page, in a real browser."""

import json
import re
import shutil

import pytest
import tool_model
from run_folders import HOSTILE, edit_rollouts, read_lines, rollouts

from rewardsmith.report import page as report_page


def test_training_ends_with_a_report_of_its_figures_guards_and_curves(trained, open_page):
    run = trained(guards={"window": 2, "cut_off": 0.01})
    page = open_page(run / "report.html")
    after = json.loads((run / "eval.json").read_text())["after"]["figures"]["accuracy"]["mean"]
    assert page.locator(".moment strong").all_inner_texts()[1] == f"{after:.1%}"
    assert "max_completion_length" in page.inner_text(".alert")
    assert page.locator(".plot .trace").count() == 2 + 3 + 3 + 4 + 3
    drawn = page.locator("figure", has_text="Total reward").locator(".plot").evaluate("plot => plot.data[0].y")
    assert drawn == pytest.approx([record["reward"] for record in read_lines(run / "metrics.jsonl")], rel=1e-4)


def test_the_browser_filters_and_opens_a_group(trained, report):
    def planted(rollout):
        place = (rollout["step"], rollout["group"])
        usual = {"task": f"task {rollout['group'] % 2}", "reward": 0.0, "correct": False}
        return usual | {(1, 0): {"reward": None}, (2, 1): {"reward": 0.6}, (3, 2): {"completion": "A Needle"}}.get(
            place, {}
        )

    edit_rollouts(run := trained(), planted)
    page = report(run)

    def shown():
        return [text.removeprefix("step ") for text in page.locator(".group summary b").all_inner_texts()]

    assert len(shown()) == 16
    for label, step in (("Ungraded", "1"), ("High total but wrong", "2")):
        page.get_by_label(label).check()
        assert shown() == [step]
        page.get_by_label(label).uncheck()
    page.get_by_label("From step").fill("3")
    page.get_by_label("To step").fill("3")
    page.select_option("[name=task]", "task 0")
    assert shown() == ["3", "3"]
    page.get_by_label("Search").fill("a needle")
    page.click(".group summary")
    best = max((each for each in rollouts(run) if each["completion"] == "A Needle"), key=lambda each: each["advantage"])
    text = page.locator(".completion").first.inner_text()
    assert (page.locator(".completion").count(), best["why"]["tag_count"] in text) == (4, True)
    assert float(re.search(r"advantage (\S+)", text)[1]) == pytest.approx(best["advantage"], abs=1e-3)


def test_text_stays_text_and_cut_logs_of_a_run_in_progress_open(trained, report):
    run = trained("<img src=x>", system_prompt=HOSTILE[:-1], guards={"window": 2, "cut_off": 0.01})
    edit_rollouts(
        run, lambda each: {"completion": HOSTILE, "task": HOSTILE, "why": dict.fromkeys(each["why"], HOSTILE)}
    )
    (run / "run.json").write_text(json.dumps(json.loads((run / "run.json").read_text()) | {"finished": False}))
    for log in [run / "metrics.jsonl", run / "guards.jsonl", max(run.glob("rollouts/*"))]:
        log.write_bytes(log.read_bytes()[:-20])
    page = report(run, trained("other", learning_rate=0.02), width=390)
    page.click(".group summary")
    spelled = HOSTILE[:-1].replace("\x1b", "\\u001b").replace("\u202e", "\\u202e")
    assert page.inner_text(".completion pre").startswith(spelled)
    assert (page.locator("img").count(), page.locator(".legend button").first.text_content()) == (0, "<img src=x>")
    assert "Not finished, at step 4 of 4" in page.inner_text(".unfinished")
    assert page.evaluate("document.documentElement.scrollWidth") == 390
    assert page.locator("#differences td:first-child").all_inner_texts()[-2:] == [
        "learning_rate",
        "(contents of the data)",
    ]


def test_a_run_before_its_first_step_opens(trained, report):
    run = trained(dataset_test_size=0)
    shutil.rmtree(run / "rollouts")
    (run / "metrics.jsonl").unlink()
    assert "No step has been logged yet" in report(run).inner_text("main")


def test_a_sample_says_so_and_holds_the_rare_groups(trained, report, monkeypatch):
    run = trained(max_steps=20, learning_rate=0, save_steps=100, rewards={"tag_count": 1}, dataset_test_size=0)
    edit_rollouts(run, lambda each: {"reward": None} if (each["step"], each["group"]) == (7, 1) else {})
    monkeypatch.setattr(report_page, "_ROLLOUT_BYTES", 11_000)
    page = report(run)
    note = re.search(
        r"A sample of (\d+) of the 80 groups \(320 rollouts\).* 1 of the 1 with an", page.inner_text("main")
    )
    assert 5 < int(note[1]) == page.locator(".group").count() < 15
    page.get_by_label("Ungraded").check()
    assert page.inner_text(".group summary b") == "step 7"


def test_what_is_not_a_run_or_a_page_is_refused(cli, tmp_path):
    assert "is not a run" in cli("report", tmp_path)[2]
    assert "ends in .html" in cli("report", tmp_path, "-o", tmp_path / "run.json")[2]


def test_an_episodes_turns_calls_and_results_are_told_apart(cli, write, tmp_path, open_page):
    recipe = write("r.yaml", tool_model.recipe_keys(tmp_path) | {"max_steps": 1, "dataset_test_size": 0})
    write("tools.py", (tmp_path / "tools.py").read_text().replace("a + b", f"{HOSTILE!r} if a == 1 else 1 / 0"))
    assert cli("train", "--config", recipe)[0] == 0
    page = open_page(tmp_path / "run/report.html")
    for summary in page.locator(".group > summary").all():
        summary.click()
    page.wait_for_function("document.querySelectorAll('.episode').length === 8")

    turns = [turn for rollout in rollouts(tmp_path / "run") for turn in rollout["turns"]]
    expected = {
        ".call": sum(len(turn.get("tool_calls", ())) for turn in turns),
        ".result": sum(turn["role"] == "tool" for turn in turns),
        ".error": sum("is_error" in turn for turn in turns),
    }
    assert {kind: page.locator(f".said{kind}").count() for kind in expected} == expected
    kinds = [".model", ".call", ".result:not(.error)", ".error"]
    colour = "block => getComputedStyle(block).backgroundColor"
    assert len({page.locator(f".said{kind}").first.evaluate(colour) for kind in kinds}) == 4
    assert "Why episodes stopped" in page.inner_text("body")
