import pickle

import pytest

from rewardsmith import load_signal

CODE = """
import asyncio, signal, threading

meeting = threading.Barrier(3, timeout=20)

def plain(completions):
    signal.signal(signal.SIGALRM, signal.SIG_DFL)  # Only the main thread may.
    return [meeting.wait() * 0] * len(completions)

def slow(completions):
    return [meeting.wait() * 0] * len(completions)

async def remote(completions):
    return [await asyncio.to_thread(meeting.wait) * 0] * len(completions)

def count(completions):
    return [len(completions)] * len(completions)
"""


def own(name, **keys):
    return {name: {"type": "python", "function": f"lanes.py:{name}", **keys}}


def test_slow_rewards_run_side_by_side_and_a_plain_function_keeps_the_main_thread(score, write):
    write("lanes.py", CODE)
    (result,) = score(own("slow", threaded=True) | own("remote") | own("plain"), "1")
    assert result.parts == {"slow": 0, "remote": 0, "plain": 0}


def test_a_gated_reward_is_spared_the_completions_that_it_would_not_pay(score, write):
    write("lanes.py", CODE)
    rows = [{"completion": text, "answer": 1} for text in "1213"]
    results = score({"accuracy": 1} | own("count", threaded=True, requires="accuracy"), *rows)
    assert [result.parts["count"] for result in results] == [2, 0, 2, 0]


def test_the_signal_gives_trl_a_column_per_reward_from_one_grading(write):
    rewards = {"accuracy": 2, "format": {"weight": 0.5, "tasks": ["tagged"]}}
    parts, weights = pickle.loads(pickle.dumps(load_signal(write("r.yaml", {"rewards": rewards})).per_reward()))
    batch = {"completions": ["1", "2", "1"], "answer": [1, 1, None], "task": ["plain", "tagged", "tagged"]}
    assert ([part(**batch) for part in parts], weights) == ([[1, 0, None], [None, 0, None]], [2, 0.5])
    ramped = load_signal(write("r.yaml", {"rewards": {"format": {"weight": {"start": 0, "end": 1, "end_step": 2}}}}))
    with pytest.raises(ValueError, match="cannot use a weight schedule"):
        ramped.per_reward()
