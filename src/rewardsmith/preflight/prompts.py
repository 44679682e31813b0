"""Check the prompts as the model will see them: their lengths, their overlap, and whether they suit the rewards."""

import re
from collections.abc import Sequence
from statistics import median

from rewardsmith.answers.completion import message_text
from rewardsmith.data.overlap import find_overlap
from rewardsmith.data.problems import ProblemRef, Problems
from rewardsmith.data.splits import Splits, rows_without_a_prompt
from rewardsmith.generation.tokenizer import ChatTokenizer
from rewardsmith.preflight.findings import Findings
from rewardsmith.preparation.data import doubts_about_files
from rewardsmith.recipe.load import Recipe
from rewardsmith.rewards.entries import RewardEntry
from rewardsmith.rewards.layout import LAYOUT_TAGS
from rewardsmith.wording import examples, join_with_and, part_of, pluralize

_RANDOM_PROMPTS = 2000
_LONGEST_PROMPTS = 200
_GOLDS_MEASURED = 200
_ASKS_FOR_A_FENCE = re.compile("```|fence|code block|markdown", re.IGNORECASE)


def describe_sources(recipe: Recipe, splits: Splits, findings: Findings) -> None:
    """Say how many rows each split and each source has, and warn of the files and the rows that are not used."""
    distinct = sum(len(part.train) for part in splits.parts)
    summary = f"Data: {pluralize(distinct, 'row')} to train on,"
    if splits.validation:
        summary += f" {part_of(len(splits.validation), len(splits.all_validation))} to choose a checkpoint on,"
    findings.facts.append(f"{summary} and {part_of(len(splits.held_out), len(splits.all_held_out))} held out.")
    for part, count in zip(splits.parts, splits.counts, strict=True):
        origin = part.origin
        size = len(part.train)
        repeats = f", each {count / size:.3g} times an epoch" if count != size and size else ""
        findings.facts.append(f"  {size:,} of the {len(origin.train):,} in {origin.train.name}{repeats}.")
        if part.too_long:
            findings.warn(
                f"{origin.source.name}: dropped {pluralize(part.too_long, 'prompt')} longer than max_prompt_length "
                f"({recipe.settings.max_prompt_length} tokens), held-out ones included. Raise it to keep them."
            )
    for source in splits.tables:
        if source.index.answered and recipe.settings.method == "grpo":
            findings.facts.append(
                f"  {source.table.name}: the assistant's last message is dropped from "
                f"{pluralize(source.index.answered, 'prompt')}."
            )
    for warning in rows_without_a_prompt(splits):
        findings.warn(warning)
    for warning in doubts_about_files(splits.origins):
        findings.warn(warning)


def leave_out_overlap(recipe: Recipe, splits: Splits, findings: Findings) -> dict[str, str]:
    """Find and report the training rows whose prompts are held out. Return the reason for each, by its id."""
    overlap = find_overlap(splits, recipe.settings.decontaminate)
    for part in splits.parts:
        found = part.train.only(overlap)
        if not found:
            continue
        shown = examples((f"{problem.place}: {overlap[problem.id]}" for problem in found), len(found))
        name = part.origin.train.name
        if len(found) == len(part.train):
            findings.add(
                f"{name}: every training prompt is also held out. Hold out other prompts, or set decontaminate: false "
                f"if that is meant.{shown}"
            )
        else:
            findings.warn(
                f"{name}: left out of training, because their prompts are also held out: {len(found):,} of "
                f"{pluralize(len(part.train), 'row')}. The run's left_out.jsonl lists them.{shown}"
            )
    return overlap


def measure_prompts(problems: Problems, tokenizer: ChatTokenizer, findings: Findings) -> int:
    """Describe the prompts' lengths in tokens, and return the greatest. `problems` must be in random order."""
    drawn = problems[:_RANDOM_PROMPTS]
    rest = problems[_RANDOM_PROMPTS:]
    longest = rest[(-rest.prompt_sizes).argsort(kind="stable")[:_LONGEST_PROMPTS]]
    lengths = tokenizer.prompt_lengths((drawn + longest).prompts())
    usual = median(lengths[: len(drawn)])
    scope = "all"
    if longest:
        scope = f"{len(drawn):,} drawn at random, and the {len(longest)} with the most text"
    findings.facts.append(
        f"Prompts: a median of {usual:,.0f} tokens, and at most {max(lengths):,} (measured: {scope})."
    )
    return max(lengths)


def check_agreement(
    recipe: Recipe, problems: Sequence[ProblemRef], tokenizer: ChatTokenizer, findings: Findings
) -> None:
    """Warn where the rendered prompts and the rewards expect different things of the model.

    Each source and task is checked by itself, since each may have its own system prompt and rewards.
    """
    subsets = _by_source_and_rewards(recipe, problems[:_RANDOM_PROMPTS])
    for subset in subsets:
        first = subset[0]
        entries = [entry for entry in recipe.signal.entries.values() if entry.applies_to(first.task)]
        rendered = [tokenizer.render(problem.prompt) for problem in subset]
        scope = "prompt" if len(subsets) == 1 else f"prompt such as that of {first.place}"
        _check_messages_are_kept(recipe, first, rendered[0], findings)
        _check_think_tag(recipe, entries, first, rendered[0], tokenizer, findings)
        _check_layout_is_asked_for(recipe, entries, rendered, tokenizer, scope, findings)
        if isinstance(first.prompt, str):  # A chat model fences code unasked.
            _check_fence_is_asked_for(recipe, entries, rendered, scope, findings)
        _check_answers_fit(recipe, entries, subset[:_GOLDS_MEASURED], tokenizer, findings)


def _by_source_and_rewards(recipe: Recipe, problems: Sequence[ProblemRef]) -> list[list[ProblemRef]]:
    subsets: dict[tuple[str, tuple[bool, ...]], list[ProblemRef]] = {}
    for problem in problems:
        source, _, _ = problem.id.partition("/")
        applies = tuple(entry.applies_to(problem.task) for entry in recipe.signal.entries.values())
        subsets.setdefault((source, applies), []).append(problem)
    return list(subsets.values())


def _check_messages_are_kept(recipe: Recipe, problem: ProblemRef, rendered: str, findings: Findings) -> None:
    if isinstance(problem.prompt, str):
        return
    for message in problem.prompt:
        if message["role"] == "assistant":
            continue
        if _without_whitespace(message_text(message)) not in _without_whitespace(rendered):
            findings.warn(
                f"{recipe.path}: the chat template drops or rewrites the {message['role']} message, so the model may "
                "never see it. Set chat_template, or move that text."
            )


def _without_whitespace(text: str) -> str:
    return "".join(text.split())


def _check_think_tag(
    recipe: Recipe,
    entries: Sequence[RewardEntry],
    problem: ProblemRef,
    rendered: str,
    tokenizer: ChatTokenizer,
    findings: Findings,
) -> None:
    """Warn where the prompt opens or closes `<think>` itself, and a reward expects the model to."""
    if tokenizer.starts_in_reasoning(problem.prompt):
        fact = "The prompt opens <think>. Our rewards count that tag, and find an answer only after </think>."
        if fact not in findings.facts:
            findings.facts.append(fact)
        for entry in entries:
            if entry.traits.sees_raw_text:
                findings.warn(
                    f"{recipe.signal.where}{entry.name}: the prompt opens <think>, so the completions that this "
                    "function gets lack that tag. Have it look for </think> alone."
                )

    template_closes_it = rendered.rstrip().endswith("</think>") and not isinstance(problem.prompt, str)
    names = [entry.name for entry in entries if entry.traits.pays_for_layout]
    if template_closes_it and names:
        findings.warn(
            f"{recipe.path}: the chat template closes <think> itself, so the model will write no reasoning for "
            f"{join_with_and(names)} to reward. Set chat_template_kwargs: {{enable_thinking: true}}, or chat_template."
        )


def _check_layout_is_asked_for(
    recipe: Recipe,
    entries: Sequence[RewardEntry],
    rendered: Sequence[str],
    tokenizer: ChatTokenizer,
    scope: str,
    findings: Findings,
) -> None:
    """Warn where a reward scores the layout's tags, and the prompts ask for other tags or for none."""
    names = [entry.name for entry in entries if entry.traits.pays_for_layout]
    if not names:
        return
    layout = recipe.settings.layout
    text = "\n".join(rendered)
    # A template that knows the tag belongs to a model that reasons unasked.
    if "think>" in str(tokenizer.tokenizer.chat_template):
        text += "<think>"
    opening_tags = LAYOUT_TAGS[layout][::2]
    missing = [tag for tag in opening_tags if tag.removeprefix("<") not in text]  # A closing tag counts too.
    if missing:
        other_layout = ", or set layout: think" if missing == ["<answer>"] else ""
        findings.warn(
            f"{recipe.path}: no {scope} asks for {join_with_and(missing)} tags, so {join_with_and(names)} will stay "
            f"low unless the model already writes them. Ask for them in system_prompt{other_layout}."
        )
    elif layout == "think" and all("<answer>" in prompt for prompt in rendered):
        findings.warn(
            f"{recipe.path}: the prompts ask for <answer> tags, which layout: think does not allow, so "
            f"{join_with_and(names)} may score 0 for obeying. Set layout: think_answer, or change system_prompt."
        )


def _check_fence_is_asked_for(
    recipe: Recipe, entries: Sequence[RewardEntry], rendered: Sequence[str], scope: str, findings: Findings
) -> None:
    if any(_ASKS_FOR_A_FENCE.search(prompt) for prompt in rendered):
        return
    for entry in entries:
        if entry.traits.runs_programs:
            findings.warn(
                f"{recipe.signal.where}{entry.name}: it runs only code in a ``` fence, and no {scope} asks for one. "
                "Ask for it in system_prompt."
            )


def _check_answers_fit(
    recipe: Recipe,
    entries: Sequence[RewardEntry],
    problems: Sequence[ProblemRef],
    tokenizer: ChatTokenizer,
    findings: Findings,
) -> None:
    """Warn where a typical right answer, with no reasoning at all, already fills max_completion_length."""
    limit = recipe.max_completion_length
    for entry in entries:
        if entry.role != "correctness":
            continue
        lengths = []
        for problem in problems:
            spellings = entry.reward.right_answers(problem.load().row)
            if spellings:
                lengths.append(len(tokenizer.encode(spellings[0])))
        if lengths and median(lengths) >= limit:
            findings.warn(
                f"{recipe.path}: max_completion_length is {limit}, but a right answer to {entry.name} alone takes a "
                f"median of {median(lengths):.0f} tokens. Raise it."
            )
