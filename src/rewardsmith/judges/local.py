"""A judge that runs in this process. It writes no reply: its verdict is the likelier of "yes" and "no"."""

from rewardsmith.generation.local.readers import load_yes_no_model
from rewardsmith.judges.questions import Question
from rewardsmith.judges.verdicts import Keeper, Verdict


class LocalJudge:
    def __init__(self, model: str, device: str | None) -> None:
        self._model = load_yes_no_model(model, device)

    def ask(self, questions: list[Question], keep: Keeper) -> None:
        limit = self._model.context_length
        prompts = [self._model.encode(question.for_one_word) for question in questions]
        for question, prompt, chance in zip(questions, prompts, self._model.read(prompts), strict=True):
            tokens = len(prompt["input_ids"])
            if chance is None:
                why = f"too long for the judge: {tokens:,} tokens, but its context length is {limit:,}"
                verdict = Verdict("too long", why)
            else:
                verdict = Verdict(
                    "yes" if chance > 0.5 else "no", f"the judge's probability of yes is {chance:.2f}", tokens
                )
            keep(question, verdict)
