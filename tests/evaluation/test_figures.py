import pytest
from rewardsmith.runs.evaluation import describe, summarize

from rewardsmith.rewards.signal import Result


def results(*outcomes):
    return [Result(None if o is None else 2.0 * o, {"a": o}, {}, (), None if o is None else bool(o)) for o in outcomes]


def test_prompts_weigh_the_same_and_ungraded_samples_are_left_out():
    figures = summarize([results(1, None), results(1, 0), results(None, None)], results(1, 0, 0), by_accuracy=True)
    assert (figures["sampled"], figures["greedy"], figures["prompts"], figures["ungraded"]) == (0.75, 1 / 3, 2, 3)


def test_repeating_identical_samples_does_not_narrow_the_interval():
    once, often = (summarize([results(*[i % 2] * n) for i in range(100)], results(1), True) for n in (1, 16))
    assert once["interval"] == often["interval"] == pytest.approx([0.403, 0.597], abs=1e-3)


def test_no_success_still_leaves_an_interval():
    assert summarize([results(0)] * 20, results(0), True)["interval"] == pytest.approx([0, 0.161], abs=1e-3)


def test_without_a_correctness_reward_the_mean_reward_is_shown():
    text = describe({"after": summarize([results(1), results(0)], results(1, 1), by_accuracy=False)})
    assert "mean reward" in text
    assert "1.000 sampled" in text
