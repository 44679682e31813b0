"""What the model is told when it calls a tool, and whose fault a failure is."""

import socket
from dataclasses import replace

import psutil
import pytest
from tool_model import TOOLS

from rewardsmith.recipe.load import load_recipe
from rewardsmith.rollouts.groups import grade
from rewardsmith.rollouts.ranks import Ranks
from rewardsmith.sandbox.local import _WORKERS

DOC = '"""Do it.\n\n    Args:\n        text: What.\n    """'


def function(body, signature="def f(text: str)"):
    return f"import asyncio, socket, time, rewardsmith\n{signature}:\n    {DOC}\n    {body}\n"


def results(episode):
    return [turn.text for turn in episode.turns if turn.role == "tool"]


def python(code):
    return [("python", {"code": code})]


@pytest.fixture(autouse=True)
def _no_back_off(monkeypatch):
    monkeypatch.setattr("rewardsmith.environments.tools.BACKOFF_S", (0.001,))


def test_python_keeps_its_variables_and_files_within_an_episode_only(played, sandbox):
    tools = {"python": {"sandbox": sandbox}}
    episode, score = played(
        python("x = 6\nopen('f', 'w').write('7');"), python("x * int(open('f').read())"), "42", tools=tools
    )
    assert (results(episode), episode.status, score.reward) == (["1", "42"], "finished", 1)
    episode, _ = played(python("import os; print(os.listdir(), 'x' in globals())"), tools=tools)
    assert results(episode) == ["[] False"]


@pytest.mark.parametrize(
    ("code", "told", "keeps_state"),
    [
        ("1 / 0", "ZeroDivisionError", True),
        ("def f(:", "SyntaxError", True),
        ("while True: pass", "timed out after 0.3 s", True),
        ("import time; time.sleep(60)", "timed out after 0.3 s", True),
        ("import signal; signal.signal(2, signal.SIG_IGN)\nwhile True: pass", "timed out after 0.3 s", False),
        ("import os; os._exit(3)", "ended the interpreter with code 3", False),
        ("import ctypes; ctypes.string_at(0)", "ended the interpreter with code -11", False),
        ("import os; os.closerange(3, 99)", "ended the interpreter", False),
        ("class Unavailable(ConnectionError): pass\nraise Unavailable", "Unavailable", True),
        ("print('x' * 20_000_000)", "printed too much", False),
    ],
)
def test_no_code_can_leave_its_episode_ungraded(played, sandbox, code, told, keeps_state):
    tools = {"python": {"sandbox": sandbox, "timeout_s": 0.3}}
    episode, score = played(python("x = 1"), python(code), python("'x' in globals()"), "41", tools=tools)
    assert (told in results(episode)[1], results(episode)[2], score.reward) == (True, str(keeps_state), 0)


def test_code_that_kills_its_worker_is_to_blame(played):
    code = "import os, time; os.kill(os.getppid(), 9); time.sleep(2)"
    episode, score = played(python(code), python("2"), "41", tools={"python": {"sandbox": "unsafe"}})
    assert ("crashed the interpreter" in results(episode)[0], results(episode)[1], score.reward) == (True, "2", 0)


def test_a_worker_that_dies_by_itself_costs_the_model_nothing(played, sandbox):
    kill = "from rewardsmith.sandbox.local import _WORKERS; [worker.process.kill() for worker in _WORKERS]"
    tools = {"python": {"sandbox": sandbox}, "f": "own.py:f"}
    episode, _ = played(python("x = 42"), [("f", {"text": ""})], python("x"), code=function(kill), tools=tools)
    assert results(episode)[2] == "42"


def test_a_sandbox_that_cannot_start_leaves_the_episode_ungraded(played, monkeypatch):
    played(python("1"), tools=["python"])
    for worker in list(_WORKERS):
        worker.stop()
    monkeypatch.setattr("rewardsmith.sandbox.local._BOOT", "raise SystemExit('no room')")
    episode, score = played(python("1"), "42", tools=["python"])
    assert (episode.status, score.reward, "sandbox failed: no room" in score.why["accuracy"]) == ("failed", None, True)


def test_an_interpreter_is_stopped_between_calls_and_gone_after_its_episode(played):
    count = "import threading\ndef spin():\n    while True: pass\nthreading.Thread(target=spin).start()"
    clock = "import time; time.process_time()"
    played(python("1"), tools=["python"])
    before = set(psutil.Process().children(recursive=True))
    tools = {"python": None, "f": "own.py:f"}
    episode, _ = played(
        python(count), [("f", {"text": ""})], python(clock), code=function("time.sleep(1)"), tools=tools
    )
    assert float(results(episode)[2]) < 0.5
    assert set(psutil.Process().children(recursive=True)) <= before


@pytest.mark.parametrize(
    ("name", "arguments", "told"),
    [
        ("add", {"a": 1, "b": 2}, "3"),
        ("add", {"a": "1", "b": 2.0}, "3"),
        ("add", {"a": "one", "b": 2}, "Error: the argument 'a' is wrong: Input should be a valid integer"),
        ("add", {"a": 1}, "Error: add needs the argument 'b'. It takes: a, b."),
        ("add", {"a": 1, "b": 2, "row": {}}, "Error: add has no parameter 'row'."),
        ("sum", {}, "Error: there is no tool 'sum'. Choose from: add."),
    ],
)
def test_arguments_are_checked(played, name, arguments, told):
    episode, score = played([(name, arguments)], "42", code=TOOLS, tools=["own.py:add"])
    assert (results(episode)[0][: len(told)], score.reward) == (told, 1)


@pytest.mark.parametrize(
    ("code", "told"),
    [
        (function("return row['secret'] + text", "def f(text: str, row)"), "abc"),
        (function("await asyncio.sleep(0); return text", "async def f(text: str)"), "c"),
        (function("raise KeyError(text)"), "Error: KeyError: 'c'"),
        (function("raise SystemExit(1)"), "Error: SystemExit: 1"),
        (function("time.sleep(5)"), "Error: f timed out after 0.2 s."),
        (function("await asyncio.sleep(5)", "async def f(text: str)"), "Error: f timed out after 0.2 s."),
        (function("return '\\ud800'"), "?"),
        (
            function("return 'a' * 50 + 'z' * 950"),
            f"{'a' * 50}\n[... shortened: 900 characters are left out ...]\n{'z' * 50}",
        ),
    ],
)
def test_the_model_sees_what_a_function_does(played, code, told):
    keys = {"tools": ["own.py:f"], "tool_timeout_s": 0.2, "max_tool_output": 100}
    episode, score = played([("f", {"text": "c"})], "41", code=code, row={"secret": "ab"}, **keys)
    assert (results(episode), score.reward) == ([told], 0)


def test_a_dead_service_is_ours_and_a_bad_address_is_the_models(played):
    with socket.create_server(("127.0.0.1", 0)) as closed:
        dead = str(closed.getsockname()[1])
    keys = {"code": function("socket.create_connection(('127.0.0.1', int(text))).close()"), "tools": ["own.py:f"]}
    with socket.create_server(("127.0.0.1", 0)) as service:
        live = str(service.getsockname()[1])
        episode, score = played([("f", {"text": live})], [("f", {"text": dead})], "41", **keys)
        assert ("ConnectionRefusedError" in results(episode)[1], score.reward) == (True, 0)
    episode, score = played([("f", {"text": live})], "41", **keys)
    assert (episode.status, score.reward) == ("failed", None)


BROWSER = f"""
import socket
class Browser:
    def reset(self, **row):
        self.host = "127.0.0.1"
    def f(self, text: str):
        {DOC}
        if text:
            socket.create_connection((self.host, int(text))).close()
        return "ok"
"""


def test_an_environment_too_tells_a_bad_address_from_a_dead_service(played):
    with socket.create_server(("127.0.0.1", 0)) as closed:
        dead = [("f", {"text": str(closed.getsockname()[1])})]
    keys = {"code": BROWSER, "environment": "own.py:Browser"}
    with socket.create_server(("127.0.0.1", 0)) as service:
        live = [("f", {"text": str(service.getsockname()[1])})]
        played(live, "41", **keys)
        episode, score = played(dead, dead, live, "41", **keys)
        assert (["Refused" in result for result in results(episode)], score.reward) == ([True, True, False], 0)
    needs_no_service = [[("f", {"text": ""})]] * 5
    episode, score = played(*needs_no_service, live, "41", **keys)
    assert (episode.status, score.reward) == ("failed", None)


def test_a_refusal_that_nothing_explains_leaves_the_whole_group_ungraded(played, tmp_path):
    """Alone ungraded, an episode that names a dead address would beat one with a wrong answer."""
    keys = {"code": function("raise ConnectionRefusedError(text)"), "tools": ["own.py:f"]}
    refused, wrong = played([("f", {"text": ""})], **keys)[0], played("41", **keys)[0]
    recipe = load_recipe(tmp_path / "played.yaml")
    rollouts = grade([refused, wrong, replace(wrong, group=1)], recipe.signal, recipe.context(), Ranks())
    assert [rollout.score.reward for rollout in rollouts] == [None, None, 0]


def test_a_function_can_say_that_it_is_unavailable(played):
    _, score = played([("f", {"text": ""})], code=function("raise rewardsmith.Unavailable('down')"), tools=["own.py:f"])
    assert (score.reward, score.why["accuracy"]) == (None, "f raised Unavailable: down")


def test_the_calls_of_one_turn_run_together(played):
    code = "import threading\nall_three = threading.Barrier(3)\n" + function("all_three.wait(10); return text")
    episode, _ = played([("f", {"text": text}) for text in "abc"], code=code, tools=["own.py:f"])
    assert results(episode) == ["a", "b", "c"]


@pytest.mark.parametrize(
    ("limit", "status", "calls_run"),
    [
        ({"max_turns": 2}, "out of turns", 2),
        ({"max_tool_calls": 2}, "out of calls", 2),
        ({"max_completion_length": 3}, "out of tokens", 3),
        ({"max_episode_s": 0.001}, "out of time", 1),
    ],
)
def test_an_episode_that_ends_on_a_call_has_no_answer(played, limit, status, calls_run):
    """Each turn says "It is 42.", and so does each result."""
    turns = [[("f", {"text": "42"})]] * 5
    episode, score = played(*turns, code=function("time.sleep(0.002); return text"), tools=["own.py:f"], **limit)
    assert (episode.status, len(results(episode)), score.reward) == (status, calls_run, 0)


def test_results_do_not_count_as_length(played):
    episode, _ = played(python("'x' * 999"), "42", tools=["python"])
    assert episode.tokens == 2
