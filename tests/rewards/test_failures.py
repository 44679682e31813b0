"""A completion never gains by making a user's function fail, and an outage never looks like a wrong answer."""

import socket

import pytest

FIRST_WORD = """
def f(completions, answer):
    return [float(int(text.split()[0]) == int(gold)) for text, gold in zip(completions, answer)]
"""
VOTE = """
from collections import Counter

def f(prompts, completions):
    votes = Counter((prompt, int(text)) for prompt, text in zip(prompts, completions))
    most = {prompt: count for (prompt, _), count in sorted(votes.items(), key=lambda vote: vote[1])}
    return [float(votes[prompt, int(text)] == most[prompt]) for prompt, text in zip(prompts, completions)]
"""


def group(prompt, *completions, **columns):
    return [{"prompt": prompt, "completion": text, **columns} for text in completions]


@pytest.fixture
def own(score, write):
    def own(source, rows, others=None, **options):
        write("own.py", source)
        return score({"own": {"type": "python", "function": "own.py:f", **options}, **(others or {})}, *rows)

    return own


def rewards(results):
    return [result.reward for result in results]


def test_a_completion_that_makes_it_raise_is_wrong(own):
    results = own(FIRST_WORD, group("a", "4", "5", "junk", "", answer=4), role="correctness")
    assert (rewards(results), [result.correct for result in results]) == ([1, 0, 0, 0], [True, False, False, False])
    assert "raised ValueError" in results[2].why["own"]


def test_so_is_a_whole_group_of_them_when_the_gold_can_be_graded(own):
    results = own(FIRST_WORD, group("a", "junk", "", answer=4), role="correctness")
    assert [result.correct for result in results] == [False, False]


@pytest.mark.parametrize("form", ["<answer>(\\d+)</answer>", "Score = (\\d+)"])
def test_a_function_may_want_its_answers_in_a_form_of_its_own(own, form):
    source = f"import re\nf = lambda completions, answer: [float(re.search(r'{form}', c)[1]) for c in completions]"
    rows = group("a", form.replace("(\\d+)", "2"), "junk", answer=2) + group("b", "junk", "more junk", answer=3)
    assert rewards(own(source, rows)) == [2, 0, 0, 0]


@pytest.mark.parametrize(("weight", "expected"), [(1, [-3, 2, -3]), (-1, [3, -2, -2])])
def test_it_gets_the_worst_score_of_its_own_group(own, weight, expected):
    rows = group("a", "-3", "2", "junk") + group("b", "-9", "9")
    assert rewards(own("f = lambda completions: list(map(int, completions))", rows, weight=weight))[:3] == expected


def test_that_score_is_never_full_marks_and_opens_no_gate(own):
    source = "f = lambda completions, answer: [-abs(int(c) - a) for c, a in zip(completions, answer)]"
    bonus = {"tag_count": {"requires": "own"}}
    (result,) = own(source, group("a", "<think>", answer=4), bonus, role="correctness", full_marks=0)
    assert (result.correct, result.reward) == (False, 0)


def test_a_row_on_which_it_fails_for_the_gold_is_ungraded(own):
    rows = group("a", "4", "junk", answer="n/a") + group("b", "4", "junk", answer="4")
    assert rewards(own(FIRST_WORD, rows)) == [None, None, 1, 0]


def test_on_such_a_row_no_completion_is_ranked_below_another(own):
    source = "f = lambda completions, answer: [c != 'junk' and c == str(int(a)) for c, a in zip(completions, answer)]"
    rows = group("a", "4", "junk", answer="n/a") + group("b", "4", "junk", answer="4")
    assert rewards(own(source, rows)) == [None, None, 1, 0]


def test_a_function_that_is_broken_for_everything_grades_nothing(own):
    assert rewards(own("f = lambda completions: undefined", group("a", "1", "2", answer=1))) == [None, None]


def test_the_others_keep_the_scores_that_they_would_have_had_in_their_group(own):
    rows = group("a", "4", "4", "4", "5") + group("b", "1", "junk", "2", "2")
    assert rewards(own(VOTE, rows)) == [1, 1, 1, 0, 0, 0, 1, 1]


@pytest.mark.parametrize(
    "body",
    [
        "numpy.array(list(map(int, completions))).reshape(-1, 4).flatten()",
        "list(map(int, completions))[: len(completions) // 4 * 4]",
    ],
)
def test_a_function_may_count_on_whole_groups(own, body):
    source = f"import numpy\nf = lambda completions: {body}"
    assert rewards(own(source, group("a", "1", "junk", "2", "3"))) == [1, 0, 2, 3]


def test_a_function_that_fails_on_any_completion_alone_still_grades_the_others(own):
    source = """
def f(completions):
    values = [int(text) for text in completions]
    return [(value - min(values)) / (max(values) - min(values)) for value in values]
"""
    assert rewards(own(source, group("p", "1", "9", "junk", "5", answer=9))) == [0, 1, 0, 0.5]


def test_a_secret_in_the_functions_file_stays_out_of_its_reason(own):
    source = 'HEADERS = {"Authorization": "Bearer hush-4711"}\ndef f(completions):\n    raise ValueError(HEADERS)'
    (result,) = own(source, group("p", "1"))
    assert result.why["own"] == "f raised ValueError: {'Authorization': '<secret>'}"


def test_none_for_a_whole_group_means_that_it_does_not_apply(own):
    source = "f = lambda completions, kind: [None if each == 'chat' else 1 for each in kind]"
    rows = group("a", "4", "5", kind="chat", answer=4) + group("b", "4", "5", kind="math", answer=4)
    results = own(source, rows, {"accuracy": 1}, role="correctness")
    assert rewards(results) == [1, 0, 2, 1]
    assert (results[0].parts["own"], results[0].ungraded, results[0].correct) == (None, (), True)


def test_unless_it_would_score_the_gold_and_decides_accuracy(own):
    source = "f = lambda completions, answer: [float(c == '4') if c.isdigit() else None for c in completions]"
    assert own(source, group("a", "junk", answer=4), role="correctness")[0].correct is False


@pytest.mark.parametrize("value", ["None", "float('nan')", "float('inf')", "-1e20", "10**400", "-10**5000"])
def test_an_unusable_score_for_part_of_a_group_is_like_raising(own, value):
    source = f"f = lambda completions: [{value} if text == 'odd' else float(text) for text in completions]"
    assert rewards(own(source, group("a", "1", "odd", "-0.5"))) == [1, -0.5, -0.5]


@pytest.fixture
def closed_port():
    with socket.socket() as reserved:
        reserved.bind(("127.0.0.1", 0))
        yield reserved.getsockname()[1]


CLIENTS = {
    "requests": "import requests; requests.post(url, json={'n': 1}, timeout=0.2).raise_for_status()",
    "httpx": "import httpx; httpx.post(url, json={'n': 1}, timeout=0.2).raise_for_status()",
    "urllib": "import urllib.request; urllib.request.urlopen(url, b'{}', timeout=0.2)",
    "aiohttp": """import aiohttp, asyncio
        async def post():
            async with aiohttp.ClientSession(timeout=aiohttp.ClientTimeout(0.2)) as session:
                await session.post(url, json={}, raise_for_status=True)
        asyncio.run(post())""",
}


def asking(client):
    """A function that calls a server whenever a completion is `b`, or always with `always`."""
    return f"""
def f(completions, url, always=False):
    if always or "b" in completions:
        {CLIENTS[client]}
    return [1] * len(completions)
"""


@pytest.mark.parametrize("client", CLIENTS)
def test_a_refused_connection_leaves_a_completion_ungraded(own, client, closed_port):
    kwargs = {"url": f"http://127.0.0.1:{closed_port}"}
    assert rewards(own(asking(client), group("p", "a", "b"), kwargs=kwargs)) == [1, None]


@pytest.mark.parametrize("client", CLIENTS)
@pytest.mark.parametrize(("status", "expected"), [(429, None), (503, None), (400, 0)])
def test_so_does_a_busy_server_but_not_one_that_refuses_the_completion(own, client, server, status, expected):
    server.fault = lambda request: (status, "no")
    assert rewards(own(asking(client), group("p", "a", "b"), kwargs={"url": server.url})) == [1, expected]


@pytest.mark.parametrize("client", CLIENTS)
@pytest.mark.parametrize(("always", "expected"), [(False, [1, 0]), (True, [None, None])])
def test_a_time_out_is_the_completions_doing_only_when_it_follows_that_one(own, client, always, expected):
    with socket.create_server(("127.0.0.1", 0)) as silent:
        kwargs = {"url": f"http://127.0.0.1:{silent.getsockname()[1]}", "always": always}
        assert rewards(own(asking(client), group("p", "a", "b"), kwargs=kwargs)) == expected


def test_unavailable_leaves_a_completion_ungraded(own):
    source = "import rewardsmith\ndef f(completions):\n    raise rewardsmith.Unavailable('the judge is down')"
    (result,) = own(source, group("a", "4", answer=4))
    assert (result.reward, result.why["own"]) == (None, "f raised Unavailable: the judge is down")


def test_a_pipe_that_the_completions_program_closed_is_no_outage(own):
    source = "def f(completions):\n    if 'b' in completions: raise BrokenPipeError\n    return [1] * len(completions)"
    assert rewards(own(source, group("p", "a", "b"))) == [1, 0]


HANGS = {
    "waiting": ("", "time.sleep(600)", {}),
    "catching": ("", "[catch() for _ in iter(int, 1)]", {}),
    "holding the GIL": ("", "re.match('(a+)+$', 'a' * 99 + 'b')", {}),
    "after cancelling alarms": ("", "signal.alarm(0); time.sleep(600)", {}),
    "in a thread": ("", "[catch() for _ in iter(int, 1)]", {"threaded": True}),
    "awaiting": ("async ", "await asyncio.sleep(600)", {}),
    "blocking the loop": ("async ", "time.sleep(600)", {}),
}


@pytest.mark.parametrize("how", HANGS)
def test_a_completion_that_makes_it_hang_is_wrong(own, how):
    prefix, hang, options = HANGS[how]
    source = f"""
import asyncio, contextlib, re, signal, time

def catch():
    with contextlib.suppress(Exception):
        time.sleep(0.01)

{prefix}def f(completions):
    if "hang" in completions:
        {hang}
    return [1] * len(completions)
"""
    results = own(source, group("p", "fine", "hang"), {"format": 1}, timeout_s=0.4, **options)
    assert (rewards(results), "within timeout_s, 0.4 s" in results[1].why["own"]) == ([1, 0], True)


def test_a_function_that_always_hangs_is_given_up_after_a_few_calls(own, tmp_path):
    source = "import time\ndef f(completions, log):\n    open(log, 'a').write('.')\n    time.sleep(600)"
    rows = [row for prompt in "abcdefgh" for row in group(prompt, *"1234")]
    results = own(source, rows, timeout_s=0.1, kwargs={"log": str(tmp_path / "calls")})
    assert (set(rewards(results)), (tmp_path / "calls").read_text()) == ({None}, "...")


def test_a_batch_that_is_too_slow_is_graded_group_by_group(own):
    source = """
import time

def f(completions):
    time.sleep(600 * (len(completions) > 2))
    return [1, 2][: len(completions)]
"""
    assert rewards(own(source, group("a", "x", "y") + group("b", "x", "y"), timeout_s=0.4)) == [1, 2, 1, 2]


def test_a_synthesized_verifier_that_a_completion_crashes_gives_it_0(cli, score, write, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    cli("synth", write("refs.jsonl", [{"answer": number} for number in range(40)]), "-o", tmp_path / "v.py")
    source = (tmp_path / "v.py").read_text()
    write("v.py", source.replace("    spec = ", "    assert 'crash' not in completions\n    spec = ", 1))
    assert rewards(score({"verifier": {"path": "v.py"}}, *group("p", "4", "crash", answer=4))) == [1, 0]
