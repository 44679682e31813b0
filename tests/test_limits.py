import pytest

from rewardsmith import limits
from rewardsmith.data.files import read_table
from rewardsmith.errors import InputError
from rewardsmith.recipe.load import load_recipe

REWARDS = "rewards: {accuracy: 1}\n"
LAUGHS = "a0: &a0 x\n" + "".join(f"a{n + 1}: &a{n + 1} [{f'*a{n}, ' * 9}]\n" for n in range(9))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("#" * limits.RECIPE_BYTES, "larger than 250,000 bytes"),
        (LAUGHS, "more than 100,000 values"),
        (f"a: &a {'x' * 200_000}\nb: [{'*a, ' * 60}]", "10,000,000 characters"),
        (f"a: {'[' * 33}{']' * 33}", "past 32 levels"),
        (f"a: {'[' * 100_000}", "past 32 levels"),
        ("a: &a [*a]", "an alias refers to itself"),
    ],
    ids=lambda text: text[:20],
)
def test_a_recipe_past_a_limit_is_refused(write, text, message):
    with pytest.raises(InputError, match=message):
        load_recipe(write("r.yaml", REWARDS + text))


def test_a_chain_of_extends_ends_at_its_limit(write):
    files = [write(f"{n}.yaml", f"extends: {n - 1}.yaml" if n else REWARDS) for n in range(limits.RECIPE_FILES + 1)]
    assert list(load_recipe(files[-2]).signal.entries) == ["accuracy"]
    with pytest.raises(InputError, match="more than 16 files"):
        load_recipe(files[-1])


@pytest.mark.parametrize("column", ["completion", "prompt"])
def test_a_text_past_the_limit_is_refused(score, column):
    with pytest.raises(InputError, match=f"line 2: the {column} has 4,000,001 characters"):
        score({"format": 1}, *({"completion": "", column: "x" * (limits.TEXT_CHARACTERS + more)} for more in (0, 1)))


def test_a_row_past_the_limit_is_refused(write, monkeypatch):
    monkeypatch.setattr(limits, "ROW_CHARACTERS", 100)
    with pytest.raises(InputError, match="line 3: the row has 122 characters"):
        read_table(write("a.jsonl", [{"a": ["x" * 60] * count} for count in (1, 1, 2)]), [])


@pytest.mark.parametrize(
    "tests",
    [
        {"test_list": ["assert f()"] * 10_001},
        {"input_output": {"inputs": ["1"] * 10_001, "outputs": ["1"] * 10_001}},
        {"test": "".join(f"assert f({number})\n" for number in range(10_001))},
    ],
    ids=lambda tests: next(iter(tests)),
)
def test_a_row_with_too_many_tests_is_ungraded_whatever_the_completion(score, sandbox, tests):
    (result,) = score({"code_execution": {"sandbox": sandbox}}, {"completion": "no code"} | tests)
    assert (result.reward, "10,001 tests are more than the limit" in result.why["code_execution"]) == (None, True)
