from rewardsmith.answers.code import program_block
from rewardsmith.programs.suites import language_of
from rewardsmith.rewards.base import Context, Grade, Reward, Sample
from rewardsmith.rewards.layout import layout_fault


class CodeFormat(Reward):
    """1 when the layout is right and the answer has a code fence in the language asked for, else 0."""

    type = "code_format"
    pays_for_layout = True
    reads = "the language in `verification_info` or `language`, if there is one"
    also_reads = ("verification_info", "language")

    language: str = "python"
    """The language for rows that name none."""

    def grade_one(self, sample: Sample, context: Context) -> Grade:
        if fault := layout_fault(sample.completion):
            return Grade(0.0, fault)
        wanted = language_of(sample.row, self.language)
        block = program_block(sample.completion.answer_text, wanted)
        if block is None or not block.code.strip():
            return Grade(0.0, "the answer has no fenced code")
        if block.language != wanted:
            return Grade(0.0, f"the fence names {block.language[:40] or 'no language'}, not {wanted}")
        return Grade(1.0, f"the answer holds fenced {wanted} code")
