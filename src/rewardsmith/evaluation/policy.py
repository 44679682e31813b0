"""Sample a model on problems and grade its completions, outside training."""

from collections.abc import Iterator, Sequence
from types import SimpleNamespace
from typing import Protocol

from rewardsmith.data.problems import Problem
from rewardsmith.evaluation.figures import Attempts
from rewardsmith.progress import Progress
from rewardsmith.rewards.base import Sample
from rewardsmith.rewards.function import Reader
from rewardsmith.rewards.signal import Result, Signal


class Policy(Protocol):
    """A model that generates with a recipe's sampling keys, on this machine or behind an endpoint."""

    reader: Reader
    completions_at_once: int

    def sample(self, problems: Sequence[Problem], greedy: bool) -> list[Sample]:
        """One completion for each. A problem may be listed several times."""


def roll_out(
    policy: Policy, signal: Signal, problems: Sequence[Problem], repeats: int, progress: Progress, greedy: bool = False
) -> Iterator[list[tuple[Problem, list[Result]]]]:
    """Batch by batch, each problem with its results. The weights are those of step 0, as in a run's own figures."""
    context = policy.reader.context(trainer_state=SimpleNamespace(global_step=0, max_steps=1, epoch=0.0))
    at_once = policy.completions_at_once
    size = max(at_once // repeats, 1)
    for start in range(0, len(problems), size):
        batch = problems[start : start + size]
        wanted = [problem for problem in batch for _ in range(repeats)]
        pieces = (policy.sample(wanted[at : at + at_once], greedy) for at in range(0, len(wanted), at_once))
        results = signal.score([sample for piece in pieces for sample in piece], context)
        progress.advance(len(wanted))
        yield [(problem, results[place * repeats :][:repeats]) for place, problem in enumerate(batch)]


def attempt(policy: Policy, signal: Signal, problems: Sequence[Problem], samples: int) -> list[Attempts]:
    with Progress("Held-out", len(problems) * (samples + 1)) as progress:
        sampled = [each for batch in roll_out(policy, signal, problems, samples, progress) for each in batch]
        greedy = [each for batch in roll_out(policy, signal, problems, 1, progress, greedy=True) for each in batch]
    return [Attempts(problem.task, own, best) for (problem, own), (_, (best,)) in zip(sampled, greedy, strict=True)]
