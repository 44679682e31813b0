"""Dynamic sampling and per-reward normalization, in real runs of the tiny model."""

import shutil
from itertools import groupby
from statistics import fmean, stdev

import pytest
from datasets import Dataset
from run_folders import read_lines, rollouts, weight_distance

from rewardsmith.rollouts.dynamic import fill_batch, spare_problems
from rewardsmith.rollouts.ranks import Ranks

CODE = """
def right(completion_ids, answer):
    '''Only problems with an even answer can go either way.'''
    return [float(gold % 2 == 0 and ids[0] % 2) for ids, gold in zip(completion_ids, answer)]

def never(completions):
    return [0] * len(completions)

def flaky(completion_ids):
    if any(len(ids) == 3 for ids in completion_ids):
        raise ConnectionError
    return [100 * (ids[-1] % 3) for ids in completion_ids]
"""


def own(name, **keys):
    return {name: {"type": "python", "function": f"these.py:{name}", **keys}}


@pytest.fixture
def train(cli, tiny_recipe, write, tmp_path):
    write("these.py", CODE)

    def train(**keys):
        status, _, err = cli("train", "--config", tiny_recipe(**keys))
        assert status == 0, err
        records = rollouts(tmp_path / "run")
        return [list(group) for _, group in groupby(records, lambda each: (each["step"], each["group"]))]

    return train


def test_the_batch_is_refilled_with_groups_that_differ_in_correctness(train, tmp_path):
    groups = train(rewards=own("right", role="correctness") | {"tag_count": 0.1}, dynamic_sampling=True)
    for step, metrics in enumerate(read_lines(tmp_path / "run/metrics.jsonl"), start=1):
        drawn = [group for group in groups if group[0]["step"] == step]
        differs = [len({each["correct"] for each in group}) == 2 for group in drawn]
        assert ["discarded" in group[0] for group in drawn] == [False] * 4 + [True] * (len(drawn) - 4)
        assert sum(differs[:4]) == min(sum(differs), 4)
        assert len({group[0]["row_id"] for group in drawn}) == len(drawn) == 4 + metrics["discarded_groups"]
        assert metrics["accuracy"] == pytest.approx(fmean(each["correct"] for group in drawn for each in group))
    for group in (group for group in groups if "discarded" not in group[0]):
        rewards = [each["reward"] for each in group]
        expected = [reward - fmean(rewards) for reward in rewards]
        assert [each["advantage"] for each in group] == pytest.approx(expected, abs=1e-4)
    assert len(groups) > 16


def test_it_is_bounded_where_no_group_differs(train):
    assert len(train(rewards=own("never", role="correctness"), dynamic_sampling=True, dynamic_sampling_rounds=2)) == 32


@pytest.mark.parametrize("method", ["dynamic_sampling", "skip_flat_prompts"])
def test_a_resumed_run_draws_what_an_uninterrupted_one_does(train, tmp_path, method):
    keys = {"rewards": own("right", role="correctness"), method: True, "lr_scheduler_type": "constant"}
    whole = train(**keys, max_steps=12)
    finished = shutil.move(tmp_path / "run", tmp_path / "whole")
    train(**keys, max_steps=6)
    assert (train(**keys, max_steps=12), weight_distance(tmp_path / "run", finished)) == (whole, 0)


def share_of_odd_golds(groups):
    return fmean(int(group[0]["gold"]) % 2 for group in groups)


def test_prompts_that_stay_flat_are_drawn_less_and_less(train):
    groups = train(
        rewards=own("right", role="correctness"),
        skip_flat_prompts=True,
        max_steps=30,
        learning_rate=0,
    )
    assert (len(groups), share_of_odd_golds(groups[:20]) > 0.3, share_of_odd_golds(groups[60:]) < 0.2) == (
        120,
        True,
        True,
    )


@pytest.mark.parametrize(("steps", "warns"), [(3, True), (4, False)])
def test_check_says_when_no_prompt_could_be_skipped(cli, tiny_recipe, steps, warns):
    _, _, err = cli("check", "--config", tiny_recipe(skip_flat_prompts=True, max_steps=steps))
    assert ("skip_flat_prompts has nothing to go by" in err) == warns


@pytest.mark.parametrize("skips", [True, False])
def test_filters_pass_rates_count_from_the_first_step(train, write, skips):
    rows = [{"question": f"What is {n} ?", "answer": n, "pass_rate": n % 4 // 2 if n % 2 else 0.5} for n in range(80)]
    data = {"dataset_name": str(write("rated.jsonl", rows)), "dataset_prompt_column": "question"}
    groups = train(rewards=own("right", role="correctness"), skip_flat_prompts=skips, max_steps=6, **data)
    assert (share_of_odd_golds(groups) < 0.2) == skips


@pytest.mark.parametrize(("group_size", "ranks"), [(4, 1), (4, 8), (6, 4)])
def test_every_round_divides_evenly_among_the_ranks(group_size, ranks):
    sizes, first, processes = [], [0, 1, 2, 3, 5, 6], Ranks()
    processes.count = ranks

    def roll_out(problems):
        sizes.append(len(problems) * group_size)
        return [[problem] * group_size for problem in problems]

    unit, spare = processes.groups_that_divide_evenly(group_size), spare_problems(11, first, "seed")
    chosen, _ = fill_batch(first, spare, roll_out, lambda group: group[0] % 4 > 0, 9, unit)
    assert (len(chosen), len(sizes) > 1, {size % ranks for size in sizes}) == (6, True, {0})


def test_trls_table_shows_the_prompts_that_were_trained_on(train, tmp_path):
    groups = train(rewards=own("right", role="correctness"), dynamic_sampling=True, log_completions=True, max_steps=1)
    table = Dataset.from_parquet(str(tmp_path / "run/completions/completions_00001.parquet"))
    trained = [rollout["prompt"] for group in groups for rollout in group if "discarded" not in rollout]
    assert list(table["prompt"]) == trained


@pytest.mark.usefixtures("quick_retries")
def test_each_reward_is_normalized_by_itself_and_an_ungraded_completion_stays_out(train, tmp_path):
    rewards = own("right", role="correctness") | own("flaky", weight={"start": 0.5, "end": 2, "end_step": 3})
    groups = train(rewards=rewards, multi_objective_aggregation="normalize_then_sum")
    assert {each["advantage"] for group in groups for each in group if each["reward"] is None} == {0}
    for step in range(1, 5):
        sums, advantages = [], []
        for graded in (
            [each for each in group if each["reward"] is not None] for group in groups if group[0]["step"] == step
        ):
            columns = {name: [each["parts"][name] for each in graded] for name in rewards}
            weights = {"right": 1, "flaky": 0.5 * step}
            sums += [
                sum(
                    weights[name] * (each["parts"][name] - fmean(all_)) / (stdev(all_) + 1e-4)
                    for name, all_ in columns.items()
                )
                for each in graded
            ]
            advantages += [each["advantage"] for each in graded]
        assert advantages == pytest.approx([(each - fmean(sums)) / (stdev(sums) + 1e-4) for each in sums], abs=1e-3)


def test_one_key_turns_the_savings_off(train, tmp_path):
    train(savings=False, max_steps=1)
    train(max_steps=2)
    off, on = read_lines(tmp_path / "run/metrics.jsonl")
    assert ("computed_rows" in off, "computed_rows" in on) == (False, True)
    assert {"seconds/generation", "seconds/grading", "seconds/rewards/accuracy"} <= off.keys() & on.keys()
