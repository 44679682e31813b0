"""Find the cheap ways to earn a recipe's reward. This needs no model, and imports no torch."""

import logging
import random
import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass

from rewardsmith.answers.completion import opens_reasoning
from rewardsmith.audit.fixes import Repair, find_repairs
from rewardsmith.audit.grading import run_trial
from rewardsmith.audit.verdict import Verdict, reach_verdict
from rewardsmith.data.problems import OpenSource, ProblemRef
from rewardsmith.errors import InputError
from rewardsmith.generation.tokenizer import load_fast_tokenizer, model_file
from rewardsmith.preparation.data import no_training_data, open_sources
from rewardsmith.preparation.verifiers import ready_to_grade
from rewardsmith.probes.prober import Prober
from rewardsmith.recipe.load import Recipe

log = logging.getLogger(__name__)

_ROWS_FOR_GOLDS = 1000
_MOST_TASKS = 12
_LIKE_A_TOKEN = re.compile(r"[^\W\d]{1,6}|\S|\n")


@dataclass(frozen=True)
class Audit:
    verdicts: list[Verdict]
    repairs: list[Repair]

    @property
    def passed(self) -> bool:
        return not any(verdict.faults for verdict in self.verdicts)


def audit_recipe(recipe: Recipe, rows: int) -> Audit:
    """`rows` is how many to try of each task."""
    opened = open_sources(recipe)
    if not any(each.train for each in opened):
        raise InputError(no_training_data(recipe))
    recipe = ready_to_grade(recipe, opened)
    needs_model = recipe.signal.token_counters or recipe.signal.reads_anything
    prober = Prober(recipe, _encoder(recipe)) if needs_model else Prober(recipe)
    as_chat = not needs_model or _takes_chat(recipe)
    verdicts = [
        reach_verdict(recipe, title, run_trial(prober, problems, rows))
        for each in opened
        if each.train
        for title, problems in _tasks(recipe, each, as_chat, max(rows, _ROWS_FOR_GOLDS))
    ]
    tasks = [verdict.attempts for verdict in verdicts if verdict.trial.has_gold]
    is_gameable = any(verdict.winners for verdict in verdicts)
    return Audit(verdicts, find_repairs(recipe.signal, tasks, recipe.scaling) if is_gameable else [])


def _tasks(recipe: Recipe, source: OpenSource, as_chat: bool, most: int) -> Iterator[tuple[str, list[ProblemRef]]]:
    """Each task's title, and a sample of its problems. Where tasks are very many, those with the same rewards merge."""
    tasks, entries = source.tasks(source.train), recipe.signal.entries.values()
    names = {task: f", task {task}" if task else "" for task in set(tasks)}
    if len(names) > _MOST_TASKS:
        names = {task: f", tasks with {', '.join(t.name for t in entries if t.applies_to(task))}" for task in names}
    rows: dict[str, list[int]] = {}
    for index, task in enumerate(tasks):
        rows.setdefault(names[task], []).append(index)
    first = source.train.row(0)["prompt"]
    as_chat = not isinstance(first, str) or (as_chat and not opens_reasoning(first))
    for name, indices in rows.items():
        drawn = random.Random(recipe.settings.dataset_seed).sample(indices, min(most, len(indices)))
        yield f"{source.train.name}{name} ({len(indices):,} rows)", source.problems(source.train, as_chat, drawn)


def _encoder(recipe: Recipe) -> Callable[[str], Sequence[int]]:
    cause = "No model is named."
    if model := recipe.model.model_name_or_path:
        try:
            tokenizer = load_fast_tokenizer(model, recipe.model.model_revision)
            return lambda text: list(tokenizer.encode(text, add_special_tokens=False).ids)
        except InputError as error:
            cause = str(error)
    if recipe.signal.token_counters:
        log.warning("%s Lengths in tokens are estimated.", cause)
    return lambda text: [ord(piece[0]) for piece in _LIKE_A_TOKEN.findall(text)]


def _takes_chat(recipe: Recipe) -> bool:
    """Whether users' functions will be given messages. A model that cannot be had is taken for a chat model."""
    settings, model = recipe.settings, recipe.model.model_name_or_path
    if settings.prompt_format != "auto" or settings.chat_template or not model:
        return settings.prompt_format != "text"
    found = {}
    for name in ("tokenizer_config.json", "chat_template.jinja"):
        with suppress(Exception):  # The Hub's errors have no common base.
            found[name] = model_file(model, name, recipe.model.model_revision).read_bytes()
    config = found.get("tokenizer_config.json")
    return config is None or len(found) == 2 or bool(re.search(rb'"chat_template":\s*["\[]', config))
