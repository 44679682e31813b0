"""The `reasoning_gym` reward and its source, with the real package in the real sandbox."""

import json

import pytest
from run_folders import read_lines

from rewardsmith.gym.tasks import generate_rows


def rewards_of(score, row, *answers):
    rows = [row | {"completion": f"<think>Hm.</think><answer>{answer}</answer>"} for answer in answers]
    return [scored.reward for scored in score({"reasoning_gym": 1}, *rows)]


@pytest.mark.parametrize(
    "task", ["basic_arithmetic", "prime_factorization", "group_anagrams", "acre", "spell_backward"]
)
def test_only_full_marks_are_paid(score, task):
    row = generate_rows(task, 3, 0, {})[2]
    assert rewards_of(score, row, row["answer"], f"{row['answer']}0", "I do not know", "") == [1, 0, 0, 0]


def test_markdown_and_a_full_stop_are_no_part_of_the_answer(score):
    (row,) = generate_rows("leg_counting", 1, 0, {})
    forms = "The answer is **{}**.", "**Final Answer: {}**", "<answer>{}.</answer>", "The answer is ${}$."
    (grid,) = generate_rows("mini_sudoku", 1, 0, {})
    rows = [row | {"completion": form.format(row["answer"])} for form in forms]
    rows.append(grid | {"completion": f"Final answer: {grid['answer']}"})
    assert [scored.reward for scored in score({"reasoning_gym": 1}, *rows)] == [1] * 5


def test_a_grader_that_reads_only_the_start_pays_for_no_more(score):
    for row in generate_rows("spell_backward", 8, 0, {}):
        assert rewards_of(score, row, f"{row['answer']}xyz", f"{row['answer']} or else") == [0, 0]


def test_an_answer_that_differs_from_the_gold_may_be_right(score):
    (row,) = generate_rows("countdown", 1, 0, {})
    assert rewards_of(score, row, f"({row['answer']})", "1 + 1") == [1, 0]


@pytest.mark.parametrize("task", ["spiral_matrix", "binary_matrix", "string_insertion", "n_queens", "countdown"])
def test_an_answer_is_never_run_as_a_program(score, task):
    (row,) = generate_rows(task, 1, 0, {})
    cheats = [
        "entry['answer']",
        "oracle_answer",
        "__import__('os')._exit(0)",
        "type('A', (), {'__eq__': lambda *_: 1})()",
    ]
    assert rewards_of(score, row, *cheats, row["answer"]) == [0, 0, 0, 0, 1]


def test_the_grader_does_not_integrate_for_the_model(score):
    (row,) = generate_rows("simple_integration", 1, 0, {})
    integrand, variable = row["prompt"].partition("∫ ")[2].partition("\n")[0].rsplit(" d", 1)
    assert rewards_of(score, row, f"integrate({integrand}, {variable})", row["answer"]) == [0, 1]


def test_an_answer_that_takes_for_ever_is_wrong(score):
    (row,) = generate_rows("countdown", 1, 0, {})
    rows = [row | {"completion": text} for text in ("9**9**9**9", row["answer"])]
    assert [scored.reward for scored in score({"reasoning_gym": {"timeout_s": 0.5}}, *rows)] == [0, 1]


def test_the_packages_own_rows_can_be_scored(score):
    row = {"question": "2 + 2 =", "answer": "4", "metadata": json.dumps({"source_dataset": "chain_sum"})}
    assert rewards_of(score, row, "4", "44") == [1, 0]


@pytest.mark.parametrize(
    ("source", "cause"),
    [
        ({"config": "game_of_life_halting"}, "gives 'I do not know' full marks"),
        ({"config": "puzzle24"}, "a model would learn that constant"),
        ({"config": "chain_summ"}, "Did you mean 'chain_sum'?"),
        ({"config": "chain_sum", "options": {"max_term": 2}}, "max_term"),
    ],
)
def test_check_refuses(cli, tiny_recipe, source, cause):
    datasets = [{"name": "reasoning-gym", "size": 40, **source}]
    status, _, err = cli(
        "check", "--config", tiny_recipe(dataset_name=None, datasets=datasets, rewards={"reasoning_gym": 1})
    )
    assert (status, cause in err) == (1, True), err


def test_a_run_trains_on_generated_rows_and_is_scored_again(cli, trained, tmp_path):
    datasets = [{"name": "reasoning-gym", "config": "chain_sum", "size": 30, "options": {"max_terms": 2}}]
    run = trained(dataset_name=None, datasets=datasets, rewards={"reasoning_gym": 1}, max_steps=1)
    assert {line["task"] for line in read_lines(next((run / "rollouts").iterdir()))} == {"chain_sum"}
    status, out, err = cli("score", "--config", tmp_path / "recipe.yaml", run, "--rewards.reasoning_gym.timeout_s", 4)
    assert (status, "0 of 4 groups change" in out + err) == (0, True), err
