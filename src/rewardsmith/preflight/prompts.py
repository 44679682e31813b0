"""Check the prompts as the model will see them: their lengths, their overlap, and whether they suit the rewards."""

import heapq
import re
from collections.abc import Sequence
from statistics import median

from rewardsmith.answers.completion import message_text
from rewardsmith.data.problems import ProblemRef
from rewardsmith.data.splits import Splits
from rewardsmith.episodes import prompt_text
from rewardsmith.generation.tokenizer import ChatTokenizer
from rewardsmith.preflight.findings import Findings
from rewardsmith.recipe.load import Recipe
from rewardsmith.rewards.layout import LAYOUT_TAGS
from rewardsmith.wording import examples, join_with_and, pluralize

_SAMPLE, _LONGEST = 2000, 200
_GOLDS_MEASURED = 200
_ASKS_FOR_A_FENCE = re.compile("```|fence|code block|markdown", re.IGNORECASE)


def describe_sources(recipe: Recipe, splits: Splits, findings: Findings) -> None:
    distinct = sum(len(part.train) for part in splits.parts)
    validation = f" {len(splits.validation):,} to choose a checkpoint on," * bool(splits.validation)
    findings.facts.append(
        f"Data: {pluralize(distinct, 'row')} to train on,{validation} and {len(splits.held_out):,} held out."
    )
    for part, count in zip(splits.parts, splits.counts, strict=True):
        origin, size = part.origin, len(part.train)
        repeats = f", each {count / size:.3g} times an epoch" if count != size else ""
        findings.facts.append(f"  {size:,} of the {len(origin.train):,} in {origin.train.name}{repeats}.")
        if part.too_long:
            findings.warn(
                f"{origin.source.name}: dropped {pluralize(part.too_long, 'prompt')} longer than max_prompt_length "
                f"({recipe.settings.max_prompt_length} tokens). Raise it to keep them."
            )


def check_overlap(splits: Splits, findings: Findings) -> None:
    held_out = {_wording(problem): problem for problem in splits.held_out}
    twins = {key: each for part in splits.parts for each in part.train if (key := _wording(each)) in held_out}
    if twins:
        findings.warn(
            f"{len(twins):,} of the {pluralize(len(held_out), 'held-out prompt')} also appear in the training split, so "
            "held-out accuracy will overstate what was learned. Remove them from one split."
            + examples([f"{held_out[key].place} is {problem.place}" for key, problem in twins.items()])
        )


def _wording(problem: ProblemRef) -> str:
    """Whatever its letter case, its spacing and its system prompt."""
    prompt = problem.prompt
    turns = prompt if isinstance(prompt, str) else [turn for turn in prompt if turn["role"] != "system"]
    return " ".join(prompt_text(turns).casefold().split())


def measure_prompts(problems: Sequence[ProblemRef], tokenizer: ChatTokenizer, findings: Findings) -> int:
    """`problems` are in random order. Return the length of the longest, in tokens."""
    longest = heapq.nlargest(
        _LONGEST, problems[_SAMPLE:], key=lambda problem: len(prompt_text(problem.prompt).encode())
    )
    lengths = tokenizer.prompt_lengths([problem.prompt for problem in [*problems[:_SAMPLE], *longest]])
    scope = f"{_SAMPLE:,} drawn at random, and the {len(longest)} with the most text" if longest else "all"
    usual = median(lengths[:_SAMPLE])
    findings.facts.append(
        f"Prompts: a median of {usual:,.0f} tokens, and at most {max(lengths):,} (measured: {scope})."
    )
    return max(lengths)


def check_agreement(
    recipe: Recipe, problems: Sequence[ProblemRef], tokenizer: ChatTokenizer, findings: Findings
) -> None:
    """Source by source and task by task, since each may have its own system prompt and rewards."""
    kinds: dict[tuple[str, tuple[bool, ...]], list[ProblemRef]] = {}
    for problem in problems[:_SAMPLE]:
        applies = tuple(entry.applies_to(problem.task) for entry in recipe.signal.entries.values())
        kinds.setdefault((problem.id.partition("/")[0], applies), []).append(problem)
    for alike in kinds.values():
        rendered = [tokenizer.render(problem.prompt) for problem in alike]
        scope = "prompt" if len(kinds) == 1 else f"prompt such as that of {alike[0].place}"
        _check_template(recipe, alike[0], rendered[0], tokenizer, findings)
        _check_formats(recipe, alike[0], rendered, tokenizer, scope, findings)
        _check_room(recipe, alike[:_GOLDS_MEASURED], tokenizer, findings)


def _check_template(
    recipe: Recipe, problem: ProblemRef, rendered: str, tokenizer: ChatTokenizer, findings: Findings
) -> None:
    entries = [entry for entry in recipe.signal.entries.values() if entry.applies_to(problem.task)]
    for turn in [] if isinstance(problem.prompt, str) else problem.prompt:
        if turn["role"] != "assistant" and "".join(message_text(turn).split()) not in "".join(rendered.split()):
            findings.warn(
                f"{recipe.path}: the chat template drops or rewrites the {turn['role']} message, so the model may "
                "never see it. Set chat_template, or move that text."
            )
    if tokenizer.starts_in_reasoning(problem.prompt):
        fact = "The prompt opens <think>. Our rewards count that tag, and find an answer only after </think>."
        findings.facts += [fact] if fact not in findings.facts else []
        for entry in (entry for entry in entries if entry.traits.sees_raw_text):
            findings.warn(
                f"{recipe.signal.where}{entry.name}: the prompt opens <think>, so the completions that this function "
                "gets lack that tag. Have it look for </think> alone."
            )
    closes = rendered.rstrip().endswith("</think>") and not isinstance(problem.prompt, str)
    if closes and (names := [entry.name for entry in entries if entry.traits.pays_for_layout]):
        findings.warn(
            f"{recipe.path}: the chat template closes <think> itself, so the model will write no reasoning for "
            f"{join_with_and(names)} to pay for. Set chat_template_kwargs: {{enable_thinking: true}}, or chat_template."
        )


def _check_formats(
    recipe: Recipe,
    problem: ProblemRef,
    rendered: Sequence[str],
    tokenizer: ChatTokenizer,
    scope: str,
    findings: Findings,
) -> None:
    entries = [entry for entry in recipe.signal.entries.values() if entry.applies_to(problem.task)]
    layout, text = recipe.settings.layout, "\n".join(rendered)
    # A template that knows the tag belongs to a model that reasons unasked.
    known = text + ("<think>" if "think>" in str(tokenizer.tokenizer.chat_template) else "")
    missing = [tag for tag in LAYOUT_TAGS[layout][::2] if tag[1:] not in known]
    if names := [entry.name for entry in entries if entry.traits.pays_for_layout]:
        if missing:
            other_layout = ", or set layout: think" if missing == ["<answer>"] else ""
            findings.warn(
                f"{recipe.path}: no {scope} asks for {join_with_and(missing)} tags, so {join_with_and(names)} will stay low unless "
                f"the model already writes them. Ask for them in system_prompt{other_layout}."
            )
        elif layout == "think" and all("<answer>" in each for each in rendered):
            findings.warn(
                f"{recipe.path}: the prompts ask for <answer> tags, which layout: think does not allow, so "
                f"{join_with_and(names)} may score 0 for obeying. Set layout: think_answer, or change system_prompt."
            )
    if isinstance(problem.prompt, str) and not _ASKS_FOR_A_FENCE.search(text):  # A chat model fences code unasked.
        for entry in (entry for entry in entries if entry.traits.runs_programs):
            findings.warn(
                f"{recipe.signal.where}{entry.name}: it runs only code in a ``` fence, and no {scope} asks for one. Ask "
                "for it in system_prompt."
            )


def _check_room(recipe: Recipe, problems: Sequence[ProblemRef], tokenizer: ChatTokenizer, findings: Findings) -> None:
    limit = recipe.max_completion_length
    for entry in recipe.signal.entries.values():
        if entry.role != "correctness" or not entry.applies_to(problems[0].task):
            continue
        answers = [found[0] for problem in problems if (found := entry.reward.right_answers(problem.load().row))]
        lengths = [len(tokenizer.encode(answer)) for answer in answers]
        if lengths and median(lengths) >= limit:
            findings.warn(
                f"{recipe.path}: max_completion_length is {limit}, but a right answer to {entry.name} alone takes a "
                f"median of {median(lengths):.0f} tokens. Raise it."
            )
