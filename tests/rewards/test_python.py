import pytest

from rewardsmith.errors import InputError


@pytest.fixture
def own(score, write):
    def own(source, *rows, **options):
        write("own.py", source)
        return score({"own": {"type": "python", "function": "own.py:f", **options}}, *rows)

    return own


def test_it_gets_trls_arguments_the_columns_and_its_constants(own):
    source = (
        "def f(prompts, completions, bonus, scale):\n    return [len(prompts[0] + completions[0]) * scale + bonus[0]]"
    )
    assert own(source, {"prompt": "ab", "completion": "c", "bonus": 0.5}, kwargs={"scale": 10})[0].reward == 30.5


def test_it_may_be_async_and_return_an_array(own):
    source = "import numpy\nasync def f(completions, **kwargs):\n    return numpy.ones(len(completions))"
    assert [result.reward for result in own(source, "a", "b")] == [1, 1]


def test_a_module_can_be_named(score, write, monkeypatch):
    monkeypatch.chdir(write("team/graders.py", "def f(completions):\n    return [2.0]").parent.parent)
    assert score({"python": {"function": "team.graders:f"}}, "a")[0].reward == 2


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("def f(completions): return [1]", "returned 1 scores for 2 completions"),
        ("def f(completions): return 1.0", "returned a float for 2 completions"),
        ("def f(completions): return ['1', '1']", "returned '1' as a score"),
        ("def f(completions, gold): return gold", "reads the column 'gold'"),
        ("def f(completions, prompt): return []", "Take `prompts`"),
        ("def f(): return []", "has no parameter 'completions'"),
        ("def f(completions, /): return []", "by keyword"),
        ("def g(completions): return []", "has no function 'f'"),
        ("def f(:", "cannot be imported: SyntaxError"),
    ],
)
def test_a_function_that_cannot_work_stops_the_run(own, source, message):
    with pytest.raises(InputError, match=message):
        own(source, "a", "b")
