"""The core of every verifier: read a batch as a trainer passes it, and let a spec judge each completion."""

from collections.abc import Mapping, Sequence
from typing import Any

from rewardsmith.answers.completion import Completion, is_messages, opens_reasoning, read_completion
from rewardsmith.answers.evidence import question_in
from rewardsmith.answers.gold import gold_text, stated_answer
from rewardsmith.answers.mentions import Mention
from rewardsmith.answers.phrases import plain_text
from rewardsmith.answers.selection import select_answer
from rewardsmith.answers.verdicts import Verdict, compared

_MAX_WORDS_AS_TEXT = 12


class Spec:
    """A spec judges one family's answers. Each subclass is a dataclass whose fields are a verifier's constants."""

    def compare(self, completion: Completion, gold: object, question: str) -> Verdict | None:
        """Compare a completion with its gold. Return None if the gold is not of this family."""
        raise NotImplementedError

    def check_shape(self, completion: Completion) -> Verdict:
        """Check only the form of a completion's answer, without a gold."""
        raise NotImplementedError

    def compare_all(
        self, completions: Sequence[Completion], golds: Sequence[object], questions: Sequence[str]
    ) -> list[Verdict | None]:
        return list(map(self.compare, completions, golds, questions))


def score(spec: Spec, field: str | None, outputs: Sequence[Any], batch: Mapping[str, Any]) -> list[float | None]:
    """Score each output against its gold in the column `field` or `answer`. With no field, check only its shape."""
    raw_prompts = _column(batch, "prompts", len(outputs)) or [None] * len(outputs)
    prompts = [prompt if isinstance(prompt, str) or is_messages(prompt) else None for prompt in raw_prompts]
    finished = _column(batch, "completion_finished", len(outputs)) or [True] * len(outputs)
    completions = list(map(_read_output, outputs, prompts, finished))
    if field is None:
        verdicts = [spec.check_shape(completion) for completion in completions]
    else:
        columns = filter(None, (_column(batch, name, len(outputs)) for name in (field, "answer")))
        golds = [next(filter(gold_text, cells), None) for cells in zip(*columns, strict=True)]
        if outputs and not golds:
            raise ValueError(
                f"This verifier compares each completion with its gold, but got none. Pass a list as `{field}=` or "
                "`answer=`; a trainer passes the data set's columns of those names."
            )
        spec_verdicts = spec.compare_all(completions, golds, list(map(question_in, prompts)))
        verdicts = list(map(_with_text_fallback, spec_verdicts, completions, golds))
    if callable(explain := batch.get("explain")):
        explain([verdict.why for verdict in verdicts])
    return [None if verdict.correct is None else float(verdict.correct or verdict.credit) for verdict in verdicts]


def _column(batch: Mapping[str, Any], name: str, length: int) -> list[Any]:
    cells = batch.get(name)
    if cells is None:
        return []
    if isinstance(cells, str | Mapping) or not hasattr(cells, "__len__"):
        return [cells] * length
    if len(cells) != length:
        raise ValueError(f"`{name}` has {len(cells)} entries for {length} completions. Pass one for each.")
    return list(cells)


def _read_output(output: Any, prompt: Any, finished: bool) -> Completion:
    output = [output] if isinstance(output, Mapping) else output
    if not isinstance(output, str) and not is_messages(output):
        output = "" if output is None else str(output)
    return read_completion(output, starts_in_reasoning=opens_reasoning(prompt), finished=finished)


def _with_text_fallback(verdict: Verdict | None, completion: Completion, stored: object) -> Verdict:
    """Compare as text where the spec gave no verdict, and always accept an answer that is its gold verbatim."""
    gold = gold_text(stored)
    if not gold:
        return Verdict(None, "the row has no gold")
    if verdict is None:
        stated = stated_answer(gold)
        if len(stated.split()) > _MAX_WORDS_AS_TEXT:
            return Verdict(None, "the gold is prose, which marks no answer")
        claims = select_answer(completion, lambda text: [Mention(text, 0, len(text))]).values
        is_right = set(map(plain_text, claims)) == {plain_text(stated)}
        verdict = compared(is_right, ", ".join(claims), stated)
    if verdict.correct is False and gold in (completion.answer_text, completion.text.strip()):
        return compared(True, gold, gold)
    return verdict
