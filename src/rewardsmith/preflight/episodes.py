"""Try each source's tools and environment, and show one episode as the model will see it."""

from collections.abc import Sequence
from contextlib import closing
from dataclasses import replace
from textwrap import indent

from rewardsmith.data.problems import ProblemRef, Problems
from rewardsmith.environments.environment import Environment
from rewardsmith.episodes import Conversation, Trace, Turn
from rewardsmith.errors import InputError, Unavailable
from rewardsmith.generation.tokenizer import ChatTokenizer
from rewardsmith.generation.tool_formats import PlainFormat
from rewardsmith.generation.transcriber import Transcriber
from rewardsmith.preflight.findings import Findings
from rewardsmith.probes.calls import calling, exchange
from rewardsmith.recipe.load import Recipe
from rewardsmith.redaction import redact_text

_A_MOVE = "(the model's move)"
_AN_ANSWER = "(the model's answer)"
_MOST_CHARACTERS_SHOWN = 6000


def try_episodes(recipe: Recipe, problems: Problems, tokenizer: ChatTokenizer, findings: Findings) -> int:
    """Return the most tokens that the tools' description and an environment's text added to a prompt."""
    transcriber = Transcriber(tokenizer)
    added = [0]
    for source in dict.fromkeys(table.origin.number for table in problems.tables):
        tables = [table.table for table in problems.tables if table.origin.number == source]
        of_source = Problems.joined(map(problems.of_table, tables))
        if recipe.rules.setups[source] and of_source:
            try:
                added.append(_try_episode(recipe, of_source[0], transcriber, findings))
            except (Unavailable, InputError) as error:
                findings.add(f"{recipe.path}: a trial episode on {of_source[0].place} failed: {error}")
    return max(added)


def _try_episode(recipe: Recipe, reference: ProblemRef, transcriber: Transcriber, findings: Findings) -> int:
    problem = reference.load()
    with closing(Environment(problem, recipe.rules)) as environment:
        opening = Conversation(environment.reset(), tools=environment.tools)
        turns = _scripted_turns(recipe, environment, findings)
        payment = environment.payment()
    if payment and payment.amount is None:
        findings.warn(f"{recipe.path}: {payment.why}. An episode in which that happens gets its group's worst score.")

    tool_format = transcriber.format_of(opening)
    is_plain = isinstance(tool_format, PlainFormat)
    if not is_plain:
        turns = [replace(turn, text="") if turn.calls else turn for turn in turns]
    prompt_ids = transcriber.context(opening, None, None).ids
    if turns:
        # This fails here, and not in training, for a template that cannot show a reply.
        traced = replace(turns[0], trace=Trace(prompt_ids))
        transcriber.context(replace(opening, turns=[traced, *turns[1:]]), None, None)

    messages = tool_format.messages(replace(opening, turns=[*turns, Turn(_AN_ANSWER)]))
    options = tool_format.template_options(opening.tools)
    rendered = transcriber.tokenizer.render(messages, add_generation_prompt=False, **options)
    findings.facts += [
        _describe_limits(recipe, opening, is_plain),
        f"One episode, on {problem.place}:",
        _shown(rendered),
    ]
    if is_plain and any(tool.fence for tool in opening.tools):
        _warn_of_answers_that_would_run(recipe, reference, rendered, findings)
    return len(prompt_ids) - len(transcriber.tokenizer.prompt_ids(problem.prompt))


def _scripted_turns(recipe: Recipe, environment: Environment, findings: Findings) -> Sequence[Turn]:
    """Return a turn and its reply. A user's tool is not called, since our arguments would be made up."""
    if environment.tools:
        tool = environment.tools[0]
        if not tool.fence:
            return exchange(tool)
        turn = calling(tool, "hello")
    else:
        turn = Turn(_A_MOVE)
    replies = environment.step(turn).replies
    if environment.misshapen:
        raise InputError(environment.misshapen)
    if replies and replies[0].is_error:
        findings.warn(f"{recipe.path}: to {turn.text!r}, the model would be told: {replies[0].text}")
    return [turn, *replies] if replies else []


def _describe_limits(recipe: Recipe, opening: Conversation, is_plain: bool) -> str:
    rules = recipe.rules
    line = (
        f"Episodes: at most {rules.max_turns} turns, {rules.max_completion_length:,} tokens from the model, and "
        f"{rules.max_episode_length:,} with the replies."
    )
    if opening.tools:
        form = "a plain form, since the chat template has none that can be read" if is_plain else "the template's form"
        line += f" Tools: {', '.join(tool.name for tool in opening.tools)}, called in {form}."
    return line


def _shown(rendered: str) -> str:
    if len(rendered) > _MOST_CHARACTERS_SHOWN:
        half = _MOST_CHARACTERS_SHOWN // 2
        rendered = f"{rendered[:half]}\n[...]\n{rendered[-half:]}"
    return indent(redact_text(rendered).rstrip(), "  | ", lambda line: True)


def _warn_of_answers_that_would_run(recipe: Recipe, problem: ProblemRef, rendered: str, findings: Findings) -> None:
    for entry in recipe.signal.entries.values():
        if entry.traits.runs_programs and entry.applies_to(problem.task) and "<answer>" not in rendered:
            findings.warn(
                f"{recipe.signal.where}{entry.name}: a code block outside <answer> tags is run as a call of the python "
                "tool. In system_prompt, ask for the final program in <answer> tags."
            )
