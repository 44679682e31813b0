"""Grade programs with `code_execution`, on whichever sandboxes this machine has."""

import os
import textwrap

import pytest

from rewardsmith.errors import InputError
from rewardsmith.rewards.context import Context
from rewardsmith.rewards.modules.code_execution import CodeExecution
from rewardsmith.rewards.parser import EpisodeParser
from rewardsmith.sandbox.choose import open_sandbox

TRIPLE = "print(3 * int(input()))"


def missing(what):
    (pytest.fail if os.environ.get("REWARDSMITH_TEST_ALL") else pytest.skip)(what)


def require_sandbox(name="auto"):
    try:
        return open_sandbox(name)
    except InputError as error:
        missing(str(error))


def stdio(*pairs, language="python"):
    cases = [{"input": given, "output": wanted, "type": "stdin_stdout"} for given, wanted in pairs]
    return {"verification_info": {"language": language, "test_cases": cases}}


TRIPLE_ROW = stdio(("4\n", "12\n"))


def fenced(code, language="python"):
    return f"```{language}\n{textwrap.dedent(code).strip()}\n```"


def grade_answers(answers, row=TRIPLE_ROW, reward=CodeExecution, **options):
    require_sandbox(options.get("sandbox", "auto"))
    episodes = [EpisodeParser("think_answer").parse(row, None, answer, None) for answer in answers]
    return reward(**options).grade(episodes, Context(512))


def grade(code, row=TRIPLE_ROW, fence="python", **options):
    return grade_answers([fenced(code, fence)], row, **options)[0]
