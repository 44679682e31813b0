"""Have a model attempt held-out problems: several times by sampling, and once greedily."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field

from rewardsmith.rewards.context import Context
from rewardsmith.rewards.signal import Score
from rewardsmith.rollouts.groups import RolloutRunner, StoredProblem
from rewardsmith.rollouts.metrics import count_episodes
from rewardsmith.rollouts.records import Group, scores_of


@dataclass(frozen=True)
class Attempts:
    """The scores of a model's completions of one prompt."""

    task: str | None
    sampled: Sequence[Score]
    greedy: Score
    counts: Counter[str] = field(default_factory=Counter)
    """What happened in the sampled episodes, if they have several turns."""


def attempt(
    runner: RolloutRunner,
    problems: Sequence[StoredProblem],
    samples: int,
    context: Context,
    advance: Callable[[int], None],
    keep: Callable[[Group, bool], None] | None = None,
) -> list[Attempts]:
    """Return the attempts at each problem, in order: `samples` sampled completions, and a greedy one.

    `advance` is told how many completions have just been graded. `keep` gets each group, and whether it is greedy.
    """

    def groups(size: int, greedy: bool) -> Iterator[Group]:
        for batch in runner.run(problems, size, context, greedy):
            advance(len(batch) * size)
            for group in batch:
                if keep:
                    keep(group, greedy)
                yield group

    sampled, counts = {}, {}
    for group in groups(samples, greedy=False):
        sampled[group[0].group] = scores_of(group)
        counts[group[0].group] = count_episodes(rollout.episode for rollout in group)
    attempts = {}
    for (rollout,) in groups(1, greedy=True):
        index = rollout.group
        attempts[index] = Attempts(rollout.episode.problem.task, sampled[index], rollout.score, counts[index])
    return [attempts[index] for index in range(len(problems))]
