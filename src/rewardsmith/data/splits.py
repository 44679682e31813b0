"""Split a recipe's sources into training, held-out and validation problems, and mix the training ones."""

import hashlib
import math
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import chain, compress, cycle, islice
from typing import NamedTuple

from rewardsmith.answers.completion import opens_reasoning
from rewardsmith.data.fingerprints import digest
from rewardsmith.data.problems import DataSpec, OpenSource, ProblemRef
from rewardsmith.data.prompts import read_prompt
from rewardsmith.episodes import Prompt
from rewardsmith.errors import InputError
from rewardsmith.generation.tokenizer import ChatTokenizer
from rewardsmith.recipe.schema import Settings


@dataclass(frozen=True)
class TrainingSource:
    """The training problems of one source."""

    origin: OpenSource
    train: list[ProblemRef]
    too_long: int
    """The number of prompts that were dropped for exceeding `max_prompt_length`, in any split."""


@dataclass(frozen=True)
class Splits:
    """The problems of all of a recipe's sources, divided by what they are used for."""

    origins: Sequence[OpenSource]
    parts: list[TrainingSource]
    """One for each source that is trained on."""
    held_out: list[ProblemRef]
    validation: list[ProblemRef]
    """For evaluating during training and choosing a checkpoint, which the held-out prompts must have no part in."""
    seed: int
    digest: str = ""
    """Changes when a prompt, or a cell that a reward reads, changes. Leaving rows out does not change it."""

    @cached_property
    def train(self) -> list[ProblemRef]:
        """The problems of one epoch. In a mixture with shares, a problem may appear several times."""
        if not any(part.origin.source.share for part in self.parts):
            return [problem for part in self.parts for problem in part.train]
        problems: list[ProblemRef] = []
        for part, count in zip(self.parts, self.counts, strict=True):
            repeated = cycle(shuffled(part.train, self.seed))
            problems.extend(islice(repeated, count))
        return problems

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

    def without(self, ids: Collection[str]) -> "Splits":
        """Return these splits with the problems of these ids left out."""

        def kept(problems: list[ProblemRef]) -> list[ProblemRef]:
            return [problem for problem in problems if problem.id not in ids]

        parts = [replace(part, train=kept(part.train)) for part in self.parts]
        return replace(self, parts=parts, held_out=kept(self.held_out), validation=kept(self.validation))


class _SourceSplits(NamedTuple):
    train: list[ProblemRef]
    held_out: list[ProblemRef]
    validation: list[ProblemRef]

    @property
    def size(self) -> int:
        return len(self.train) + len(self.held_out) + len(self.validation)


def build_splits(spec: DataSpec, opened: Sequence[OpenSource], tokenizer: ChatTokenizer | None) -> Splits:
    """Split each source, and drop the prompts that are too long.

    With no tokenizer, for a model that cannot be had, prompts are taken to be chat, and of any length.
    """
    settings = spec.settings
    seed = settings.dataset_seed
    as_chat = _as_chat(spec, opened, tokenizer)
    parts: list[TrainingSource] = []
    held_out: list[ProblemRef] = []
    validation: list[ProblemRef] = []
    for origin in opened:
        whole = _split_source(origin, spec, as_chat)
        kept = _drop_long_prompts(whole, settings.max_prompt_length, tokenizer)
        needed = kept.held_out if origin.source.held_out else kept.train
        if not needed:
            raise InputError(f"{origin.tables[0].name}: every prompt is longer than max_prompt_length. Raise it.")
        if kept.train:
            parts.append(TrainingSource(origin, kept.train, too_long=whole.size - kept.size))
        held_out += shuffled(kept.held_out, seed)[: settings.eval_max_prompts]
        validation += shuffled(kept.validation, seed)[: settings.eval_max_prompts]

    held_out_prompts = {problem.fingerprint for problem in held_out}
    validation = [problem for problem in validation if problem.fingerprint not in held_out_prompts]
    splits = Splits(opened, parts, shuffled(held_out, seed), shuffled(validation, seed), seed)
    return replace(splits, digest=digest_of_data(splits, spec.columns))


def shuffled(problems: Iterable[ProblemRef], seed: int) -> list[ProblemRef]:
    """Return the problems in a seeded order, which depends on neither the rows' order nor the system prompt."""
    prefix = str(seed).encode()
    return sorted(problems, key=lambda problem: hashlib.sha256(prefix + problem.fingerprint).digest())


def _as_chat(spec: DataSpec, opened: Sequence[OpenSource], tokenizer: ChatTokenizer | None) -> bool:
    """Decide whether text prompts become chat messages. It holds for all sources, since TRL needs a single form."""
    prompt_format = spec.settings.prompt_format
    if tokenizer is None:
        return prompt_format != "text"
    first_tables = [origin.tables[0] for origin in opened]
    first_prompts = [read_prompt(table.row(0)["prompt"], table.place(0)) for table in first_tables]
    has_template = bool(tokenizer.tokenizer.chat_template)
    if prompt_format == "chat" and not has_template:
        raise InputError(f"{spec.path}: prompt_format is chat, but the model has no chat template. Set chat_template.")
    if prompt_format != "auto":
        return prompt_format == "chat"
    return has_template and not all(_is_rendered(prompt, tokenizer) for prompt in first_prompts)


def _is_rendered(prompt: Prompt, tokenizer: ChatTokenizer) -> bool:
    """Return whether a prompt is text that has already been through a chat template."""
    if not isinstance(prompt, str):
        return False
    return opens_reasoning(prompt) or prompt.startswith(tuple(tokenizer.tokenizer.all_special_tokens))


def _split_source(origin: OpenSource, spec: DataSpec, as_chat: bool) -> _SourceSplits:
    """Read a source's problems. A split that it has no table for is taken from its training problems."""
    settings = spec.settings
    train = origin.problems(origin.train, as_chat)
    if origin.source.fraction < 1:
        count = _share_of(len(train), origin.source.fraction)
        train = shuffled(train, settings.dataset_seed)[: max(int(count), 1)]

    if origin.test:
        held_out = origin.problems(origin.test, as_chat)
    else:
        train, held_out = _split_off(train, origin.train.name, settings, "dataset_test_size")

    if not spec.validates:
        validation = []
    elif origin.validation:
        validation = origin.problems(origin.validation, as_chat)
    else:
        train, validation = _split_off(train, origin.train.name, settings, "dataset_validation_size")
    return _SourceSplits(train, held_out, validation)


def _split_off(
    train: list[ProblemRef], table_name: str, settings: Settings, size_key: str
) -> tuple[list[ProblemRef], list[ProblemRef]]:
    """Return the problems that stay in training, and those that the setting `size_key` takes out of it.

    Whole prompts are taken, so that a repeated prompt is never on both sides.
    """
    if not train:
        return [], []
    candidates = shuffled(train, settings.dataset_seed)
    prompts = list(dict.fromkeys(problem.fingerprint for problem in candidates))
    size = getattr(settings, size_key)
    if size >= 1:
        count = int(size)
    else:
        count = min(math.ceil(_share_of(len(prompts), size)), settings.eval_max_prompts, len(prompts) - 1)
    chosen = set(prompts[:count])

    taken = [problem for problem in candidates if problem.fingerprint in chosen]
    remaining = [problem for problem in train if problem.fingerprint not in chosen]
    if not remaining:
        raise InputError(f"{table_name}: {size_key} holds out all {len(train)} rows. Lower it, or add rows.")
    return remaining, taken


def _share_of(count: int, share: float) -> float:
    """Multiply without the floating-point error that would put 7% of 100 just above 7."""
    return round(share * count, 6)


def _drop_long_prompts(splits: _SourceSplits, limit: int | None, tokenizer: ChatTokenizer | None) -> _SourceSplits:
    if tokenizer is None:
        return splits
    tokenizer.render(next(chain(*splits)).prompt)  # A template that cannot take these prompts fails here.
    if limit is None:
        return splits
    kept = []
    for problems in splits:
        fits = tokenizer.fit([problem.prompt for problem in problems], limit)
        kept.append(list(compress(problems, fits)))
    return _SourceSplits(*kept)


def digest_of_data(splits: Splits, read: set[str]) -> str:
    """Hash every problem's id, prompt and task, and then the columns that the rewards read."""
    problems = splits.train + splits.held_out + splits.validation
    identities = ([problem.id, problem.bare_prompt, problem.task] for problem in problems)
    tables = [table for origin in splits.origins for table in origin.tables]
    columns = (table.cells(name) for table in tables for name in sorted(read & set(table.columns)))
    return digest(chain(identities, *columns))
