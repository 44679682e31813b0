"""Run a row's reference solutions on its tests. Tests that fail those would fail correct completions too."""

from collections.abc import Sequence
from dataclasses import replace

from rewardsmith.answers.code_blocks import program_blocks
from rewardsmith.programs.outputs import IN_ANOTHER_ORDER
from rewardsmith.programs.runner import Submission, TestRunner
from rewardsmith.programs.suites import Suite
from rewardsmith.programs.test_kinds import CheckedTest, TestResult, UngradableError, UnsuitedError

_TESTS_FOR_FURTHER_SOLUTIONS = 5
"""Once the first solution has passed, the others run on this many tests, to show if several outputs are right."""


def try_references(runner: TestRunner, rows: Sequence[tuple[Suite, Sequence[str]]]) -> list[Exception | None]:
    """Take each suite with its solutions in code fences. Return why each cannot be used, or None if it can."""
    runner = replace(runner, scoring="worst")
    programs = [_programs(suite, solutions) for suite, solutions in rows]
    firsts = runner.run([(codes[0], suite) for (suite, _), codes in zip(rows, programs, strict=True) if codes])
    first_results = iter(firsts)
    results: list[list[TestResult | Exception]] = [[next(first_results)] if codes else [] for codes in programs]

    others: list[tuple[int, Submission]] = []
    for index, (suite, _) in enumerate(rows):
        if results[index] and _has_passed(results[index][0]):
            if not _compares_exactly(suite):
                continue
            suite = replace(suite, tests=suite.tests[:_TESTS_FOR_FURTHER_SOLUTIONS])
        others += [(index, (code, suite)) for code in programs[index][1:]]
    for (index, _), result in zip(others, runner.run([submission for _, submission in others]), strict=True):
        results[index].append(result)
    return [_fault(suite, row_results) for (suite, _), row_results in zip(rows, results, strict=True)]


def _programs(suite: Suite, solutions: Sequence[str]) -> list[str]:
    all_blocks = [program_blocks(solution, suite.language) for solution in solutions]
    in_its_language = [blocks for blocks in all_blocks if blocks and blocks[-1].language in ("", suite.language)]
    # A function's body cannot be tried if the row lacks the code that it continues.
    usable = [blocks for blocks in in_its_language if suite.starter.strip() or not _is_a_body(blocks[-1].code)]
    return [suite.program([block.code for block in blocks]) for blocks in usable]


def _is_a_body(code: str) -> bool:
    return code.lstrip("\r\n").startswith((" ", "\t")) and "return" in code


def _has_passed(result: TestResult | Exception) -> bool:
    return isinstance(result, TestResult) and result.score == 1


def _compares_exactly(suite: Suite) -> bool:
    first = suite.tests[0]
    return isinstance(first, CheckedTest) and not first.needs_validation


def _fault(suite: Suite, results: Sequence[TestResult | Exception]) -> Exception | None:
    graded = [result for result in results if isinstance(result, TestResult)]
    if len(graded) < len(results):
        return next(result for result in results if isinstance(result, Exception))
    if graded and not any(map(_has_passed, graded)):
        return UngradableError(f"no reference solution passes the row's tests: {graded[0].why}")
    # One reference may simply be wrong.
    wrong = [result for result in graded if result.verdict == "WA"]
    if _compares_exactly(suite) and (len(wrong) > 1 or any(IN_ANOTHER_ORDER in result.why for result in wrong)):
        return UnsuitedError(f"the references show that several outputs are right: {wrong[0].why}")
    return None
