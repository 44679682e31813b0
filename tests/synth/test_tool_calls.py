"""Calls in each model family's own form. The examples are model-written and model-labelled."""

import json
from pathlib import Path

import pytest
from verifiers import verifier

ARGUMENTS = '{"city": "Oslo", "days": 3}'
GOLD = f'{{"name": "get_weather", "arguments": {ARGUMENTS}}}'
FORMS = {
    "Llama 3.2": '[get_weather(city="Oslo", days=3)]',
    "Gemma": "```tool_code\nget_weather(city='Oslo', days=3)\n```",
    "Llama 3.1": f"<function=get_weather>{ARGUMENTS}</function>",
    "Mistral": f"[TOOL_CALLS]get_weather[ARGS]{ARGUMENTS}",
    "early Mistral": f"[TOOL_CALLS] [{GOLD}]",
    "Qwen3-Coder": "<tool_call>\n<function=get_weather>\n<parameter=city>\nOslo\n</parameter>\n<parameter=days>\n3\n"
    "</parameter>\n</function>\n</tool_call>",
    "MiniMax": '<invoke name="get_weather">\n<parameter name="city">Oslo</parameter>\n'
    '<parameter name="days">3</parameter>\n</invoke>',
    "GLM": "<tool_call>get_weather\n<arg_key>city</arg_key>\n<arg_value>Oslo</arg_value>\n<arg_key>days</arg_key>\n"
    "<arg_value>3</arg_value>\n</tool_call>",
    "gpt-oss": f"<|channel|>commentary to=functions.get_weather <|constrain|>json<|message|>{ARGUMENTS}<|call|>",
    "Kimi": f"<|tool_call_begin|>functions.get_weather:0<|tool_call_argument_begin|>{ARGUMENTS}<|tool_call_end|>",
    "DeepSeek V3": f"<｜tool▁call▁begin｜>function<｜tool▁sep｜>get_weather\n```json\n{ARGUMENTS}\n```",
    "DeepSeek V3.1": f"<｜tool▁call▁begin｜>get_weather<｜tool▁sep｜>{ARGUMENTS}<｜tool▁call▁end｜>",
}


def rows_of(file):
    return [json.loads(line) for line in Path(__file__).with_name(file).read_text(encoding="utf-8").splitlines()]


@pytest.fixture(scope="module", params=[False, True], ids=["gold", "shape"])
def reward_fn(request):
    return verifier([row["answer"] for row in rows_of("tool_call_refs.jsonl")], shape_only=request.param)


@pytest.mark.parametrize("form", FORMS)
def test_a_call_counts_in_any_form_and_so_does_a_second(reward_fn, form):
    call = FORMS[form]
    completions = [call, f"Let me look.\n{call}", call.replace("city", "town"), f"{call}\nWait.\n{call}"]
    assert reward_fn(completions, answer=[GOLD] * 4) == [1, 1, 0, 0]


def test_a_call_that_follows_another_at_once_counts(reward_fn):
    assert reward_fn([GOLD + GOLD], answer=[GOLD]) == [0]


def test_the_cases():
    reward_fn, cases = verifier([row["answer"] for row in rows_of("tool_call_refs.jsonl")]), rows_of("tool_calls.jsonl")
    scores = reward_fn([case["sample"]["completion"] for case in cases], answer=[GOLD] * len(cases))
    assert scores == [case["expect"] for case in cases]


@pytest.mark.parametrize("arguments", ['"Oslo", 3', 'city=open("canary", "w"), days=3', 'city="Oslo", days=1 + 2'])
def test_python_arguments_must_be_named_literals_and_are_never_run(reward_fn, arguments, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert (reward_fn([f"[get_weather({arguments})]"], answer=[GOLD]), list(tmp_path.iterdir())) == ([0], [])


@pytest.mark.parametrize(("city", "expected"), [("5 Main Street", 1), ("Oslo", 0), ("git checkout Main", 0)])
def test_only_a_name_of_several_words_is_the_same_in_lower_case(city, expected):
    reward_fn = verifier([row["answer"] for row in rows_of("tool_call_refs.jsonl")])
    assert reward_fn([GOLD.replace("Oslo", city.lower())], answer=[GOLD.replace("Oslo", city)]) == [expected]
