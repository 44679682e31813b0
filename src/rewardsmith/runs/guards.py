"""Watch a run for the signs of a wasted one."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import islice, takewhile
from statistics import fmean

from rewardsmith.recipe.schema import GuardSettings
from rewardsmith.rewards.metrics import Scaling
from rewardsmith.rewards.signal import Signal
from rewardsmith.runs.step_stats import Moments, StepStats
from rewardsmith.wording import join_with_and

# A long run compares thousands of pairs of windows, so a fall in accuracy must be well beyond chance.
_FALL_ERRORS, _RISE_ERRORS = 4.0, 2.0

_CURES = {
    "cut off": "the completions are cut off. Raise max_completion_length, or ask for shorter reasoning",
    "identical": "a group's completions are the same text. Raise temperature, top_p or top_k",
    "wrong": "every answer is wrong. Read the reasons in rollouts/. If they are fair, use easier data or a stronger "
    "model, or raise num_generations",
    "right": "every answer is right. Use harder data, or lower max_steps",
    "ungraded": "the completions could not be graded. The reasons are in rollouts/",
    "equal": "no reward tells the completions apart. Add one under `rewards:` that does, or raise num_generations",
}


@dataclass(frozen=True)
class Alert:
    guard: str
    message: str
    stops: bool = False


@dataclass
class Guards:
    settings: GuardSettings
    signal: Signal
    scaling: Scaling
    history: list[StepStats] = field(default_factory=list)
    """One for each step that generated completions."""
    said: set[str] = field(default_factory=set)

    def observe(self, stats: StepStats) -> list[Alert]:
        """A warning comes once in a run. A stop comes whenever its cause holds."""
        self.history.append(stats)
        warnings = (
            *self._flat_groups(),
            *self._cut_off(),
            *self._constant_rewards(),
            *self._reward_hacking(),
            *self._importance_ratio(),
        )
        alerts = [alert for alert in warnings if alert.guard not in self.said]
        self.said.update(alert.guard for alert in alerts)
        return alerts + list(islice([*self._failing_grading(), *self._no_gradient()], 1))

    @property
    def _window(self) -> list[StepStats]:
        return self.history[-self.settings.window :] if len(self.history) >= self.settings.window else []

    def _flat_groups(self) -> Iterator[Alert]:
        flat, groups = (sum(counts) for counts in zip((0, 0), *((v.flat, v.groups) for v in self._window), strict=True))
        if groups and self.settings.flat_groups and flat >= self.settings.flat_groups * groups:
            yield Alert(
                "flat_groups",
                f"{flat / groups:.0%} of the groups of the last {self.settings.window} steps have equal rewards, and "
                f"teach nothing. Mostly, {_cure(self._window)}.",
            )

    def _cut_off(self) -> Iterator[Alert]:
        cut, total = sum(each.cut_off for each in self._window), sum(each.completions for each in self._window)
        if total and self.settings.cut_off and cut >= self.settings.cut_off * total:
            yield Alert(
                "cut_off",
                f"{cut / total:.0%} of the completions of the last {self.settings.window} steps are cut off at "
                "max_completion_length. Raise it, or ask for shorter reasoning. A base model may never write the end "
                "token of a chat template: set prompt_format: text.",
            )

    def _importance_ratio(self) -> Iterator[Alert]:
        ratios = [stats.importance_ratio for stats in self._window if stats.importance_ratio is not None]
        lowest = self.settings.importance_ratio
        if ratios and lowest and not lowest <= fmean(ratios) <= 1 / lowest:
            yield Alert(
                "importance_ratio",
                f"the mean importance weight of the last {self.settings.window} steps is {fmean(ratios):.2f}, where 1 "
                "means that vLLM and the trainer agree. Below 1, gradient is being discarded. Set "
                "vllm_importance_sampling_mode: token_truncate and lora_dropout: 0. If they are set, check that vLLM "
                "has the trainer's weights and precision.",
            )

    def _constant_rewards(self) -> Iterator[Alert]:
        if not (steps := self.settings.constant_reward_steps):
            return
        for name, entry in self.signal.entries.items():
            graded = (each.rewards[name] for each in self.history if name in each.rewards and each.rewards[name].means)
            first = list(islice(graded, steps))
            if len(first) < steps or any(each.varies for each in first) or not entry.weight_at(self.history[-1].step):
                continue
            scores = Moments.of([mean for each in first for mean in each.means])
            state = (
                f"has been {scores.mean:g} for every completion" if scores.error < 1e-9 else "has not varied in a group"
            )
            if (gate := entry.options.requires) and scores.mean == 0:
                cure = f"It requires full marks on {gate}: see that those can be had"
            elif entry.has_full_marks(scores.mean):
                cure = f"The model already satisfies it, or it cannot fail: check or remove rewards.{name}"
            elif entry.traits.pays_for_layout:
                cure = "Show the layout's tags in system_prompt, and check `layout`"
            else:
                cure = f"Check the data and the options of rewards.{name}"
            yield Alert(
                f"constant_reward/{name}",
                f"{name} {state} in {steps} steps, so it teaches nothing. Its commonest reason: "
                f"{Counter(each.reason for each in first).most_common(1)[0][0]}. {cure}.",
            )

    def _reward_hacking(self) -> Iterator[Alert]:
        size, drop = self.settings.window, self.settings.accuracy_drop
        if not drop or len(self.history) % size or "reward_hacking" in self.said:
            return
        *earlier, latest = (self.history[start : start + size] for start in range(0, len(self.history), size))
        now = _accuracy(latest)
        for window in sorted(earlier, key=lambda window: -_accuracy(window).mean):
            then = _accuracy(window)
            if not (then.mean - now.mean >= drop and then.exceeds(now, _FALL_ERRORS)):
                continue
            if risen := [name for name in self.signal.entries if self._has_risen(name, window, latest)]:
                gate = next(name for name, entry in self.signal.entries.items() if entry.role == "correctness")
                bonuses = [name for name in risen if not self.signal.entries[name].traits.is_penalty]
                gating = f"Set `requires: {gate}` on {join_with_and(bonuses)}, or lower" if bonuses else "Lower"
                unscaling = " Also set scale_rewards: none." if self.scaling == "the total" else ""
                yield Alert(
                    "reward_hacking",
                    f"accuracy has fallen from {then.mean:.0%} to {now.mean:.0%} since step {window[-1].step}, while "
                    f"{join_with_and(risen)} rose: the model is trading right answers for shaping rewards. {gating} "
                    f"{join_with_and([f'rewards.{name}.weight' for name in risen])}.{unscaling} "
                    "`rewardsmith audit` shows what pays.",
                )
                return

    def _has_risen(self, name: str, earlier: Sequence[StepStats], later: Sequence[StepStats]) -> bool:
        entry = self.signal.entries[name]
        weight = entry.weight_at(later[-1].step)
        then, now = (
            Moments.of([weight * mean for each in window if name in each.rewards for mean in each.rewards[name].means])
            for window in (earlier, later)
        )
        return entry.role == "shaping" and now.exceeds(then, _RISE_ERRORS)

    def _failing_grading(self) -> Iterator[Alert]:
        if not (steps := self.settings.ungraded_steps):
            return
        for name in self.history[-1].rewards:
            recent = list(
                islice((each.rewards[name] for each in reversed(self.history) if name in each.rewards), steps)
            )
            if len(recent) == steps and all(each.ungraded >= self.settings.ungraded for each in recent):
                yield Alert(
                    "ungraded",
                    f"grading keeps failing: for {steps} steps in a row, {name} has left at least "
                    f"{self.settings.ungraded:.0%} of its completions ungraded. The reason: {recent[0].failure}. Mend "
                    "that, or raise guards.ungraded_steps.",
                    stops=True,
                )

    def _no_gradient(self) -> Iterator[Alert]:
        idle = list(takewhile(lambda each: not each.has_gradient, reversed(self.history)))
        if self.settings.no_gradient_steps and len(idle) >= self.settings.no_gradient_steps:
            cause = _cure(idle)
            if any(each.flat < each.groups for each in idle):
                cause = "the completions are cut off, and mask_truncated_completions drops them. Raise "
                cause += "max_completion_length"
            yield Alert(
                "no_gradient",
                f"no step has carried a gradient for {len(idle)} steps. Mostly, {cause}. To go on as it is, raise "
                "guards.no_gradient_steps.",
                stops=True,
            )


def _accuracy(window: Sequence[StepStats]) -> Moments:
    return Moments.of([share for each in window for share in each.accuracy])


def _cure(steps: Sequence[StepStats]) -> str:
    causes = sum((Counter(each.flat_causes) for each in steps), Counter[str]())
    return _CURES[max(causes, key=causes.__getitem__, default="equal")]
