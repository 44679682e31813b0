from itertools import combinations
from statistics import fmean

import pytest

from rewardsmith.evaluation.statistics import mean_interval, pass_at, share_difference_interval, share_interval


@pytest.mark.parametrize(
    ("k", "right", "samples", "expected"),
    [(1, 3, 10, 0.3), (5, 3, 10, 1 - 21 / 252), (2, 1, 4, 0.5), (8, 3, 10, 1), (4, 0, 4, 0), (2000, 1, 4000, 0.5)],
)
def test_pass_at_k_matches_worked_examples(k, right, samples, expected):
    assert pass_at(k, right, samples) == pytest.approx(expected)


def test_pass_at_k_is_the_mean_over_every_choice_of_k_samples():
    samples = [True] * 2 + [False] * 5
    for k in range(1, 8):
        assert pass_at(k, 2, 7) == pytest.approx(fmean(map(any, combinations(samples, k))))


@pytest.mark.parametrize(
    ("right", "prompts", "expected"), [(50, 100, (0.4038, 0.5962)), (0, 20, (0, 0.1611)), (81, 263, (0.2553, 0.3662))]
)
def test_with_one_sample_a_prompt_the_interval_is_wilsons(right, prompts, expected):
    assert share_interval([1] * right + [0] * (prompts - right)) == pytest.approx(expected, abs=1e-4)


def test_prompts_that_are_alike_count_for_more():
    # Their variance is a quarter of a coin's, so 24 count as 96.
    assert share_interval([0.25, 0.75] * 12, samples=8) == pytest.approx(share_interval([0, 1] * 48))


def test_prompts_that_happen_to_agree_count_for_no_more_than_their_samples():
    assert share_interval([0.25, 0.5], samples=4) == pytest.approx(share_interval([1] * 3 + [0] * 5))


def test_the_interval_of_a_mean():
    # The standard error is sqrt(2.5 / 5).
    assert mean_interval([1, 2, 3, 4, 5]) == pytest.approx((1.6141, 4.3859), abs=1e-4)


def test_the_interval_of_a_paired_difference():
    # 15 won and 5 lost of 100: 10 / 102, and 1.96 * sqrt(21 - 10 ** 2 / 102) / 102.
    assert share_difference_interval([1] * 15 + [-1] * 5 + [0] * 80) == pytest.approx((0.0121, 0.1840), abs=1e-4)
    low, high = share_difference_interval([0, 0, 0])
    assert low < -0.3 and high > 0.3
