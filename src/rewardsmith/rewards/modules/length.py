from collections import defaultdict
from collections.abc import Hashable, Sequence

from rewardsmith.rewards.base import Context, Grade, Sample
from rewardsmith.rewards.golds import MathReward


class Length(MathReward):
    """From 0.5 for a group's shortest completion to -0.5 for its longest, in tokens; at most 0 when wrong."""

    type = "length"
    full_marks = 0.5
    counts_tokens = True
    compares_within_group = True
    needs_whole_groups = True

    @property
    def is_penalty(self) -> bool:
        return True

    def grade(self, samples: Sequence[Sample], context: Context) -> list[Grade]:
        groups = [(sample.group, repr(self.gold(sample.row))) for sample in samples]
        lengths: dict[Hashable, list[int]] = defaultdict(list)
        for group, sample in zip(groups, samples, strict=True):
            lengths[group].append(sample.tokens)
        ranges = {group: (min(tokens), max(tokens)) for group, tokens in lengths.items()}

        grades = []
        for group, sample, verdict in zip(groups, samples, self.verdicts(samples), strict=True):
            shortest, longest = ranges[group]
            brevity = 0.5 - (sample.tokens - shortest) / (longest - shortest) if longest > shortest else 0.0
            score = None if verdict.correct is None else brevity if verdict.correct else min(brevity, 0.0)
            grades.append(Grade(score, f"{verdict.why}; {sample.tokens} tokens in a group of {shortest} to {longest}"))
        return grades
