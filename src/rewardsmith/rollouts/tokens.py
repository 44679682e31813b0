"""Lay an episode out as one sequence of tokens to train on: exactly those that were sampled, in their context."""

from dataclasses import dataclass, field

from rewardsmith.episodes import Episode


@dataclass
class TokenRow:
    """The lists after the first have an item for each token that follows the prompt."""

    prompt_ids: list[int] = field(default_factory=list)
    completion_ids: list[int] = field(default_factory=list)
    env_mask: list[int] = field(default_factory=list)
    """1 for a token that the model wrote. Only those carry loss."""
    logprobs: list[float] = field(default_factory=list)
    sampling_mask: list[list[int]] = field(default_factory=list)

    def add_unsampled(self, ids: list[int]) -> None:
        """Each such token is its own set of candidates, which keeps its log-probability finite."""
        self.completion_ids += ids
        self.env_mask += [0] * len(ids)
        self.logprobs += [0.0] * len(ids)
        self.sampling_mask += [[token] for token in ids]


def token_row(episode: Episode) -> TokenRow:
    """The row ends with the model's last turn. It is empty for an episode that failed before its first."""
    row = TokenRow()
    for turn in episode.turns:
        if not turn.trace:
            continue
        row.prompt_ids = row.prompt_ids or list(turn.trace.prompt_ids)
        row.add_unsampled(list(turn.trace.prompt_ids[len(row.prompt_ids) + len(row.completion_ids) :]))
        ids = list(turn.token_ids or ())
        row.completion_ids += ids
        row.env_mask += [1] * len(ids)
        row.logprobs += turn.trace.logprobs or ()
        row.sampling_mask += map(list, turn.trace.candidates or ())
    return row
