"""Have the rewards grade completions that we wrote, as they would grade a model's."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from itertools import cycle, islice
from typing import Any

from rewardsmith.answers.completion import Messages, read_completion
from rewardsmith.data.problems import Problem
from rewardsmith.recipe.load import Recipe
from rewardsmith.rewards.base import Grade, Sample, places_by_group
from rewardsmith.rewards.terms import Term


@dataclass(frozen=True)
class Prober:
    recipe: Recipe
    encode: Callable[[str], Sequence[int]]
    starts_in_reasoning: Callable[[str | Messages], bool]
    trainer_state: Any
    """For users' functions."""

    @property
    def limit(self) -> int:
        return self.recipe.reader().context().max_completion_length

    def terms_for(self, problem: Problem) -> list[Term]:
        return [term for term in self.recipe.signal.terms.values() if term.applies_to(problem.task)]

    def right_answers(self, problem: Problem, row: Mapping[str, Any]) -> list[str]:
        """By the reward that knows best."""
        terms = sorted(self.terms_for(problem), key=lambda term: (term.role == "shaping", term.reward.is_users_code))
        return next(filter(None, (term.reward.right_answers(row) for term in terms)), [])

    def sample(self, problem: Problem, row: Mapping[str, Any], text: str, finished: bool = True) -> Sample:
        """Its tokens fill the limit if it was cut off, and stay within it otherwise."""
        if opened := self.starts_in_reasoning(problem.prompt):
            text = text.removeprefix("<think>") if text.startswith("<think>") else f"</think>\n{text}"
        ids = list(self.encode(text.encode(errors="replace").decode())) or [0]
        output = text if isinstance(problem.prompt, str) else [{"role": "assistant", "content": text}]
        layout = self.recipe.settings.layout
        completion = read_completion(text, starts_in_reasoning=opened, finished=finished, layout=layout)
        ids = list(islice(ids if finished else cycle(ids), self.limit))
        return Sample(completion, row, output, problem.prompt, ids, problem.id)

    def grade(self, term: Term, samples: Sequence[Sample]) -> list[Grade]:
        """Ignore its `requires` gate. A user's function may count on whole groups, so it is given those."""
        places = places_by_group(samples)
        size = max(self.recipe.model.num_generations, 1) if term.reward.is_users_code else 1
        order = [place for group in places.values() for place in islice(cycle(group), len(group) + -len(group) % size)]
        context = self.recipe.reader().context(trainer_state=self.trainer_state)
        grades = term.grade([samples[place] for place in order], context)
        by_place = dict(zip(order, grades, strict=True))
        return [by_place[place] for place in range(len(samples))]
