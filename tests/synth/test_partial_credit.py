"""A verifier that pays the share of fields that are right."""

import json

import pytest
from verifiers import verifier

from rewardsmith.errors import InputError

PEOPLE = [{"name": f"n{n}", "age": 20 + n, "tags": [f"a{n}", f"b{n}"]} for n in range(30)]


def call(name="book", **arguments):
    return f"<tool_call>{json.dumps({'name': name, 'arguments': arguments})}</tool_call>"


@pytest.mark.parametrize(
    ("answer", "share"),
    [
        ('{"name": "n0", "age": 20, "tags": ["a0", "b0"]}', 1),
        ('{"name": "n0", "age": 21, "tags": ["a0", "b0"]}', 3 / 4),
        ('{"name": "n0"}', 1 / 4),
        ('{"name": "n0", "age": 20, "tags": ["a0", "b0"], "more": 1}', 4 / 5),
        ('{"name": "n0", "age": 20, "tags": ["a0", "a0", "a0", "b0"]}', 3 / 6),
        ('{"name": "n0", "age": 21, "age": 20}', 0),
        ('{"name": "n0"} or {"age": 20}', 0),
        ("{}", 0),
    ],
)
def test_json_fields(answer, share):
    golds = [json.dumps(person) for person in PEOPLE]
    assert verifier(golds, partial_credit=True)(completions=[answer], output=golds[:1]) == [share]
    assert verifier(golds)(completions=[answer], output=golds[:1]) == [share == 1]


@pytest.mark.parametrize(
    ("answer", "share"),
    [
        (call(city="c0", nights=0), 1),
        (call(city="c0", nights=9), 2 / 3),
        (call(city="c0", nights=0, pets=True), 3 / 4),
        (call(city="c0", nights=0) * 2, 3 / 6),
        (call(city="c0", nights=9) + call(city="c9", nights=0), 2 / 6),
        ('[book(city="c0", nights=9, nights=0)]', 0),
        ("<function=book><parameter=city>c0</parameter>" + "<parameter=nights>0</parameter>" * 2 + "</function>", 0),
        (call("cancel", city="c0", nights=0), 0),
    ],
)
def test_tool_calls(answer, share):
    golds = [call(city=f"c{n}", nights=n) for n in range(30)]
    assert verifier(golds, partial_credit=True)(completions=[answer], output=golds[:1]) == [share]


def test_other_golds_are_refused():
    with pytest.raises(InputError, match="partial credit is for JSON and tool calls"):
        verifier([str(n) for n in range(30)], partial_credit=True)


def test_a_recipe_pays_it_and_counts_only_a_whole_answer_as_right(cli, write):
    write("people.jsonl", [{"prompt": f"Who is {n}?", "answer": json.dumps(person)} for n, person in enumerate(PEOPLE)])
    recipe = write("r.yaml", {"dataset_name": "people.jsonl", "rewards": {"verifier": {"partial_credit": True}}})
    rows = write("rows.jsonl", [{"answer": json.dumps(PEOPLE[0]), "completion": '{"name": "n0", "age": 20}'}])
    scored = json.loads(cli("score", "--config", recipe, rows)[1])
    assert (scored["reward"], scored["correct"]) == (0.5, False)
    assert scored["why"]["verifier"].startswith("2 of 4 fields are right")
    assert cli("audit", "--config", recipe)[0] == 0
