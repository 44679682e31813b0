"""Detection, induction and calibration."""

import json
import uuid

import pytest
from verifiers import synthesis, verifier

from rewardsmith.synth import synthesis as stages
from rewardsmith.synth.families.numeric import NumericSpec

N = range(1, 31)
CALL = '{{"name": "add", "arguments": {{"a": {}}}}}'


@pytest.mark.parametrize(
    ("golds", "family"),
    [
        ([n * 7 - 50 for n in N], "numeric"),
        ([f"${n * 1234:,}.50" for n in N], "numeric"),
        ([f"{n} km" for n in N], "numeric"),
        ([n % 2 for n in N], "numeric"),
        ([f"{n * 3301:05d}" for n in N], "regex"),
        ([f"{n % 12 + 1:02d}/{n % 28 + 1:02d}" for n in N], "regex"),
        ([f"user.{n}@example.{'org' if n % 2 else 'co.uk'}" for n in N], "regex"),
        ([str(uuid.uuid5(uuid.NAMESPACE_OID, str(n))) for n in N], "regex"),
        ([f"1.{n}.{n % 3}" for n in N], "regex"),
        ([f"https://example.org/a{n}?q={n}" for n in N], "regex"),
        (["AB", "AC", "BD", "ACD", "BC", "ABD"] * 5, "choice"),
        ([{"a": f"<answer>{n}</answer>"} for n in N], "json_schema"),
        ([CALL.format(f'"{n}</think>"') for n in N], "tool_call"),
        ([CALL.format(f"{n}.12345678901234567891e5000") for n in N], "tool_call"),
        ([n % 2 == 0 for n in N], "choice"),
        ([f"({'ABC'[n % 3]})" for n in N], "choice"),
        ([f"Because of {n}, the answer is {'ABCD'[n % 4]}." for n in N], "choice"),
        ([["A", "A, C", "B, C", "BD"][n % 4] for n in N], "choice"),
        ([f"\\sqrt{{{n}}}" if n % 5 == 0 else n for n in N], "math"),
        ([f"[{n}, {n + 1}{')' if n % 2 else ']'}" for n in N], "math"),
        ([[n, n + 1] for n in N], "json_schema"),
        ([{"name": "Dara", "age": n} for n in N], "json_schema"),
        ([repr({"n": n, "ok": True}) for n in N], "json_schema"),
        ([f"<tool_call>\n{CALL.format(n)}\n</tool_call>" if n % 6 else "No tool is needed." for n in N], "tool_call"),
        ([[{"role": "assistant", "tool_calls": [{"function": json.loads(CALL.format(n))}]}] for n in N], "tool_call"),
    ],
)
def test_the_family_is_detected_and_its_verifier_accepts_each_gold_alone(golds, family):
    assert synthesis(golds).detection.family.name == family
    reward_fn, texts = verifier(golds), [stages.gold_of(gold, False) for gold in golds]
    assert reward_fn(texts, answer=golds) == [1] * len(golds)
    assert reward_fn(texts[1:], answer=golds[:-1]) == [0] * (len(golds) - 1)


def test_the_prompts_settle_what_digits_alone_cannot():
    assert synthesis([90000 + n for n in N], "What is the ZIP code?").detection.family.name == "regex"
    assert synthesis([f"{n * 30:03d}" for n in N], "Find $m + n$.").detection.family.name == "numeric"


@pytest.mark.parametrize(
    ("golds", "options", "why"),
    [
        ([1, 2, 3], {}, "too few"),
        (["7", "7.0", "14/2"] * 4, {}, "all alike"),
        ([n if n % 2 else {"n": n} for n in N], {}, "no family fits"),
        ([f"Order {n} is on its way to you." for n in N], {}, "embedding_similarity"),
        ([f"Order {n} is on its way to you." for n in N], {"kind": "regex"}, "not regex"),
        ([n if n % 6 else "Nobody knows for sure" for n in N], {}, "of the golds"),
        ([CALL.format(n) if n % 3 else f"<tool>add {n}" for n in N], {}, "no family fits"),
        (N, {"tolerance": "100"}, "discrimination is 0.00"),
        (N, {"tolerance": "100", "min_discrimination": 0}, "above 0"),
        (N, {"tolerance": "1", "min_discrimination": 0.99}, "another row's gold"),
        ([f"{n}e-12" for n in N], {"tolerance": "1e-6"}, "discrimination"),
        # Each row has a tool of its own, so the twin that has not seen a row refuses its gold.
        ([CALL.format(n).replace("add", f"f{n}") for n in N], {"shape_only": True}, "held out"),
    ],
)
def test_refusals(golds, options, why):
    assert why in synthesis(golds, **options).refusal


def test_one_dirty_row_refuses_no_sound_set():
    assert [count for count in range(10, 40) if synthesis([*range(count), "n/a"]).refusal] == []


def test_calibration_catches_a_verifier_that_checks_only_the_shape(monkeypatch):
    render = stages.render
    monkeypatch.setattr(stages, "render", lambda family, spec, field, _: render(family, spec, field, True))
    assert synthesis(N).discrimination == 0


def test_a_tolerance_is_a_distance_or_a_share():
    golds, answers = [n * 100 for n in N], ["100.5", "101", "101.5"]
    assert verifier(golds)(answers, answer=[100] * 3) == [0, 0, 0]
    assert verifier(golds, tolerance="0.5")(answers, answer=[100] * 3) == [1, 0, 0]
    assert verifier(golds, tolerance="1%")(answers, answer=[100] * 3) == [1, 1, 0]


def test_only_golds_that_a_program_printed_get_a_tolerance_unasked():
    assert synthesis([n**0.5 * 1e-20 for n in N]).spec == NumericSpec(0, 1e-6, False)
    assert synthesis([f"{n}2345678.91" for n in N]).spec == NumericSpec(0, 0, False)


def test_a_schema_has_optional_and_nullable_keys_enums_and_nesting():
    golds = [
        {"size": "SL"[n % 2], "note": None if n % 2 else f"n{n}", "items": [{"qty": n, "kg": n / 2}]}
        | ({"gift": True} if n % 3 else {})
        for n in N
    ]
    closed = {"type": "object", "additionalProperties": False}
    item = {"properties": {"kg": {"type": "number"}, "qty": {"type": "integer"}}, "required": ["kg", "qty"], **closed}
    properties = {
        "gift": {"type": "boolean"},
        "items": {"type": "array", "items": item, "minItems": 1},
        "note": {"type": ["null", "string"]},
        "size": {"type": "string", "enum": ["L", "S"]},
    }
    assert synthesis(golds).spec.schema == {"properties": properties, "required": ["items", "note", "size"], **closed}


def test_keys_that_are_data_are_left_open():
    assert verifier([{f"word{n}": n} for n in N], shape_only=True)(['{"new": 1}', '{"new": "1"}']) == [1, 0]


@pytest.mark.parametrize(
    ("golds", "pattern"),
    [
        ([f"INV-{n * n}" for n in N], "INV-[0-9]{1,3}"),
        ([f"#{n * 987654321 % 16**6:06x}" for n in N], r"\#[0-9a-f]{6}"),
        ([f"{'AB'[n % 2] * (2 + n % 2)}{n:02d}" for n in N], "[A-Z]{2,3}[0-9]{2}"),
    ],
)
def test_a_pattern_is_strict(golds, pattern):
    assert synthesis(golds).spec.pattern == pattern


def test_the_same_references_in_any_order_give_the_same_bytes():
    golds = [{"a": n, "b": "xyz"[n % 3]} if n % 2 else {"c": [n], "a": n} for n in N]
    assert synthesis(golds).source == synthesis(golds[::-1]).source
