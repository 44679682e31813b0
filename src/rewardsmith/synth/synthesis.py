"""Turn reference answers into a verifier: detect their family, infer its settings, write it, and test it."""

import hashlib
import math
import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import asdict, dataclass, field, replace
from typing import Annotated, Any, Self

from pydantic import AfterValidator, Field, model_validator

from rewardsmith.answers.gold import gold_text
from rewardsmith.errors import InputError
from rewardsmith.options import Options
from rewardsmith.synth.calibrate import Calibration, Example, calibrate
from rewardsmith.synth.detect import FAMILIES, THRESHOLD, Detection, Kind, detect
from rewardsmith.synth.families.numeric import NumericSpec
from rewardsmith.synth.family import Family, is_majority
from rewardsmith.synth.load import load_source
from rewardsmith.synth.render import render
from rewardsmith.synth.spec import Spec

DEFAULT_FIELDS = ("output", "answer", "solution")
MIN_REFERENCES = 5
MIN_GOLDS_ACCEPTED = 0.9
_DETECTION_SAMPLE = 2000
_MOST_PROMPTS_READ = 20_000
_CALIBRATION_SAMPLE = 100
_HELD_OUT_SHARE = 0.2
_FORCED_THRESHOLD = 0.5
"""The confidence that a family needs when the user names it."""
_FREE_TEXT_ADVICE = (
    "For names and short phrases, use the `short_answer` reward; for longer text, `llm_judge` or "
    "`embedding_similarity`."
)


def _check_tolerance(text: str) -> str:
    try:
        if 0 <= float(text.removesuffix("%")) < math.inf:
            return text
    except ValueError:
        pass
    raise ValueError(f"{text!r} is neither a distance such as 0.01 nor a share such as 1%.")


class SynthOptions(Options):
    kind: Kind = "auto"
    """The family of the golds. `auto` detects it."""
    tolerance: Annotated[str, AfterValidator(_check_tolerance)] | None = None
    """How far a number may be from its gold: a distance such as 0.01, or a share such as 1%."""
    min_discrimination: float = Field(0.5, ge=0, le=1)
    """Refuse a verifier that tells right from wrong less well than this."""
    shape_only: bool = False
    """Check only the answer's form, and not that it equals the gold."""
    partial_credit: bool = Field(default=False, exclude_if=lambda is_set: not is_set)
    """For JSON and tool calls: pay a wrong answer the share of its fields that are right."""

    @model_validator(mode="after")
    def _a_tolerance_needs_a_gold(self) -> Self:
        if self.shape_only and self.tolerance:
            raise ValueError("a tolerance has no effect when only the shape is checked. Remove one of them.")
        if self.shape_only and self.partial_credit:
            raise ValueError("partial credit has no effect when only the shape is checked. Remove one of them.")
        return self


@dataclass(frozen=True, slots=True)
class Reference:
    """One row's gold as text, and its prompt, which `str` turns into text."""

    gold: str
    prompt: object = ""

    @property
    def prompt_start(self) -> str:
        return str(self.prompt)[:2000]


def gold_of(cell: object, from_arrow: bool) -> str:
    """Return a cell's gold as text. `from_arrow` drops the null keys that Arrow adds to a mapping."""
    return gold_text(_without_nulls(cell) if from_arrow else cell)


@dataclass(frozen=True)
class Synthesis:
    """The result of `synthesize`. After an early refusal, the fields of the later stages are empty."""

    references: int
    refusal: str | None = None
    """Why no verifier should be written, or None if it passed."""
    detection: Detection | None = None
    spec: Spec | None = None
    source: str = ""
    calibrations: dict[str, Calibration] = field(default_factory=dict)

    @property
    def discrimination(self) -> float | None:
        """The lowest discrimination among the calibrations."""
        return min((calibration.discrimination for calibration in self.calibrations.values()), default=None)

    def mistakes(self, limit: int) -> list[Example]:
        """Return at most `limit` misjudged examples, taking one of each kind in turn."""
        examples = [example for calibration in self.calibrations.values() for example in calibration.mistakes]
        seen_by_kind: Counter[str] = Counter()
        rank_in_kind = {}
        for example in dict.fromkeys(examples):
            rank_in_kind[example] = seen_by_kind[example.kind]
            seen_by_kind[example.kind] += 1
        return sorted(rank_in_kind, key=rank_in_kind.__getitem__)[:limit]

    def as_record(self) -> dict[str, Any]:
        """Return the result as plain data, for a JSON report."""
        reported = ("references", "discrimination", "positives", "negatives")
        return {
            "passed": self.refusal is None,
            "refusal": self.refusal,
            "references": self.references,
            "kind": self.detection.family.name if self.detection and self.spec else None,
            "confidence": self.detection and self.detection.confidence,
            "spec": self.spec and vars(self.spec),
            "discrimination": self.discrimination,
            "calibration": {
                name: {key: getattr(calibration, key) for key in reported}
                for name, calibration in self.calibrations.items()
            },
            "failing_examples": [asdict(example) for example in self.mistakes(20)],
        }


def synthesize(references: Sequence[Reference], column: str, options: SynthOptions) -> Synthesis:
    """Write and test a verifier for the golds of one column, or give the reason why none should be used."""
    result = Synthesis(len(references))
    if len(references) < MIN_REFERENCES:
        return replace(result, refusal=f"too few references: {len(references)}. Give at least {MIN_REFERENCES}.")
    references = _shuffled(references)
    golds = [reference.gold for reference in references]

    detection = _choose_family(references[:_DETECTION_SAMPLE], column, options.kind)
    result = replace(result, detection=detection)
    threshold = THRESHOLD if options.kind == "auto" else _FORCED_THRESHOLD
    if detection.confidence < threshold:
        return replace(result, refusal=_why_no_family_fits(detection, golds, options.kind))

    family = detection.family
    different_gold = _one_unlike_the_first(family, golds)
    if not different_gold:
        return replace(
            result, refusal="the references are all alike, so a constant answer would pass. Give varied ones."
        )
    other_golds = [*golds[: 2 * _CALIBRATION_SAMPLE], different_gold]

    def build_and_calibrate(known: Sequence[str], tested: Sequence[str]) -> tuple[Spec, str, Calibration]:
        spec = _with_tolerance(family.induce(known), options.tolerance, family)
        source = render(family.name, spec, column, options.shape_only)
        calibration = calibrate(load_source(source), family, spec, tested, other_golds, options.shape_only)
        return spec, source, calibration

    spec, source, on_seen = build_and_calibrate(golds, golds[:_CALIBRATION_SAMPLE])
    calibrations = {"references": on_seen}

    # That verifier has seen every reference. A second one, built without some, shows how it will do on new golds.
    held_out_count = min(math.ceil(_HELD_OUT_SHARE * len(golds)), _CALIBRATION_SAMPLE)
    held_out = [gold for gold in golds[:held_out_count] if family.reads(gold)]
    if held_out:
        _, _, on_held_out = build_and_calibrate(golds[held_out_count:], held_out)
        calibrations["held out"] = on_held_out

    if options.partial_credit:
        spec = _with_partial_credit(spec, family)
        source = render(family.name, spec, column, options.shape_only)
    result = replace(result, spec=spec, source=source, calibrations=calibrations)
    for name, calibration in calibrations.items():
        refusal = _why_calibration_fails(calibration, name, options.min_discrimination)
        if refusal:
            return replace(result, refusal=refusal)
    return result


def _with_partial_credit(spec: Any, family: Family) -> Spec:
    """Switch partial credit on. This follows calibration, which tests only whether right and wrong are told apart."""
    if not hasattr(spec, "partial_credit"):
        raise InputError(f"partial credit is for JSON and tool calls, and these golds are {family.name}. Remove it.")
    with_credit: Spec = replace(spec, partial_credit=True)
    return with_credit


def _shuffled(references: Sequence[Reference]) -> list[Reference]:
    """Shuffle the references into an order that does not depend on the one they came in."""
    if len(references) <= _MOST_PROMPTS_READ:
        references = sorted(references, key=lambda reference: reference.prompt_start)
    ordered = sorted(references, key=lambda reference: reference.gold)
    indices = sorted(range(len(ordered)), key=lambda index: hashlib.sha256(b"%d" % index).digest())
    return [ordered[index] for index in indices]


def _choose_family(sample: Sequence[Reference], column: str, kind: Kind) -> Detection:
    """Detect the family, or measure the confidence of the one that the user named."""
    golds = [reference.gold for reference in sample]
    if kind == "auto":
        hints = [f"{column} {reference.prompt_start}" for reference in sample]
        return detect(golds, hints)
    family = FAMILIES[kind]
    return Detection(family, family.confidence(golds))


def _one_unlike_the_first(family: Family, golds: Sequence[str]) -> str | None:
    """Find a gold of this family that means something other than the first one does."""
    readable = (gold for gold in dict.fromkeys(golds) if family.reads(gold))
    first_meaning = family.meaning(family.answer(next(readable)))
    for gold in readable:
        if family.meaning(family.answer(gold)) != first_meaning:
            return gold
    return None


def _with_tolerance(spec: Spec, tolerance: str | None, family: Family) -> Spec:
    if tolerance is None:
        return spec
    if not isinstance(spec, NumericSpec):
        raise InputError(f"a tolerance is for numeric golds, but these are {family.name}. Remove it, or set `kind`.")
    amount = float(tolerance.removesuffix("%"))
    if tolerance.endswith("%"):
        return replace(spec, absolute_tolerance=0.0, relative_tolerance=amount / 100)
    return replace(spec, absolute_tolerance=amount, relative_tolerance=0.0)


def _why_no_family_fits(detection: Detection, golds: Sequence[str], kind: Kind) -> str:
    family = detection.family
    sample = golds[:_DETECTION_SAMPLE]
    misfit = ""
    for gold in sample:
        if not family.reads(gold):
            misfit = f" One that does not fit: {gold!r:.100}."
            break
    if kind != "auto":
        return f"the golds are not {kind}: the confidence is {detection.confidence:.2f}.{misfit} Leave `kind` out."

    are_mostly_words = is_majority(re.search(r"[^\W\d_]{3}", gold) for gold in sample)
    if are_mostly_words and detection.confidence < 0.5:
        return (
            f"the golds are free text, which has many right wordings, so no rule can verify it. {_FREE_TEXT_ADVICE} "
            "If they are labels, give more references, so that each label appears at least twice."
        )

    nearest = ""
    if detection.confidence:
        nearest = (
            f" The nearest is {family.name}, with a confidence of {detection.confidence:.2f} of {THRESHOLD} needed."
            f"{misfit}"
        )
    return f"no family fits the golds.{nearest} Split mixed golds by task, or set `kind`. {_FREE_TEXT_ADVICE}"


def _why_calibration_fails(calibration: Calibration, name: str, minimum: float) -> str | None:
    where = "" if name == "references" else " that were held out for testing"
    if calibration.golds_accepted < MIN_GOLDS_ACCEPTED:
        return (
            f"the verifier accepts {calibration.golds_accepted:.0%} of the golds{where}, and needs "
            f"{MIN_GOLDS_ACCEPTED:.0%}. Remove the golds of another kind, or give more references."
        )
    if calibration.discrimination <= 0 or calibration.discrimination < minimum:
        return (
            f"discrimination is {calibration.discrimination:.2f} on the references{where}, and must be above 0 and at "
            f"least {minimum:g}. The verifier {_main_weakness(calibration)}."
        )
    return None


def _main_weakness(calibration: Calibration) -> str:
    """Describe the kind of example that the verifier misjudged most often, and what to do about it."""
    worst = calibration.worst_negative
    accepted = calibration.negatives[worst]
    weakest = min(calibration.positives, key=calibration.positives.__getitem__)
    rejected = 1 - calibration.positives[weakest]
    if rejected > accepted:
        return f"rejects {rejected:.0%} of one kind of right answer: {weakest}. Check `kind` and the golds"
    return f"accepts {accepted:.0%} of one kind of wrong answer: {worst}. Narrow any tolerance, or check `kind`"


def _without_nulls(value: object) -> object:
    """Drop the null values, because Arrow gives each mapping in a column every key, with null where it had none."""
    if isinstance(value, dict):
        return {key: _without_nulls(item) for key, item in value.items() if item is not None}
    if isinstance(value, list):
        return [_without_nulls(item) for item in value]
    return value
