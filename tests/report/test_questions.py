"""What a user comes to the report to find out, in a real browser."""

import re
import tarfile

import pytest
from launches import ROOT
from run_folders import edit_rollouts, read_lines, rollouts

FLAT_AT_TIMES = """
def at_times(completion_ids, trainer_state):
    return [0 if trainer_state.global_step in (1, 2) else sum(ids) % 5 for ids in completion_ids]
"""


def steps_listed(page):
    return {text.removeprefix("step ") for text in page.locator(".group summary b").all_inner_texts()}


def plot(page, title):
    return page.locator("figure", has=page.get_by_text(title, exact=True)).locator(".plot")


def open_a_group(page, place=0):
    page.locator(".group > summary").nth(place).click()
    page.wait_for_selector(".opened")


def test_the_address_holds_the_run_the_filters_and_the_group(trained, report):
    page = report(trained(), trained("second", seed=1))
    page.select_option("[name=run]", "1")
    for label in ("From step", "To step"):
        page.get_by_label(label).fill("3")
    open_a_group(page, 2)
    page.click("nav a >> text=Curves")
    shown, link = page.inner_text(".opened"), page.get_by_text("Link to this group").evaluate("link => link.href")

    def leave_and(action):
        page.goto("about:blank")
        action()

    for arrive in (page.reload, lambda: leave_and(page.go_back), lambda: leave_and(lambda: page.goto(link))):
        arrive()
        assert (page.inner_text(".opened"), steps_listed(page), page.input_value("[name=run]")) == (shown, {"3"}, "1")


def test_a_search_shows_its_share_by_step_and_marks_only_what_the_model_wrote(trained, report):
    run = trained(system_prompt="Wait for the answer.")
    edit_rollouts(run, lambda line: {"completion": "So, WAIT." if line["group"] < line["step"] - 1 else "So."})
    page = report(run)
    open_a_group(page, 4)
    page.get_by_label("Search").press_sequentially("wait")
    assert plot(page, "Completions that match").evaluate("plot => plot.data[0].y") == [0, 0.25, 0.5, 0.75]
    assert "6 of 16 groups match, with 24 of 64 completions" in page.inner_text("#matches")
    assert page.locator(".group[open] mark").all_inner_texts() == ["WAIT"] * 4

    page.get_by_label("Search").fill("answer")
    assert page.locator(".group").count() == 0
    page.select_option("[name=in]", "prompt")
    assert page.locator(".group").count() == 16


def test_a_phrase_is_found_across_a_line_break(trained, report):
    edit_rollouts(run := trained(), lambda line: {"completion": "Wait,\n  no." if line["step"] == 2 else "Wait, yes."})
    page = report(run)
    page.get_by_label("Search").fill("wait, no")
    assert "4 of 16 groups match" in page.inner_text("#matches")


def test_skipped_prompts_have_a_curve(trained, report):
    run = trained(skip_flat_prompts=True, max_steps=8)
    skipped = [line["skipped_prompts"] for line in read_lines(run / "metrics.jsonl")]
    assert plot(report(run), "Skipped prompts").evaluate("plot => plot.data[0].y") == skipped


def test_a_word_in_the_shortened_middle_is_found(trained, report):
    long = "a " * 15_000 + "needle " + "b " * 15_000
    edit_rollouts(
        run := trained(), lambda line: {"completion": long} if (line["step"], line["group"]) == (2, 1) else {}
    )
    page = report(run)
    page.get_by_label("Search").fill("needle")
    open_a_group(page)
    assert (steps_listed(page), "4 are shortened" in page.inner_text("#matches")) == ({"2"}, True)
    assert "matches in the part that is left out" in page.inner_text(".facts")


def test_a_run_that_a_guard_stopped_says_so_and_shows_the_gold_of_cut_off_groups(cli, tiny_recipe, tmp_path, open_page):
    recipe = tiny_recipe(
        generation_kwargs={"min_new_tokens": 8}, rewards={"format": 1, "accuracy": 1}, guards={"no_gradient_steps": 2}
    )
    assert cli("train", "--config", recipe)[0] == 1
    page = open_page(tmp_path / "run/report.html")
    open_a_group(page)
    assert page.inner_text(".unfinished") == "Stopped by a guard, at step 2 of 4."
    assert page.locator(".facts >> text=cut off").count() == 4
    assert page.inner_text(".gold") == f"gold: {rollouts(tmp_path / 'run')[0]['gold']}"


def test_steps_whose_groups_were_all_flat_are_a_gap_in_the_shares(trained, report, write):
    write("flat.py", FLAT_AT_TIMES)
    page = report(trained(rewards={"own": {"type": "python", "function": "flat.py:at_times"}}))
    shares = plot(page, "Share of the advantage")
    heights = shares.locator(".point path").evaluate_all("bars => bars.map(bar => bar.getBBox().height > 0)")
    assert (shares.evaluate("plot => plot.data[0].y"), heights.count(True)) == ([1, None, None, 1], 2)


def test_a_card_adds_up_to_its_total_under_the_steps_own_weights(trained, report):
    ramp = {"weight": {"start": 0, "end": 3, "end_step": 3}}
    page = report(trained(rewards={"accuracy": 2, "tag_count": ramp, "cosine": 0.5}))
    page.get_by_label("From step").fill("3")
    open_a_group(page)
    for card in page.locator(".completion").all():
        sums = [list(map(float, re.split(" [×=] ", text))) for text in card.locator(".part .sum").all_inner_texts()]
        assert [weight for weight, _, _ in sums] == [2, 2, 0.5]
        total = float(card.locator(".total .sum").inner_text())
        assert sum(weight * score for weight, score, _ in sums) == pytest.approx(total, abs=0.005)
        assert sum(product for _, _, product in sums) == pytest.approx(total, abs=0.005)
    score, why = (page.locator(f".part .{name}").first.bounding_box() for name in ("sum", "why"))
    assert why["y"] >= score["y"] + score["height"]


def test_a_swipe_over_a_chart_scrolls_the_page(trained, report):
    page = report(trained(), width=400, has_touch=True, is_mobile=True)
    chart = plot(page, "Accuracy")
    chart.scroll_into_view_if_needed()
    box, top, ranges = chart.bounding_box(), page.evaluate("scrollY"), "plot => plot.layout.yaxis.range"
    before, browser = chart.evaluate(ranges), page.context.new_cdp_session(page)
    for kind, offset in [("touchStart", 170), *(("touchMove", y) for y in range(150, 10, -20)), ("touchEnd", None)]:
        points = [{"x": 200, "y": box["y"] + offset}] if offset else []
        browser.send("Input.dispatchTouchEvent", {"type": kind, "touchPoints": points})
    page.wait_for_function(f"() => scrollY > {top + 50}")
    assert chart.evaluate(ranges) == before


def test_charts_stay_readable_with_seven_rewards_and_with_equal_runs(trained, report):
    rewards = {f"a_reward_with_a_long_name_{number}": {"type": "tag_count"} for number in range(7)}
    first, twin = trained(rewards=rewards), trained("twin", rewards=rewards)
    scores = plot(report(first), "Scores")
    assert scores.locator(".nsewdrag").bounding_box()["height"] > 170
    assert [scores.locator(title).text_content() for title in (".xtitle", ".ytitle")] == ["step", "score"]

    below, above = plot(report(first, twin), "Length").evaluate("plot => plot.data")
    assert (below["y"] == above["y"], above["line"]["dash"]) == (True, "dash")
    assert below["line"]["width"] > above["line"]["width"]


def test_a_click_on_a_curve_leads_to_that_run_and_step(trained, report):
    page = report(trained(), trained("short", max_completion_length=2))
    point = plot(page, "Length").locator(".trace").nth(1).locator(".point").nth(2)
    point.scroll_into_view_if_needed()
    box = point.bounding_box()
    page.mouse.click(box["x"] + box["width"] / 2, box["y"] + box["height"] / 2, delay=100)
    page.wait_for_function("() => location.hash.includes('first=3')")
    assert (steps_listed(page), page.input_value("[name=run]")) == ({"3"}, "1")
    assert page.locator("#dot-legend .dot").count() == 4


def test_show_more_hands_the_focus_to_the_first_new_group(trained, report):
    page = report(trained(max_steps=8))
    page.get_by_text("Show more").press("Enter")
    assert page.locator(".group > summary").nth(25).evaluate("summary => summary === document.activeElement")


def test_held_out_completions_stand_before_beside_after(trained, report):
    run = trained(eval_samples=2, learning_rate=0.05)
    page = report(run)
    page.select_option("[name=show]", "heldOut")
    open_a_group(page)
    before, after = page.locator(".moments > div").all()
    assert before.bounding_box()["y"] == after.bounding_box()["y"]
    means = {}
    for moment, column in {"before": before, "after": after}.items():
        lines = read_lines(run / f"held_out_rollouts/{moment}.jsonl")
        texts = [line["completion"] for line in lines if line["group"] == 0]
        assert (len(texts), column.locator(".completion > pre").all_text_contents()) == (3, texts)
        means[moment] = [sum(line["reward"] for line in lines if line["group"] == group) for group in range(4)]
    for change, sign in (("better", 1), ("worse", -1)):
        page.select_option("[name=change]", change)
        assert page.locator(".group").count() == sum(
            sign * (b - a) > 1e-6 for a, b in zip(*means.values(), strict=True)
        )


def test_a_fine_tuning_run_opens_on_its_held_out_completions(trained, report, write):
    rows = write("traces.jsonl", [{"prompt": f"What is {n} ?", "completion": str(n), "answer": n} for n in range(24)])
    page = report(trained(method="sft", dataset_name=str(rows)))
    assert (steps_listed(page), plot(page, "Loss").count()) == ({"held out"}, 1)


def test_a_run_of_the_first_release_opens(report, tmp_path):
    with tarfile.open(ROOT / "tests/released/a4fd8a6.tar.xz") as archive:
        archive.extractall(tmp_path / "released", filter="data")
    run = next(tmp_path.glob("released/**/run.json")).parent
    page = report(run)
    open_a_group(page)
    first = [line["reward"] for line in rollouts(run) if (line["step"], line["group"]) == (1, 0)]
    totals = sorted(map(float, page.locator(".total .sum").all_inner_texts()))
    assert totals == pytest.approx(sorted(first), abs=1e-3)


def test_a_log_shows_length_the_share_cut_off_and_held_out_progress(cli, tiny_recipe):
    _, _, err = cli("train", "--config", tiny_recipe())
    assert re.search(r"Training 4/4 .* length \d+  cut off \d+%", err), err
    assert ("Held-out, before 16/20" in err, "Held-out, after 20/20" in err, err.count("Training 1/4")) == (
        True,
        True,
        1,
    )
