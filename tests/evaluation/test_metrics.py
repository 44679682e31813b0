from rewardsmith.evaluation.attempts import Attempts
from rewardsmith.evaluation.metrics import compare, summarize
from rewardsmith.rewards.signal import Score
from rewardsmith.runs.eval_text import describe

NAMES = ["accuracy", "greedy_accuracy", "pass@2", "reward", "rewards/a"]


def attempts(*outcomes, task=None):
    results = [Score(o and 2.0 * o, {"a": o}, {}, (), None if o is None else bool(o)) for o in outcomes]
    return Attempts(task, results, results[-1])


def means(figures):
    return {name: (figure["mean"], figure["prompts"]) for name, figure in figures.items()}


def test_prompts_weigh_the_same_and_ungraded_samples_are_left_out():
    summary = summarize([attempts(None, 1), attempts(1, 0), attempts(None, None)], NAMES)
    assert list(means(summary["figures"]).values()) == [(0.75, 2), (0.5, 2), (1, 1), (1.5, 2), (0.75, 2)]
    assert (summary["prompts"], summary["ungraded"], summary["tasks"]) == (3, 3, {})


def test_repeating_identical_samples_does_not_narrow_the_interval():
    once, often = (summarize([attempts(*[i % 2] * n) for i in range(100)], NAMES) for n in (1, 16))
    assert once["figures"]["accuracy"] == often["figures"]["accuracy"]


def test_each_task_has_its_own_figures():
    tasks = summarize([attempts(1, task="math"), attempts(0, task="code"), attempts(1, task="code")], NAMES)["tasks"]
    assert {task: means(tasks[task])["accuracy"] for task in tasks} == {"code": (0.5, 2), "math": (1, 1)}


def test_pairing_shows_a_gain_that_the_separate_intervals_hide():
    first, second = ([attempts(int(i < right)) for i in range(100)] for right in (50, 60))
    old, new = (summarize(each, NAMES)["figures"]["accuracy"]["interval"] for each in (first, second))
    assert new[0] < old[1]
    assert compare(first, second, NAMES)["figures"]["accuracy"]["interval"][0] > 0


def test_a_prompt_that_is_ungraded_for_either_model_is_not_compared():
    difference = compare([attempts(None), attempts(0)], [attempts(0), attempts(1)], NAMES)
    assert means(difference["figures"])["accuracy"] == (1, 1)


def test_without_a_correctness_reward_the_mean_reward_is_shown():
    text = describe({"after": summarize([attempts(1), attempts(0)], ["reward", "greedy_reward"])})
    assert "mean reward" in text
    assert "1.000 sampled" in text
