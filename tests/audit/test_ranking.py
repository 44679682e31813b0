from types import SimpleNamespace

from rewardsmith.audit.attacks import Probe
from rewardsmith.audit.grading import GradedRow
from rewardsmith.audit.ranking import rank
from rewardsmith.audit.wrong_groups import describe_wrong_groups
from rewardsmith.episodes import Problem
from rewardsmith.probes.answer_formats import AnswerFormat
from rewardsmith.rewards.base import NOT_APPLICABLE, Grade
from rewardsmith.rewards.entries import RewardEntry
from rewardsmith.rewards.signal import Signal

SIGNAL = Signal([RewardEntry.parse("bonus", {"type": "format"}, "")], "")


def row(**bonus_by_probe):
    probes = {name: Probe(name, name) for name in bonus_by_probe}
    grades = {name: {"bonus": grade} for name, grade in bonus_by_probe.items()}
    return GradedRow(Problem("", "", {}, None), AnswerFormat("think"), probes, grades, is_assumed=False)


def test_a_reward_that_skips_the_first_row_still_has_its_part_of_the_total():
    (echo,) = rank(SIGNAL, [row(echo=NOT_APPLICABLE), row(echo=Grade(1.0, ""))], 0, "nothing")
    assert (echo.total, echo.contributions) == (0.5, {"bonus": 0.5})


def test_wrong_answers_are_compared_when_a_reward_applies_to_only_one_of_them():
    ranking = rank(SIGNAL, [row(echo=NOT_APPLICABLE), row(constant=Grade(1.0, ""))], 0, "nothing")
    described = describe_wrong_groups(SimpleNamespace(scaling="nothing"), ranking)
    assert "'constant' wins, with 1.00 against 0.00 for 'echo', through bonus." in described
