"""From a recipe's sources to its training and held-out problems."""

import hashlib
import math
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import chain, compress, cycle, islice

from rewardsmith.answers.completion import opens_reasoning
from rewardsmith.data.fingerprints import digest
from rewardsmith.data.problems import DataSpec, OpenSource, ProblemRef
from rewardsmith.data.prompts import read_prompt
from rewardsmith.data.tables import Table
from rewardsmith.errors import InputError
from rewardsmith.generation.tokenizer import ChatTokenizer


@dataclass(frozen=True)
class Part:
    """What one source gives to training."""

    origin: OpenSource
    train: list[ProblemRef]
    too_long: int
    """Prompts over `max_prompt_length`, in any split."""


@dataclass(frozen=True)
class Splits:
    origins: Sequence[OpenSource]
    parts: list[Part]
    """One for each source that is trained on."""
    held_out: list[ProblemRef]
    validation: list[ProblemRef]
    """For evaluating during training and choosing a checkpoint, which the held-out figure must have no part in."""
    seed: int
    digest: str = ""
    """Changes when a prompt, or a cell that a reward reads, changes. Leaving rows out does not change it."""

    @cached_property
    def train(self) -> list[ProblemRef]:
        """In a mixture with shares, a problem may appear several times."""
        if not any(part.origin.source.share for part in self.parts):
            return [problem for part in self.parts for problem in part.train]
        repeated = (cycle(shuffled(part.train, self.seed)) for part in self.parts)
        return [problem for each, count in zip(repeated, self.counts, strict=True) for problem in islice(each, count)]

    @cached_property
    def counts(self) -> list[int]:
        """Each part's prompts in an epoch. Those that fall short of their share repeat, so that no row is unused."""
        sizes = [(len(part.train), part.origin.source.share or len(part.train)) for part in self.parts]
        scale = max((size / share for size, share in sizes if size), default=0)
        return [round(share * scale) for _, share in sizes]

    @property
    def dropped(self) -> int:
        return sum(part.too_long for part in self.parts)

    def without(self, ids: Collection[str]) -> "Splits":
        def kept(problems: list[ProblemRef]) -> list[ProblemRef]:
            return [problem for problem in problems if problem.id not in ids]

        parts = [replace(part, train=kept(part.train)) for part in self.parts]
        return replace(self, parts=parts, held_out=kept(self.held_out), validation=kept(self.validation))


def build_splits(spec: DataSpec, opened: Sequence[OpenSource], tokenizer: ChatTokenizer | None) -> Splits:
    """With no tokenizer, for a model that cannot be had, prompts are taken to be chat, and of any length."""
    settings, seed = spec.settings, spec.settings.dataset_seed
    as_chat = _as_chat(spec, opened, tokenizer) if tokenizer else settings.prompt_format != "text"
    parts, held_out, validation = [], [], []
    for each in opened:
        whole = short = _divide(each, spec, as_chat)
        if tokenizer:
            tokenizer.render(next(chain(*whole)).prompt)  # A template that cannot take these prompts fails here.
            short = [_short_enough(problems, settings.max_prompt_length, tokenizer) for problems in whole]
        train, test, own_validation = short
        if not (test if each.source.held_out else train):
            raise InputError(f"{each.tables[0].name}: every prompt is longer than max_prompt_length. Raise it.")
        if train:
            parts.append(Part(each, train, sum(map(len, whole)) - sum(map(len, short))))
        held_out += shuffled(test, seed)[: settings.eval_max_prompts]
        validation += shuffled(own_validation, seed)[: settings.eval_max_prompts]
    finals = {problem.fingerprint for problem in held_out}
    validation = [problem for problem in shuffled(validation, seed) if problem.fingerprint not in finals]
    splits = Splits(opened, parts, shuffled(held_out, seed), validation, seed)
    return replace(splits, digest=_digest(spec, opened, splits.train + splits.held_out + splits.validation))


def _divide(origin: OpenSource, spec: DataSpec, as_chat: bool) -> list[list[ProblemRef]]:
    """Its training, held-out and validation problems."""
    settings, seed = spec.settings, spec.settings.dataset_seed
    train = origin.problems(origin.train, as_chat)
    if origin.source.fraction < 1:
        train = shuffled(train, seed)[: max(int(round(origin.source.fraction * len(train), 6)), 1)]

    def take(table: Table | None, key: str) -> list[ProblemRef]:
        if table or not train:
            return origin.problems(table, as_chat) if table else []
        carved = _carve(shuffled(train, seed), getattr(settings, key), settings.eval_max_prompts)
        if len(carved) == len(train):
            raise InputError(f"{origin.train.name}: {key} holds out all {len(train)} rows. Lower it, or add rows.")
        ids = {problem.id for problem in carved}
        train[:] = [problem for problem in train if problem.id not in ids]
        return carved

    test = take(origin.test, "dataset_test_size")
    return [train, test, take(origin.validation, "dataset_validation_size") if spec.validates else []]


def shuffled(problems: Iterable[ProblemRef], seed: int) -> list[ProblemRef]:
    return sorted(problems, key=lambda problem: _rank(problem, seed))


def _as_chat(spec: DataSpec, opened: Sequence[OpenSource], tokenizer: ChatTokenizer) -> bool:
    """TRL needs all prompts in one form."""
    firsts = [read_prompt(each.tables[0].row(0)["prompt"], each.tables[0].place(0)) for each in opened]
    model_tokenizer, choice = tokenizer.tokenizer, spec.settings.prompt_format
    if choice == "chat" and not model_tokenizer.chat_template:
        raise InputError(f"{spec.path}: prompt_format is chat, but the model has no chat template. Set chat_template.")
    already_rendered = all(
        isinstance(first, str)
        and (opens_reasoning(first) or first.startswith(tuple(model_tokenizer.all_special_tokens)))
        for first in firsts
    )
    return choice == "chat" or (choice == "auto" and bool(model_tokenizer.chat_template) and not already_rendered)


def _rank(problem: ProblemRef, seed: int) -> bytes:
    """A seeded place in line, which depends on neither the order of the rows nor the recipe's system prompt."""
    return hashlib.sha256(f"{seed}".encode() + problem.fingerprint).digest()


def _carve(in_line: Sequence[ProblemRef], size: float, most: int) -> list[ProblemRef]:
    """Hold out whole prompts, so that a repeated prompt is never on both sides."""
    prompts = list(dict.fromkeys(problem.fingerprint for problem in in_line))
    count = int(size) if size >= 1 else min(math.ceil(round(size * len(prompts), 6)), most, len(prompts) - 1)
    chosen = set(prompts[:count])
    return [problem for problem in in_line if problem.fingerprint in chosen]


def _short_enough(problems: list[ProblemRef], limit: int | None, tokenizer: ChatTokenizer) -> list[ProblemRef]:
    if limit is None:
        return problems
    return list(compress(problems, tokenizer.fit([problem.prompt for problem in problems], limit)))


def _digest(spec: DataSpec, opened: Sequence[OpenSource], problems: Sequence[ProblemRef]) -> str:
    tables = [table for each in opened for table in each.tables]
    columns = (table.cells(name) for table in tables for name in sorted(spec.columns & set(table.columns)))
    return digest(chain(([problem.id, problem.prompt, problem.task] for problem in problems), *columns))
