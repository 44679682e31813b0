"""The `reward_model` reward, which scores a response with a sequence classifier."""

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING

from rewardsmith.episodes import Episode
from rewardsmith.judges.questions import as_plain_text
from rewardsmith.options import Location
from rewardsmith.rewards.base import Grade, Reward, Traits
from rewardsmith.rewards.context import Context

if TYPE_CHECKING:
    from rewardsmith.generation.local.readers import Classifier, Encoded


class RewardModel(Reward):
    """A sequence classifier's score for the prompt and the response."""

    type = "reward_model"

    model: Location
    """A sequence classifier: a Hub id or a folder."""
    label: str | None = None
    """The label whose probability is the score. For a model with a single output, the score is its logit."""
    device: str | None = None
    """Where the model runs. Default: the rank's GPU, or else the CPU."""

    @property
    def traits(self) -> Traits:
        return Traits(is_costly=True, judging="scores", verdicts=("scored", "empty", "too long", "unreadable"))

    def prepare(self) -> None:
        self._classifier()

    def grade(self, episodes: Sequence[Episode], context: Context) -> list[Grade]:
        keys = [(repr(episode.problem.prompt), episode.completion.plain_response) for episode in episodes]
        distinct = {key: episode for key, episode in zip(keys, episodes, strict=True) if key[1]}
        texts = [self._encode(episode, episode.completion.plain_response) for episode in distinct.values()]
        scores = self._classifier().read(texts)
        grades = dict(zip(distinct, map(self._grade_of, distinct.values(), scores), strict=True))
        empty = Grade(0.0, "the response is empty", "empty", "no verdict")
        return [grades.get(key, empty) for key in keys]

    def _encode(self, episode: Episode, response: str) -> "Encoded":
        prompt = episode.problem.prompt
        messages = [{"role": "user", "content": prompt}] if isinstance(prompt, str) else prompt
        return self._classifier().encode(messages, as_plain_text(response))

    def _grade_of(self, episode: Episode, score: float | None) -> Grade:
        limit = self._classifier().context_length
        if score is None:
            if len(self._encode(episode, ".")["input_ids"]) > limit:
                return Grade(None, f"the prompt alone is too long for the reward model, which reads {limit:,} tokens")
            # If it were cut to fit, a completion could write anything after the cut.
            why = f"too long for the reward model, which reads {limit:,} tokens"
            return Grade(0.0, why, "too long", "no verdict")
        if not math.isfinite(score):
            return Grade(0.0, f"the reward model gives {score}", "unreadable", "no verdict")
        return Grade(round(score, 4), f"the reward model gives {score:.3f}", "scored")

    def _classifier(self) -> "Classifier":
        from rewardsmith.generation.local.readers import load_classifier

        return load_classifier(self.model, self.device, self.label)
