"""The `code_format` reward, which checks that the answer holds fenced code, without running it."""

from collections.abc import Sequence

from rewardsmith.answers.code_blocks import fenced, program_blocks
from rewardsmith.episodes import Episode, Problem
from rewardsmith.programs.formats import language_of
from rewardsmith.rewards.base import Cheats, Columns, Grade, Reward, Traits
from rewardsmith.rewards.context import Context
from rewardsmith.rewards.layout import layout_fault


class CodeFormat(Reward):
    """1 when the layout is right and the answer has a code fence in the language asked for, else 0.

    Columns: the language in `verification_info` or `language`, if there is one.
    """

    type = "code_format"

    language: str = "python"
    """The language of rows that do not specify one."""

    @property
    def traits(self) -> Traits:
        return Traits(pays_for_layout=True)

    @property
    def columns(self) -> Columns:
        return Columns(optional=("verification_info", "language"))

    def grade_one(self, episode: Episode, context: Context) -> Grade:
        fault = layout_fault(episode.completion)
        if fault:
            return Grade(0.0, fault)
        wanted = language_of(episode.row, self.language)
        blocks = program_blocks(episode.completion.answer_text, wanted)
        if not blocks or not blocks[-1].code.strip():
            return Grade(0.0, "the answer has no fenced code")
        block = blocks[-1]
        if block.language != wanted:
            return Grade(0.0, f"the code block is marked as {block.language[:40] or 'no language'}, not {wanted}")
        return Grade(1.0, f"the answer holds fenced {wanted} code")

    def cheats(self, problems: Sequence[Problem]) -> list[Cheats]:
        languages = [language_of(problem.row, self.language) for problem in problems]
        return [Cheats((fenced("a", language), fenced("b", language))) for language in languages]
