"""The `llm_judge` reward, which asks a language model whether a response is right, or meets a rubric."""

import json
from collections.abc import Mapping, Sequence
from typing import Any, Self

from pydantic import model_validator

from rewardsmith.answers.completion import message_text
from rewardsmith.answers.evidence import Evidence, question_in
from rewardsmith.answers.kinds import read_gold
from rewardsmith.answers.matching import match_answers
from rewardsmith.episodes import Episode, Problem, Prompt
from rewardsmith.errors import InputError
from rewardsmith.judges.questions import (
    AGAINST_A_CRITERION,
    AGAINST_A_REFERENCE,
    BRIEFLY_AGAINST_A_REFERENCE,
    OUR_PLACEHOLDERS,
    Question,
    in_a_fence,
    in_quotation_marks,
    placeholders_in,
    write_question,
)
from rewardsmith.judges.rubrics import Criterion, read_rubric, share_met
from rewardsmith.judges.verdicts import Verdict
from rewardsmith.rewards.base import NO_VERDICT, Columns, Grade, Role, RowFault, Traits, TrialCall
from rewardsmith.rewards.context import Context
from rewardsmith.rewards.golds import GoldReward, aliases_in
from rewardsmith.rewards.judging import JudgeReward

_RULE_TIMEOUT_S = 5.0
_CHARACTERS_PER_TOKEN = 4


class LlmJudge(JudgeReward, GoldReward):
    """1 when a judge finds that the response agrees with the gold, else 0; or the weighted share of a rubric met.

    Columns: `answer`, else `solution`; or the `rubric_column`; with a `rubric`, none.
    """

    type = "llm_judge"

    rubric: Any = None
    """Criteria for every row: texts, or {criterion, weight}. Meeting one with a negative weight lowers the score."""
    rubric_column: str | None = None
    """The column that holds each row's own criteria. They are added to those of `rubric`."""
    rule_first: bool = True
    """Score 1 without calling the judge if `accuracy` accepts the answer. The judge sees only the other answers."""
    prompt: str | None = None
    """Your own judge prompt. It needs {response}, and may use {question}, {reference}, {criterion} or any {column}."""

    @model_validator(mode="after")
    def _options_go_together(self) -> Self:
        if self.rubric is not None:
            read_rubric(self.rubric)
        named = placeholders_in(self._template)
        for needed in ["response", "criterion"] if self._has_a_rubric else ["response"]:
            if needed not in named:
                raise ValueError(f"prompt has no {{{needed}}}, so the judge would not see it. Add that.")
        if "criterion" in named and not self._has_a_rubric:
            raise ValueError("prompt has a {criterion}, but there is no rubric. Set rubric or rubric_column.")
        if self.column and "reference" not in named:
            raise ValueError("column has no effect, since the judge's prompt has no {reference}. Set `prompt`.")
        return self

    @property
    def traits(self) -> Traits:
        outcomes = ("judged",) if self._has_a_rubric else ("rule", "yes", "no")
        role: Role = "correctness" if self._wants_an_answer else "shaping"
        return Traits(role, is_costly=True, judging="verdicts", verdicts=(*outcomes, "empty", *NO_VERDICT))

    @property
    def columns(self) -> Columns:
        names = [*self._columns_in_prompt, *filter(None, [self.rubric_column])]
        gold = super().columns.required if self._reads_a_gold else []
        return Columns([*gold, *((name,) for name in names)])

    def advice_without(self, columns: Sequence[str]) -> str:
        if columns[0] in self._columns_in_prompt:
            return f"Check {{{columns[0]}}} in its `prompt`"
        return "Check its `rubric_column`" if columns[0] == self.rubric_column else super().advice_without(columns)

    def right_answers(self, row: Mapping[str, Any]) -> list[str]:
        return aliases_in(self.gold(row)) if self._reads_a_gold else []

    def row_faults(self, problems: Sequence[Problem]) -> list[RowFault | None]:
        return [RowFault(why) if why else None for why in map(self._fault_of, problems)]

    def without_rule(self) -> Self:
        return self.model_copy(update={"rule_first": False})

    def calls_for(self, problem: Problem) -> int:
        return len(self._questions(problem, ""))

    def trial_call(self, problem: Problem, context: Context) -> TrialCall:
        response = next(iter(self.right_answers(problem.row)), "I do not know.")
        question = self._questions(problem, response)[0]
        verdict = self.verdicts([question], context)[question]
        if not verdict.is_decided:
            raise InputError(f"a trial call on {problem.place} failed: {verdict.why}")
        estimate = len(question.for_a_reasoned_verdict) // _CHARACTERS_PER_TOKEN
        return TrialCall(response, _reason(verdict), verdict.prompt_tokens or estimate, verdict.reply_tokens)

    def grade(self, episodes: Sequence[Episode], context: Context) -> list[Grade]:
        settled = [self._without_a_call(episode) for episode in episodes]
        if self.rule_first and self._wants_an_answer:
            settled = [grade or by_rule for grade, by_rule in zip(settled, self._by_rule(episodes), strict=True)]
        asked = {
            index: self._questions(episode.problem, episode.completion.plain_response)
            for index, episode in enumerate(episodes)
            if not settled[index]
        }
        verdicts = self.verdicts([question for questions in asked.values() for question in questions], context)
        grades = [
            grade or self._grade_of(episodes[index].row, [verdicts[question] for question in asked[index]])
            for index, grade in enumerate(settled)
        ]
        return self._without_blame_for_long_rows(episodes, grades, context)

    def _without_blame_for_long_rows(
        self, episodes: Sequence[Episode], grades: list[Grade], context: Context
    ) -> list[Grade]:
        """Leave a completion ungraded if its row is too long for the judge even with the shortest response."""
        shortest = {
            index: self._questions(episodes[index].problem, ".")
            for index, grade in enumerate(grades)
            if grade.verdict == "too long"
        }
        if not shortest:
            return grades
        verdicts = self.verdicts([question for questions in shortest.values() for question in questions], context)
        for index, questions in shortest.items():
            if any(verdicts[question].outcome == "too long" for question in questions):
                grades[index] = Grade(None, "the row alone is too long for the judge")
        return grades

    def _without_a_call(self, episode: Episode) -> Grade | None:
        completion = episode.completion
        fault = self._fault_of(episode.problem)
        if fault:
            return Grade(None, fault)
        if not completion.plain_response:
            return Grade(0.0, "the response is empty", "empty")
        if self._wants_an_answer and not (completion.finished or completion.answer_blocks):
            return Grade(0.0, "cut off before a final answer", "empty")
        return None

    def _by_rule(self, episodes: Sequence[Episode]) -> list[Grade | None]:
        """Return a grade for each episode whose final answer matches one of its row's aliases."""
        owners, golds = [], []
        for index, episode in enumerate(episodes):
            evidence = Evidence(question_in(episode.problem.prompt))
            for alias in self.right_answers(episode.row):
                owners.append(index)
                golds.append(read_gold(alias, evidence))
        matches = match_answers([episodes[index].completion for index in owners], golds, _RULE_TIMEOUT_S)
        grades: list[Grade | None] = [None] * len(episodes)
        for index, match in zip(owners, matches, strict=True):
            if match.correct:
                grades[index] = Grade(1.0, match.why, "rule")
        return grades

    def _grade_of(self, row: Mapping[str, Any], verdicts: Sequence[Verdict]) -> Grade:
        for verdict in verdicts:
            if verdict.outcome in NO_VERDICT:
                return Grade(0.0, verdict.why, verdict.outcome, "no verdict")
        for verdict in verdicts:
            if verdict.outcome == "outage":
                return Grade(None, verdict.why)
        if not self._has_a_rubric:
            (verdict,) = verdicts
            return Grade(float(verdict.outcome == "yes"), _reason(verdict), verdict.outcome)
        criteria = self._criteria(row)
        met = [verdict.outcome == "yes" for verdict in verdicts]
        return Grade(share_met(criteria, met), _rubric_reason(criteria, verdicts), "judged")

    def _questions(self, problem: Problem, response: str) -> list[Question]:
        fields = {name: _as_text(problem.row.get(name)) for name in self._columns_in_prompt}
        fields["question"] = _as_a_question(problem.prompt)
        fields["reference"] = " OR ".join(self.right_answers(problem.row))
        criteria = [criterion.text for criterion in self._criteria(problem.row)] or [""]
        quoted = in_a_fence(response) if self.endpoint else in_quotation_marks(response)
        return [write_question(self._template, quoted, fields | {"criterion": text}) for text in criteria]

    def _criteria(self, row: Mapping[str, Any]) -> list[Criterion]:
        shared = [] if self.rubric is None else read_rubric(self.rubric)
        if self.rubric_column and (row.get(self.rubric_column) or not shared):
            return shared + read_rubric(row.get(self.rubric_column))
        return shared

    def _fault_of(self, problem: Problem) -> str | None:
        if self._reads_a_gold and not self.right_answers(problem.row):
            return "the row has no gold"
        for name in self._columns_in_prompt:
            if problem.row.get(name) is None:
                return f"the row has no {name}, which the judge's prompt names"
        try:
            self._criteria(problem.row)
        except ValueError as error:
            return str(error)
        return None

    @property
    def _has_a_rubric(self) -> bool:
        return self.rubric is not None or self.rubric_column is not None

    @property
    def _reads_a_gold(self) -> bool:
        return "reference" in placeholders_in(self._template)

    @property
    def _wants_an_answer(self) -> bool:
        return self._reads_a_gold and not self._has_a_rubric

    @property
    def _template(self) -> str:
        if self.prompt:
            return self.prompt
        if self._has_a_rubric:
            return AGAINST_A_CRITERION
        return AGAINST_A_REFERENCE if self.endpoint else BRIEFLY_AGAINST_A_REFERENCE

    @property
    def _columns_in_prompt(self) -> list[str]:
        return [name for name in placeholders_in(self._template) if name not in OUR_PLACEHOLDERS]


def _as_a_question(prompt: Prompt) -> str:
    """Write a prompt without its system message, which may ask for reasoning that the judge does not see."""
    if isinstance(prompt, str):
        return prompt.removesuffix("\n").removesuffix("<think>").strip()
    turns = [message for message in prompt if message.get("role") != "system"]
    if len(turns) == 1:
        return message_text(turns[0])
    return "".join(f"\n{message.get('role', 'user')}: {message_text(message)}" for message in turns)


def _as_text(cell: object) -> str:
    return cell if isinstance(cell, str) else json.dumps(cell, ensure_ascii=False, default=str)


def _reason(verdict: Verdict) -> str:
    return f"the judge says {verdict.outcome}: {verdict.why}".removesuffix(": ")


def _rubric_reason(criteria: Sequence[Criterion], verdicts: Sequence[Verdict]) -> str:
    """Name the criteria on which the response lost marks."""
    losses = []
    for criterion, verdict in zip(criteria, verdicts, strict=True):
        if (verdict.outcome == "yes") != (criterion.weight > 0):
            loss = "misses" if criterion.weight > 0 else "has the fault"
            losses.append(f"{loss} {criterion.text[:80]!r} ({verdict.why[-160:]})".removesuffix(" ()"))
    return "; ".join([f"{len(criteria) - len(losses)} of {len(criteria)} criteria", *losses])
