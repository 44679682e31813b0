from rewardsmith.answers.code import language_name, last_code_block
from rewardsmith.rewards.base import Context, Grade, Reward, Sample


class CodeFormat(Reward):
    """1 when the layout is right and the answer's last code fence holds code in the language asked for, else 0."""

    type = "code_format"
    reads = "`language`, if there is one"

    language: str = "python"
    """The language for rows that have no `language` column."""

    def grade_one(self, sample: Sample, context: Context) -> Grade:
        if fault := sample.completion.layout_fault:
            return Grade(0.0, fault)
        wanted = language_name(str(sample.row.get("language") or self.language))
        block = last_code_block(sample.completion.answer_text)
        if block is None or not block.code.strip():
            return Grade(0.0, "the answer has no fenced code")
        if block.language != wanted:
            return Grade(0.0, f"the fence names {block.language[:40] or 'no language'}, not {wanted}")
        return Grade(1.0, f"the answer holds fenced {wanted} code")
