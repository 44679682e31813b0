"""Find the cheap ways to earn a recipe's reward. This needs no model, and imports no torch.

For each task, `row_answers` chooses right and wrong answers to sampled rows, and `attacks` writes them up as honest
completions and cheats. `grading` grades those, `ranking` compares them, and `verdict` says what is wrong. If a cheat
wins, `fixes` searches for a change that stops it.
"""

import logging
import random
import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

from rewardsmith.answers.completion import opens_reasoning
from rewardsmith.audit.fixes import Fix, find_fixes
from rewardsmith.audit.grading import grade_task
from rewardsmith.audit.verdict import AuditResult, assess_task
from rewardsmith.data.problems import OpenSource, ProblemRef, ProblemTable
from rewardsmith.data.splits import first_prompt, usable_problems
from rewardsmith.errors import InputError
from rewardsmith.generation.tokenizer import load_fast_tokenizer, model_file
from rewardsmith.preparation.data import no_training_data, open_sources
from rewardsmith.preparation.episodes import load_setups
from rewardsmith.preparation.verifiers import ready_to_grade
from rewardsmith.probes.prober import Prober
from rewardsmith.recipe.load import Recipe

log = logging.getLogger(__name__)

_ROWS_FOR_GOLDS = 1000
_MOST_TASKS = 12
_LIKE_A_TOKEN = re.compile(r"[^\W\d]{1,6}|\S|\n")


@dataclass(frozen=True)
class Audit:
    """The result for each task of a recipe, and the fixes that would stop the winning cheats in all of them."""

    results: list[AuditResult]
    fixes: list[Fix]
    judge_calls: int = 0

    @property
    def passed(self) -> bool:
        return not any(result.faults for result in self.results)


def audit_recipe(recipe: Recipe, rows: int, judge_calls: int) -> Audit:
    """Audit each task of each source, on `rows` of its rows, and with at most `judge_calls` calls to judges."""
    load_setups(recipe)
    sources = open_sources(recipe)
    if not any(source.train for source in sources):
        raise InputError(no_training_data(recipe))
    recipe = ready_to_grade(recipe, sources)
    needs_tokenizer = recipe.signal.token_counters or recipe.signal.reads_anything
    prober = Prober(recipe, _encoder(recipe)) if needs_tokenizer else Prober(recipe)
    takes_chat = not needs_tokenizer or _takes_chat(recipe)

    results = []
    for source in sources:
        if not source.train:
            continue
        for title, problems in _sample_tasks(recipe, source, takes_chat, max(rows, _ROWS_FOR_GOLDS)):
            task = grade_task(prober, problems, rows, judge_calls)
            results.append(assess_task(recipe, title, task))

    calls = sum(entry.reward.calls_made for entry in recipe.signal.entries.values())
    if not any(result.winners for result in results):
        return Audit(results, [], calls)
    tasks = [result.rows for result in results if result.task.has_gold]
    return Audit(results, find_fixes(recipe.signal, tasks, recipe.scaling), calls)


def _sample_tasks(
    recipe: Recipe, source: OpenSource, takes_chat: bool, sample_size: int
) -> Iterator[tuple[str, list[ProblemRef]]]:
    """Yield the title of each task of a source, with a random sample of its problems."""
    labels = _task_labels(recipe, set(source.tasks(source.train)))
    prompt = first_prompt(source.train)
    as_chat = not isinstance(prompt, str) or (takes_chat and not opens_reasoning(prompt))
    seed = recipe.settings.dataset_seed
    usable = usable_problems(ProblemTable(source, source.train, as_chat, seed), recipe.settings)
    for label in dict.fromkeys(labels[task] for task in dict.fromkeys(source.tasks(source.train))):
        problems = usable.with_tasks(lambda task, label=label: labels[task] == label)  # type: ignore[misc]
        if problems:
            drawn = random.Random(seed).sample(range(len(problems)), min(sample_size, len(problems)))
            yield f"{source.train.name}{label} ({len(problems):,} rows)", [problems[position] for position in drawn]


def _task_labels(recipe: Recipe, tasks: set[str | None]) -> dict[str | None, str]:
    """Return what each task adds to a title. Where tasks are very many, those with the same rewards share a label."""
    labels = {}
    for task in tasks:
        if len(tasks) > _MOST_TASKS:
            rewards = [entry.name for entry in recipe.signal.entries.values() if entry.applies_to(task)]
            labels[task] = f", tasks with {', '.join(rewards)}"
        elif task:
            labels[task] = f", task {task}"
        else:
            labels[task] = ""
    return labels


def _encoder(recipe: Recipe) -> Callable[[str], Sequence[int]]:
    """Return the model's way to turn text into token ids, or an estimate if its tokenizer cannot be loaded."""
    cause = "No model is named."
    model = recipe.model.model_name_or_path
    if model:
        try:
            tokenizer = load_fast_tokenizer(model, recipe.model.model_revision)
            return lambda text: list(tokenizer.encode(text, add_special_tokens=False).ids)
        except InputError as error:
            cause = str(error)
    if recipe.signal.token_counters:
        log.warning("%s Lengths in tokens are estimated.", cause)
    return _estimate_tokens


def _estimate_tokens(text: str) -> list[int]:
    """Return made-up token ids, about as many as a tokenizer would give."""
    return [ord(piece[0]) for piece in _LIKE_A_TOKEN.findall(text)]


def _takes_chat(recipe: Recipe) -> bool:
    """Return whether users' functions will be given messages. A model that cannot be read is taken for a chat model."""
    settings = recipe.settings
    model = recipe.model.model_name_or_path
    if settings.prompt_format != "auto" or settings.chat_template or not model:
        return settings.prompt_format != "text"
    config = _read_model_file(model, "tokenizer_config.json", recipe.model.model_revision)
    template = _read_model_file(model, "chat_template.jinja", recipe.model.model_revision)
    if config is None or template is not None:
        return True
    return bool(re.search(rb'"chat_template":\s*["\[]', config))


def _read_model_file(model: str, name: str, revision: str | None) -> bytes | None:
    try:
        return model_file(model, name, revision).read_bytes()
    except Exception:  # The Hub's errors have no common base.
        return None
