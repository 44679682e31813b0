"""Split a recipe's sources into training, held-out and validation problems, and mix the training ones."""

import math
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import chain
from typing import NamedTuple

import numpy as np

from rewardsmith.answers.completion import opens_reasoning
from rewardsmith.cache import remembered
from rewardsmith.data.fingerprints import digest
from rewardsmith.data.problems import DataSpec, Numbers, OpenSource, Problems, ProblemTable
from rewardsmith.data.prompts import UnusablePromptError, read_prompt
from rewardsmith.data.tables import Table
from rewardsmith.episodes import Prompt
from rewardsmith.errors import InputError
from rewardsmith.generation.tokenizer import ChatTokenizer
from rewardsmith.recipe.schema import Settings
from rewardsmith.wording import examples, pluralize


@dataclass(frozen=True)
class TrainingSource:
    """The training problems of one source."""

    origin: OpenSource
    train: Problems
    too_long: int
    """The number of prompts that were dropped for exceeding `max_prompt_length`, in any split."""


@dataclass(frozen=True)
class Splits:
    """The problems of all of a recipe's sources, divided by what they are used for."""

    origins: Sequence[OpenSource]
    parts: list[TrainingSource]
    """One for each source that is trained on."""
    held_out: Problems
    """Those that training evaluates: at most `eval_max_prompts` of each source."""
    validation: Problems
    """For evaluating during training and choosing a checkpoint, which the held-out prompts must have no part in."""
    fitting_held_out: Problems
    """Every held-out problem that is not too long, in random order."""
    all_held_out: Problems
    all_validation: Problems
    tables: Sequence[ProblemTable]
    digest: str = ""
    """Changes when a prompt, or a cell that a reward reads, changes. Leaving rows out does not change it."""

    @cached_property
    def train(self) -> Problems:
        """The problems of one epoch. In a mixture with shares, a problem may appear several times."""
        if not any(part.origin.source.share for part in self.parts):
            return self.distinct_train
        repeated = []
        for part, count in zip(self.parts, self.counts, strict=True):
            positions = np.arange(count if part.train else 0) % max(len(part.train), 1)
            repeated.append(part.train.shuffled()[positions])
        return Problems.joined(repeated)

    @property
    def distinct_train(self) -> Problems:
        return Problems.joined(part.train for part in self.parts)

    @cached_property
    def counts(self) -> list[int]:
        """Each part's prompts in an epoch. A part that falls short of its share repeats, so that no row is unused."""
        sizes = [len(part.train) for part in self.parts]
        shares = [part.origin.source.share or len(part.train) for part in self.parts]
        prompts_per_share = max((size / share for size, share in zip(sizes, shares, strict=True) if size), default=0)
        return [round(share * prompts_per_share) for share in shares]

    @property
    def dropped(self) -> int:
        """The number of prompts that were too long, in the sources that are trained on."""
        return sum(part.too_long for part in self.parts)

    @property
    def without_a_prompt(self) -> dict[str, str]:
        """The rows whose prompt cannot be used, each with the reason, by id."""
        return {f"{table.id_prefix}/{row}": why for table in self.tables for row, why in table.index.unusable.items()}

    def held_out_for_eval(self, settings: Settings) -> Problems:
        """`eval` takes every held-out problem, unless the recipe sets a limit."""
        return self.held_out if settings.eval_max_prompts else self.fitting_held_out

    def without(self, ids: Collection[str]) -> "Splits":
        """Return these splits with the problems of these ids left out."""
        parts = [replace(part, train=part.train.without(ids)) for part in self.parts]
        return replace(
            self,
            parts=parts,
            held_out=self.held_out.without(ids),
            validation=self.validation.without(ids),
            fitting_held_out=self.fitting_held_out.without(ids),
        )


class _SourceSplits(NamedTuple):
    train: Problems
    held_out: Problems
    validation: Problems

    @property
    def size(self) -> int:
        return len(self.train) + len(self.held_out) + len(self.validation)


def build_splits(spec: DataSpec, opened: Sequence[OpenSource], tokenizer: ChatTokenizer | None) -> Splits:
    """Split each source, and drop the prompts that are too long.

    With no tokenizer, when the model cannot be loaded, prompts are taken to be chat, and of any length.
    """
    settings = spec.settings
    as_chat = _as_chat(spec, opened, tokenizer)
    tables = {
        table: ProblemTable(origin, table, as_chat, settings.dataset_seed)
        for origin in opened
        for table in origin.tables
    }
    parts: list[TrainingSource] = []
    wholes = []
    fitting = []
    for origin in opened:
        whole = _split_source(origin, tables, spec)
        kept = _drop_long_prompts(whole, settings.max_prompt_length, tokenizer)
        needed = kept.held_out if origin.source.held_out else kept.train
        if not needed:
            raise InputError(f"{origin.tables[0].name}: every prompt is longer than max_prompt_length. Raise it.")
        if kept.train:
            parts.append(TrainingSource(origin, kept.train, too_long=whole.size - kept.size))
        wholes.append(whole)
        fitting.append(kept)

    most = settings.most_prompts_in_training
    held_out = Problems.joined(kept.held_out.shuffled()[:most] for kept in fitting)
    validation = Problems.joined(kept.validation.shuffled()[:most] for kept in fitting)
    validation = validation[~np.isin(validation.prompt_keys, held_out.prompt_keys)]
    splits = Splits(
        opened,
        parts,
        held_out.shuffled(),
        validation.shuffled(),
        fitting_held_out=Problems.joined(kept.held_out for kept in fitting).shuffled(),
        all_held_out=Problems.joined(whole.held_out for whole in wholes),
        all_validation=Problems.joined(whole.validation for whole in wholes),
        tables=list(tables.values()),
    )
    return replace(splits, digest=digest_of_data(splits, spec.columns))


def first_prompt(table: Table) -> Prompt:
    """Return the first prompt that can be used, or "" if there is none."""
    for cell in table.cells("prompt"):
        try:
            return read_prompt(cell)
        except UnusablePromptError:
            continue
    return ""


def _as_chat(spec: DataSpec, opened: Sequence[OpenSource], tokenizer: ChatTokenizer | None) -> bool:
    """Decide whether text prompts become chat messages. It holds for all sources, since TRL needs a single form."""
    prompt_format = spec.settings.prompt_format
    if tokenizer is None:
        return prompt_format != "text"
    has_template = bool(tokenizer.tokenizer.chat_template)
    if prompt_format == "chat" and not has_template:
        raise InputError(f"{spec.path}: prompt_format is chat, but the model has no chat template. Set chat_template.")
    if prompt_format != "auto":
        return prompt_format == "chat"
    return has_template and not all(_is_rendered(first_prompt(origin.tables[0]), tokenizer) for origin in opened)


def _is_rendered(prompt: Prompt, tokenizer: ChatTokenizer) -> bool:
    """Return whether a prompt is text that has already been through a chat template."""
    if not isinstance(prompt, str):
        return False
    return opens_reasoning(prompt) or prompt.startswith(tuple(tokenizer.tokenizer.all_special_tokens))


def _split_source(origin: OpenSource, tables: Mapping[Table, ProblemTable], spec: DataSpec) -> _SourceSplits:
    """Read a source's problems. A split that it has no table for is taken from its training problems."""
    settings = spec.settings
    usable = {table: usable_problems(tables[table], settings) for table in origin.tables}
    train = usable.get(origin.train, Problems())
    if origin.source.fraction < 1:
        count = _share_of(len(train), origin.source.fraction)
        train = train.shuffled()[: max(int(count), 1)]

    if origin.test:
        held_out = usable[origin.test]
    else:
        train, held_out = _split_off(train, origin.train.name, settings, "dataset_test_size")

    if not spec.validates:
        validation = Problems()
    elif origin.validation:
        validation = usable[origin.validation]
    else:
        train, validation = _split_off(train, origin.train.name, settings, "dataset_validation_size")
    return _SourceSplits(train, held_out, validation)


def usable_problems(source: ProblemTable, settings: Settings) -> Problems:
    """Return a table's problems, unless more of its rows lack a usable prompt than `guards.left_out` allows."""
    faults = source.index.faults
    total = len(source.table)
    if len(faults) == total or len(faults) > settings.guards.left_out * total:
        raise InputError(
            f"{source.table.name}: {len(faults):,} of the {total:,} rows have no usable prompt. Check "
            f"dataset_prompt_column, or raise guards.left_out to continue without them.{faulty_prompts(source)}"
        )
    return source.usable()


def rows_without_a_prompt(splits: Splits) -> Iterator[str]:
    """Yield a warning for each table that has such rows."""
    for source in splits.tables:
        if source.index.unusable:
            count = f"{len(source.index.unusable):,} of {pluralize(len(source.table), 'row')}"
            yield f"{source.table.name}: left out, with no usable prompt: {count}.{faulty_prompts(source)}"


def faulty_prompts(source: ProblemTable) -> str:
    """Return a few of a table's rows without a usable prompt, to be appended to a message."""
    faults = source.index.unusable
    return examples((f"{source.table.place(row)}: {why}" for row, why in faults.items()), len(faults))


def _split_off(train: Problems, table_name: str, settings: Settings, size_key: str) -> tuple[Problems, Problems]:
    """Return the problems that stay in training, and those that the setting `size_key` takes out of it.

    Whole prompts are taken, so that a repeated prompt is never on both sides.
    """
    if not train:
        return train, train
    prompts = np.unique(train.prompt_keys)
    size = getattr(settings, size_key)
    if size >= 1:
        count = int(size)
    else:
        count = min(math.ceil(_share_of(len(prompts), size)), settings.most_prompts_in_training, len(prompts) - 1)
    is_taken = np.isin(train.prompt_keys, prompts[:count])
    if is_taken.all():
        raise InputError(f"{table_name}: {size_key} holds out all {len(train)} rows. Lower it, or add rows.")
    return train[~is_taken], train[is_taken].shuffled()


def _share_of(count: int, share: float) -> float:
    """Multiply without the floating-point error that would put 7% of 100 just above 7."""
    return round(share * count, 6)


def _drop_long_prompts(splits: _SourceSplits, limit: int | None, tokenizer: ChatTokenizer | None) -> _SourceSplits:
    if tokenizer is None:
        return splits
    tokenizer.render(next(chain(*splits)).prompt)  # A template that cannot take these prompts fails here.
    if limit is None:
        return splits

    def those_that_fit(problems: Problems) -> Problems:
        def measure() -> Numbers:
            fits = (fit for chunk in problems.chunks() for fit in tokenizer.fit(chunk.prompts(), limit))
            return np.fromiter(fits, bool)

        return problems[remembered(("fits", problems.identity, tokenizer.identity, limit), measure)]

    return _SourceSplits(*map(those_that_fit, splits))


def digest_of_data(splits: Splits, read: set[str]) -> str:
    """Hash every problem's id, prompt and task, and then the columns that the rewards read.

    Runs store the result, so what it covers must not change. That is why it leaves out a prompt's starter code.
    """
    problems = splits.train + splits.held_out + splits.validation
    tables = [table for origin in splits.origins for table in origin.tables]
    columns = [(table, name) for table in tables for name in sorted(read & set(table.columns))]

    def identities() -> Iterator[list[object]]:
        for chunk in problems.chunks():
            for problem, prompt in zip(chunk, chunk.prompts(with_starters=False), strict=True):
                yield [problem.id, prompt, problem.task]

    depends_on = "digest", problems.identity, [table.identity(name) for table, name in columns]
    return remembered(
        depends_on, lambda: digest(chain(identities(), *(table.stored_cells(name) for table, name in columns)))
    )
