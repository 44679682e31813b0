"""Watch training for the signs of a wasted run, such as flat groups or reward hacking, and warn or stop it."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import islice, takewhile
from statistics import fmean

from rewardsmith.recipe.schema import GuardSettings
from rewardsmith.rewards.entries import RewardEntry
from rewardsmith.rewards.metrics import Scaling
from rewardsmith.rewards.signal import Signal
from rewardsmith.runs.step_stats import Moments, RewardStats, StepStats
from rewardsmith.wording import join_with_and

# A long run compares thousands of pairs of windows, so a fall in accuracy must be well beyond chance.
_FALL_STANDARD_ERRORS = 4.0
_RISE_STANDARD_ERRORS = 2.0

_FLAT_GROUP_ADVICE = {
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
    """A guard's warning, or its reason to stop the run."""

    guard: str
    message: str
    stops: bool = False


@dataclass
class Guards:
    """Checks each step's statistics against those of the steps before it. A setting of None turns its guard off."""

    settings: GuardSettings
    signal: Signal
    scaling: Scaling
    history: list[StepStats] = field(default_factory=list)
    """The statistics of each step that generated completions."""
    warned: set[str] = field(default_factory=set)
    """The guards that have given their warning."""
    suggests_skipping: bool = True
    """False where `skip_flat_prompts` is already on, or cannot work."""

    def observe(self, stats: StepStats) -> list[Alert]:
        """Record a step, and return its alerts. A warning comes once in a run, a stop whenever its cause holds."""
        self.history.append(stats)
        warnings = (
            *self._flat_groups(),
            *self._cut_off(),
            *self._constant_rewards(),
            *self._reward_hacking(),
            *self._importance_ratio(),
        )
        new_warnings = [alert for alert in warnings if alert.guard not in self.warned]
        self.warned.update(alert.guard for alert in new_warnings)
        stops = [*self._failing_grading(), *self._no_gradient()]
        return new_warnings + stops[:1]

    @property
    def _window(self) -> list[StepStats]:
        """The latest `window` steps. It is empty until there are that many."""
        if len(self.history) < self.settings.window:
            return []
        return self.history[-self.settings.window :]

    def _flat_groups(self) -> Iterator[Alert]:
        flat = sum(stats.flat for stats in self._window)
        groups = sum(stats.groups for stats in self._window)
        if groups and self.settings.flat_groups and flat >= self.settings.flat_groups * groups:
            cause = _commonest_flat_cause(self._window)
            message = (
                f"{flat / groups:.0%} of the groups of the last {self.settings.window} steps have equal rewards, and "
                f"so no advantage. The most common cause: {_FLAT_GROUP_ADVICE[cause]}."
            )
            if cause in ("right", "wrong"):
                skipping = "set skip_flat_prompts: true, or " if self.suggests_skipping else ""
                message += f" To sample fewer such prompts, {skipping}run `rewardsmith filter`."
            yield Alert("flat_groups", message)

    def _cut_off(self) -> Iterator[Alert]:
        cut_off = sum(stats.cut_off for stats in self._window)
        completions = sum(stats.completions for stats in self._window)
        if completions and self.settings.cut_off and cut_off >= self.settings.cut_off * completions:
            yield Alert(
                "cut_off",
                f"{cut_off / completions:.0%} of the completions of the last {self.settings.window} steps are cut off "
                "at max_completion_length. Raise it, or ask for shorter reasoning. A base model may never write the "
                "end token of a chat template: set prompt_format: text.",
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
        """Warn of each reward that has not varied within any group, in the first steps in which it gave scores."""
        steps = self.settings.constant_reward_steps
        if not steps:
            return
        for name, entry in self.signal.entries.items():
            graded = (stats for stats in _stats_of_reward(name, self.history) if stats.means)
            earliest = list(islice(graded, steps))
            if len(earliest) < steps or any(stats.varies for stats in earliest):
                continue
            if entry.weight_at(self.history[-1].step):
                yield _constant_reward_alert(entry, earliest)

    def _reward_hacking(self) -> Iterator[Alert]:
        """At the end of each window, warn if accuracy has fallen since an earlier one while a shaping reward rose."""
        size = self.settings.window
        least_drop = self.settings.accuracy_drop
        window_has_ended = len(self.history) % size == 0
        if not least_drop or not window_has_ended or "reward_hacking" in self.warned:
            return
        windows = [self.history[start : start + size] for start in range(0, len(self.history), size)]
        latest = windows.pop()
        now = _accuracy(latest)
        for earlier in sorted(windows, key=lambda window: _accuracy(window).mean, reverse=True):
            then = _accuracy(earlier)
            has_fallen = then.mean - now.mean >= least_drop and then.exceeds(now, _FALL_STANDARD_ERRORS)
            if not has_fallen:
                continue
            risen = [entry for entry in self.signal.entries.values() if _is_rising_shaping(entry, earlier, latest)]
            if risen:
                yield Alert(
                    "reward_hacking",
                    f"accuracy has fallen from {then.mean:.0%} to {now.mean:.0%} since step {earlier[-1].step}, while "
                    f"{join_with_and([entry.name for entry in risen])} rose: the model is trading right answers for "
                    f"shaping rewards. {self._hacking_advice(risen)} `rewardsmith audit` shows which cheats score "
                    "well.",
                )
                return

    def _hacking_advice(self, risen: Sequence[RewardEntry]) -> str:
        weights = join_with_and([f"rewards.{entry.name}.weight" for entry in risen])
        bonuses = [entry.name for entry in risen if not entry.traits.is_penalty]
        if bonuses:
            gate = self.signal.correctness_entries[0].name
            advice = f"Set `requires: {gate}` on {join_with_and(bonuses)}, or lower {weights}."
        else:
            advice = f"Lower {weights}."
        if self.scaling == "the total":
            advice += " Also set scale_rewards: none."
        return advice

    def _failing_grading(self) -> Iterator[Alert]:
        steps = self.settings.ungraded_steps
        if not steps:
            return
        for name in self.history[-1].rewards:
            newest_first = _stats_of_reward(name, reversed(self.history))
            recent = list(islice(newest_first, steps))
            if len(recent) < steps:
                continue
            share = self.settings.no_verdict
            if share and all(stats.no_verdict >= share for stats in recent):
                yield Alert(
                    "no_verdict",
                    f"for {steps} steps in a row, {name} has given no verdict on at least {share:.0%} of the "
                    f"completions that it was asked about, and those score as wrong. The reason: "
                    f"{recent[0].why_no_verdict}. Fix that, or raise guards.no_verdict.",
                    stops=True,
                )
            if all(stats.ungraded >= self.settings.ungraded for stats in recent):
                yield Alert(
                    "ungraded",
                    f"grading keeps failing: for {steps} steps in a row, {name} has left at least "
                    f"{self.settings.ungraded:.0%} of its completions ungraded. The reason: {recent[0].failure}. Fix "
                    "that, or raise guards.ungraded_steps.",
                    stops=True,
                )

    def _no_gradient(self) -> Iterator[Alert]:
        idle = list(takewhile(lambda stats: not stats.has_gradient, reversed(self.history)))
        if not self.settings.no_gradient_steps or len(idle) < self.settings.no_gradient_steps:
            return
        if any(stats.flat < stats.groups for stats in idle):
            advice = (
                "the completions are cut off, and mask_truncated_completions drops them. Raise max_completion_length"
            )
        else:
            advice = _FLAT_GROUP_ADVICE[_commonest_flat_cause(idle)]
        yield Alert(
            "no_gradient",
            f"no step has carried a gradient for {len(idle)} steps. The most common cause: {advice}. To continue "
            "anyway, raise guards.no_gradient_steps.",
            stops=True,
        )


def _stats_of_reward(name: str, steps: Iterable[StepStats]) -> Iterator[RewardStats]:
    """Yield one reward's statistics, from those of the steps in which it applied."""
    return (stats.rewards[name] for stats in steps if name in stats.rewards)


def _constant_reward_alert(entry: RewardEntry, steps: Sequence[RewardStats]) -> Alert:
    scores = Moments.of([mean for stats in steps for mean in stats.means])
    state = "has not varied in a group"
    if scores.error < 1e-9:
        state = f"has been {scores.mean:g} for every completion"

    if entry.options.requires and scores.mean == 0:
        advice = f"It requires full marks on {entry.options.requires}: check that the model can earn them"
    elif entry.has_full_marks(scores.mean):
        advice = f"The model already satisfies it, or it cannot fail: check or remove rewards.{entry.name}"
    elif entry.traits.pays_for_layout:
        advice = "Show the layout's tags in system_prompt, and check `layout`"
    else:
        advice = f"Check the data and the options of rewards.{entry.name}"

    reason, _ = Counter(stats.reason for stats in steps).most_common(1)[0]
    return Alert(
        f"constant_reward/{entry.name}",
        f"{entry.name} {state} in {len(steps)} steps, so it teaches nothing. Its most common reason: {reason}. "
        f"{advice}.",
    )


def _is_rising_shaping(entry: RewardEntry, earlier: Sequence[StepStats], later: Sequence[StepStats]) -> bool:
    """Return whether this is a shaping reward that scores higher in the later steps, with its latest weight in both."""
    if entry.role != "shaping":
        return False
    weight = entry.weight_at(later[-1].step)

    def weighted_score(steps: Sequence[StepStats]) -> Moments:
        return Moments.of([weight * mean for stats in _stats_of_reward(entry.name, steps) for mean in stats.means])

    return weighted_score(later).exceeds(weighted_score(earlier), _RISE_STANDARD_ERRORS)


def _accuracy(window: Sequence[StepStats]) -> Moments:
    return Moments.of([share for stats in window for share in stats.accuracy])


def _commonest_flat_cause(steps: Sequence[StepStats]) -> str:
    """Return the commonest cause of flat groups in these steps, as a key of `_FLAT_GROUP_ADVICE`."""
    causes: Counter[str] = Counter()
    for stats in steps:
        causes.update(stats.flat_causes)
    return max(causes, key=lambda cause: causes[cause], default="equal")
