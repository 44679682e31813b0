"""Have the rewards grade completions that we wrote, as they would grade a model's."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from itertools import cycle, islice

from rewardsmith.answers.completion import opens_reasoning
from rewardsmith.environments.environment import tools_of
from rewardsmith.episodes import Episode, Problem, Prompt, ToolSpec, Turn
from rewardsmith.probes.calls import exchange
from rewardsmith.recipe.load import Recipe
from rewardsmith.rewards.base import Grade, indices_by_group
from rewardsmith.rewards.entries import RewardEntry
from rewardsmith.rollouts.scripts import in_environments


def no_tokens(text: str) -> Sequence[int]:
    """Stand in for a tokenizer, where no reward reads tokens or none can be loaded."""
    return []


@dataclass(frozen=True)
class Prober:
    """Turns texts into episodes of a recipe, and grades them with one reward at a time."""

    recipe: Recipe
    encode: Callable[[str], Sequence[int]] = no_tokens
    starts_in_reasoning: Callable[[Prompt], bool] = opens_reasoning

    @property
    def limit(self) -> int:
        """The most tokens that a completion may have."""
        return self.recipe.max_completion_length

    def entries_for(self, problem: Problem) -> list[RewardEntry]:
        """Return the rewards that apply to the problem."""
        entries = [entry for entry in self.recipe.signal.entries.values() if entry.applies_to(problem.task)]
        if self.recipe.rules.setup_of(problem).environment:
            return entries
        return [entry for entry in entries if not entry.is_environment_reward]

    def tools_for(self, problem: Problem) -> list[ToolSpec]:
        return tools_of(self.recipe.rules.setup_of(problem))

    def episode(
        self, problem: Problem, text: str, finished: bool = True, before: Sequence[Turn] | None = None
    ) -> Episode:
        """Make a text the model's answer. Its tokens fill the limit if it was cut off, and stay within it otherwise.

        `before` holds the earlier turns. By default, an answer follows one call if there are tools.
        """
        opened = self.starts_in_reasoning(problem.prompt)
        if opened and text.startswith("<think>"):
            text = text.removeprefix("<think>")
        elif opened:
            text = f"</think>\n{text}"
        if before is None:
            tools = self.tools_for(problem)
            before = exchange(tools[0]) if tools and text else []
        turn = Turn(text, finished=finished, opened=opened, token_ids=self._token_ids(text, finished))
        return Episode.of(problem, [*before, turn], self.recipe.settings.layout, problem.id)

    def unanswered(self, problem: Problem, turns: Sequence[Turn]) -> Episode:
        """Make an episode that runs out of turns before it gives an answer."""
        counted = [replace(turn, token_ids=self._token_ids(turn.text, True)) if turn.calls else turn for turn in turns]
        return replace(Episode.of(problem, counted, self.recipe.settings.layout, problem.id), stopped="out of turns")

    def grade(self, entry: RewardEntry, episodes: Sequence[Episode]) -> list[Grade]:
        """Grade with one reward, ignoring its `requires` gate."""
        with in_environments(episodes, self.recipe.rules, entry.reward.reads_environment) as played:
            return self._grade_in_whole_groups(entry, played)

    def _grade_in_whole_groups(self, entry: RewardEntry, episodes: Sequence[Episode]) -> list[Grade]:
        # A user's function may count on whole groups, so each group is filled up with repeats.
        group_size = 1
        if entry.traits.compares == "perhaps":
            group_size = max(self.recipe.model.num_generations, 1)
        order: list[int] = []
        for indices in indices_by_group(episodes).values():
            missing = -len(indices) % group_size
            order += islice(cycle(indices), len(indices) + missing)
        order = [index for index in order if not episodes[index].failure]
        grades = entry.grade([episodes[index] for index in order], self.recipe.context())
        by_index = dict(zip(order, grades, strict=True))
        return [by_index.get(index) or Grade(None, str(episode.failure)) for index, episode in enumerate(episodes)]

    def _token_ids(self, text: str, finished: bool) -> list[int]:
        valid_text = text.encode(errors="replace").decode()  # A tokenizer refuses lone surrogates.
        ids = list(self.encode(valid_text)) or [0]
        if finished:
            return ids[: self.limit]
        return list(islice(cycle(ids), self.limit))
