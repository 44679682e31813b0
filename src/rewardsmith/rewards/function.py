"""The signal as one TRL reward function.

One, because TRL counts a None among several rewards as 0: a failed grader would look like a wrong answer.
"""

import logging
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from rewardsmith.answers.completion import Layout, Messages, message_text, opens_reasoning, read_completion
from rewardsmith.errors import InputError
from rewardsmith.rewards.base import Context, Sample
from rewardsmith.rewards.decoding import Decoder, load_tokenizer
from rewardsmith.rewards.metrics import Scaling, UngradedTally, batch_metrics
from rewardsmith.rewards.signal import Result, Signal

log = logging.getLogger(__name__)

TRL_MAX_COMPLETION_LENGTH = 512


@dataclass
class Reader:
    """Turns what a trainer or a file hands over into samples."""

    layout: Layout
    max_completion_length: int | None = None
    decoder: Decoder | None = None

    def sample(
        self,
        output: str | Messages,
        prompt: str | Messages | None,
        token_ids: Sequence[int] | None,
        row: Mapping[str, Any],
        group: Hashable,
        finished: bool | None = None,
    ) -> Sample:
        """Token ids are decoded, unless the caller knows that the completion `finished`, or did not."""
        text = output
        if self.decoder and token_ids is not None and finished is None:
            text, finished = self.decoder.text(token_ids), self.decoder.finished(token_ids)
            output = text if isinstance(output, str) else [{"role": "assistant", "content": text}]
        elif finished is None:
            limit = self.max_completion_length
            finished = token_ids is None or limit is None or len(token_ids) < limit
        opened = self.decoder.starts_in_reasoning(prompt) if self.decoder else opens_reasoning(prompt)
        completion = read_completion(text, starts_in_reasoning=opened, finished=finished, layout=self.layout)
        return Sample(completion, row, output, prompt, token_ids, group)

    def context(self, **details: Any) -> Context:
        return Context(self.max_completion_length or TRL_MAX_COMPLETION_LENGTH, **details)


@dataclass
class RewardFunction:
    """What `load_signal` returns. It can be pickled."""

    signal: Signal
    reader: Reader
    model: str | None = None
    """Where to find the tokenizer, if the reader has none when token ids first arrive."""
    tokenizer_options: Mapping[str, Any] = field(default_factory=dict)
    template_options: Mapping[str, Any] = field(default_factory=dict)
    renames: Mapping[str, str] = field(default_factory=dict)
    scaling: Scaling = "the total"
    tally: UngradedTally = field(default_factory=UngradedTally)
    results: Sequence[Result] = ()
    """Of the latest call."""

    __name__ = "signal"

    def __call__(
        self,
        completions: Sequence[str | Messages],
        prompts: Sequence[str | Messages] | None = None,
        completion_ids: Sequence[Sequence[int]] | None = None,
        trainer_state: Any = None,
        log_metric: Callable[[str, float], None] | None = None,
        log_extra: Callable[[str, list[Any]], None] | None = None,
        **columns: Any,
    ) -> list[float | None]:
        if not completions:
            return []
        columns = {name: cells for name, cells in columns.items() if isinstance(cells, list | tuple)}
        columns |= {new: columns[old] for new, old in self.renames.items() if old in columns}
        blank = [None] * len(completions)
        self.signal.check_table(columns, lambda name: columns.get(name, blank), columns.get("task", blank), "the batch")
        reader = self._reader_for(completions, completion_ids)
        samples = []
        for index, output in enumerate(completions):
            prompt = prompts[index] if prompts else None
            row = {name: cells[index] for name, cells in columns.items()}
            samples.append(
                reader.sample(output, prompt, completion_ids[index] if completion_ids else None, row, repr(prompt))
            )
        step = getattr(trainer_state, "global_step", 0)
        results = self.signal.score(
            samples, reader.context(step=step, trainer_state=trainer_state, log_metric=log_metric)
        )
        self.results = results
        self.tally.add(results)
        if log_metric:
            groups = [sample.group for sample in samples]
            for name, value in batch_metrics(self.signal, results, groups, step, self.scaling).items():
                log_metric(name, value)
        if log_extra:
            log_columns(log_extra, [sample.extras for sample in samples], results)
        return [result.reward for result in results]

    def per_reward(self) -> tuple[list["Part"], list[float]]:
        """`reward_funcs` and `reward_weights` for TRL's `multi_objective_aggregation="normalize_then_sum"`."""
        for term in self.signal.terms.values():
            if not isinstance(term.placement.weight, float):
                raise InputError(f"{self.signal.where}{term.name}.weight: TRL's reward_weights cannot follow a ramp.")
        return parts_of(self), [term.weight_at(0) for term in self.signal.terms.values()]

    def _reader_for(self, completions: Sequence[str | Messages], ids: Sequence[Sequence[int]] | None) -> Reader:
        """Decode the ids only if they spell the completions: the trainer may hold another model than the recipe."""
        if ids and self.model and not self.reader.decoder:
            self.reader.decoder = Decoder(load_tokenizer(self.model, **self.tokenizer_options), self.template_options)
        decoder = self.reader.decoder
        if not ids or not decoder:
            return self.reader
        for output, token_ids in zip(completions, ids, strict=True):
            given = output if isinstance(output, str) else message_text(output[-1])
            if given.strip() not in decoder.tokenizer.decode(token_ids, skip_special_tokens=True) + decoder.text(
                token_ids
            ):
                log.warning("The completion ids do not match the signal's tokenizer, so it reads the text as given.")
                return Reader(self.reader.layout, self.reader.max_completion_length)
        return self.reader


@dataclass(frozen=True)
class Part:
    """One reward's unweighted scores, as a TRL reward function. The first part grades for all, since TRL calls in turn.

    An ungraded completion is None in every part, which is what keeps it out of TRL's baseline.
    """

    whole: Any
    """A function for the whole signal, which keeps its `results`."""
    name: str
    is_first: bool

    @property
    def __name__(self) -> str:
        return f"signal/{self.name}"

    def __call__(self, **batch: Any) -> list[float | None]:
        if self.is_first:
            self.whole(**batch)
        return [None if result.reward is None else result.parts[self.name] for result in self.whole.results]


def parts_of(whole: Any) -> list[Part]:
    return [Part(whole, name, place == 0) for place, name in enumerate(whole.signal.terms)]


def log_columns(
    log_extra: Callable[[str, list[Any]], None], extras: Sequence[Mapping[str, Any]], results: Sequence[Result]
) -> None:
    """Add the parts, and the cells of users' functions, to TRL's table. It needs a value for every row."""
    rows = [
        {**cells, **{f"rewards/{name}": part for name, part in result.parts.items()}}
        for cells, result in zip(extras, results, strict=True)
    ]
    for column in dict.fromkeys(name for row in rows for name in row):
        log_extra(column, [row.get(column) for row in rows])
