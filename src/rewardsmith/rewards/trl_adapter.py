"""The signal as a reward function for a user's own GRPOTrainer. `load_signal` returns it.

It is one function, because TRL counts a None among several rewards as 0: a failed grader would look like a wrong
answer.
"""

import logging
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from rewardsmith.answers.choices import with_choice_gold
from rewardsmith.answers.completion import Messages, message_text
from rewardsmith.dotted import VERLS_GOLD, cell_at, split_path
from rewardsmith.episodes import Episode, Prompt
from rewardsmith.errors import InputError
from rewardsmith.generation.tokenizer import ChatTokenizer
from rewardsmith.rewards.context import Context
from rewardsmith.rewards.metrics import Scaling, UngradedTally, batch_metrics
from rewardsmith.rewards.parser import EpisodeParser
from rewardsmith.rewards.signal import Score, Signal

log = logging.getLogger(__name__)

LogExtra = Callable[[str, list[Any]], None]


@dataclass
class RewardFunction:
    """A TRL reward function that returns the signal's total for each completion. It can be pickled."""

    signal: Signal
    parser: EpisodeParser
    context: Context
    """For a call that brings no trainer state."""
    load_tokenizer: Callable[[], ChatTokenizer] | None
    """Used if the parser has no tokenizer when token ids first arrive."""
    renames: Mapping[str, str]
    scaling: Scaling
    tally: UngradedTally = field(default_factory=UngradedTally)
    results: Sequence[Score] = ()
    """The scores of the latest call."""

    __name__ = "signal"

    def __call__(
        self,
        completions: Sequence[str | Messages],
        prompts: Sequence[Prompt] | None = None,
        completion_ids: Sequence[Sequence[int]] | None = None,
        trainer_state: Any = None,
        log_metric: Callable[[str, float], None] | None = None,
        log_extra: LogExtra | None = None,
        **columns: Any,
    ) -> list[float | None]:
        if not completions:
            return []
        episodes = self._episodes(completions, prompts, completion_ids, columns)
        context = replace(
            self.context,
            state=trainer_state or self.context.state,
            log_metric=log_metric or self.context.log_metric,
        )
        scores = self.signal.score(episodes, context)
        self.results = scores
        self.tally.add(scores)
        if log_metric:
            groups = [episode.group for episode in episodes]
            for name, value in batch_metrics(self.signal, scores, groups, context.step, self.scaling).items():
                log_metric(name, value)
        if log_extra:
            log_columns(log_extra, scores)
        return [score.reward for score in scores]

    def per_reward(self) -> tuple[list["Part"], list[float]]:
        """Return `reward_funcs` and `reward_weights` for TRL's `multi_objective_aggregation="normalize_then_sum"`."""
        entries = list(self.signal.entries.values())
        for entry in entries:
            if not isinstance(entry.options.weight, float):
                raise InputError(
                    f"{self.signal.where}{entry.name}.weight: TRL's reward_weights are constant, so per_reward() "
                    "cannot use a weight schedule. Set the weight to a number."
                )
        parts = [Part(self, entry.name, is_first=entry is entries[0]) for entry in entries]
        return parts, [entry.weight_at(0) for entry in entries]

    def _episodes(
        self,
        completions: Sequence[str | Messages],
        prompts: Sequence[Prompt] | None,
        completion_ids: Sequence[Sequence[int]] | None,
        keywords: Mapping[str, Any],
    ) -> list[Episode]:
        columns = {name: cells for name, cells in keywords.items() if isinstance(cells, list | tuple)}
        renames = dict(self.renames)
        has_no_gold = {*columns, *renames}.isdisjoint(["answer", "solution"])
        if "answer" in self.signal.columns() and has_no_gold:
            renames["answer"] = VERLS_GOLD
        for path in {*renames.values(), *self.signal.columns()} - columns.keys():
            root, steps = split_path(path, columns)
            if root in columns:
                columns[path] = [cell_at(cell, steps) for cell in columns[root]]
        columns = with_choice_gold(columns | {new: columns[old] for new, old in renames.items() if old in columns})
        blank = [None] * len(completions)
        self.signal.check_table(columns, lambda name: columns.get(name, blank), columns.get("task", blank), "the batch")

        parser = self._parser_for(completions, completion_ids)
        episodes = []
        for index, output in enumerate(completions):
            row = {name: cells[index] for name, cells in columns.items()}
            episodes.append(parser.parse(row, (prompts or blank)[index], output, (completion_ids or blank)[index]))
        return episodes

    def _parser_for(self, completions: Sequence[str | Messages], ids: Sequence[Sequence[int]] | None) -> EpisodeParser:
        """Use the tokenizer only if the ids spell the completions: the trainer may hold another model."""
        if ids and self.load_tokenizer and not self.parser.tokenizer:
            self.parser = replace(self.parser, tokenizer=self.load_tokenizer())
        tokenizer = self.parser.tokenizer
        if not ids or not tokenizer:
            return self.parser
        if all(_spells(tokenizer, token_ids, output) for output, token_ids in zip(completions, ids, strict=True)):
            return self.parser
        log.warning("The completion ids do not match the signal's tokenizer, so it reads the text as given.")
        return replace(self.parser, tokenizer=None)


def _spells(tokenizer: ChatTokenizer, token_ids: Sequence[int], output: str | Messages) -> bool:
    # A chat template may rewrite what a tool said, but the first message is the model's own.
    given = output if isinstance(output, str) else message_text(output[0])
    as_trl_decodes = tokenizer.tokenizer.decode(token_ids, skip_special_tokens=True)
    return given.strip() in as_trl_decodes + tokenizer.text(token_ids)


@dataclass(frozen=True)
class Part:
    """One reward's unweighted scores, as a TRL reward function. TRL calls the parts in turn, so the first grades."""

    whole: RewardFunction
    name: str
    is_first: bool

    @property
    def __name__(self) -> str:
        return f"signal/{self.name}"

    def __call__(self, **batch: Any) -> list[float | None]:
        if self.is_first:
            self.whole(**batch)
        return part_for_trl(self.whole.results, self.name)


def part_for_trl(scores: Sequence[Score], name: str) -> list[float | None]:
    """An ungraded completion is None in every part, which is what keeps it out of TRL's baseline."""
    return [None if score.reward is None else score.parts[name] for score in scores]


def log_columns(log_extra: LogExtra, scores: Sequence[Score]) -> None:
    """Add the parts, and the cells of users' functions, to TRL's table. It needs a value for every row."""
    rows = []
    for score in scores:
        parts = {f"rewards/{name}": part for name, part in score.parts.items()}
        rows.append({**score.extras, **parts})
    for column in dict.fromkeys(name for row in rows for name in row):
        log_extra(column, [row.get(column) for row in rows])
