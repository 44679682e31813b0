from collections import Counter

import pytest
import tiny_model

from rewardsmith.data.splits import build_splits
from rewardsmith.errors import InputError
from rewardsmith.generation.tokenizer import ChatTokenizer
from rewardsmith.preparation.data import data_spec, open_sources
from rewardsmith.recipe.load import load_recipe


def rows(count, prompt="prompt", answer="answer"):
    return [{prompt: f"{prompt} {index}", answer: index} for index in range(count)]


def answers(problems):
    return sorted(problem.load().row["answer"] for problem in problems)


@pytest.fixture
def splits(write):
    def splits(template=tiny_model.TEMPLATE, **keys):
        recipe = load_recipe(write("r.yaml", {"rewards": {"accuracy": 1}, **keys}))
        return build_splits(
            data_spec(recipe), open_sources(recipe), ChatTokenizer(tiny_model.build_tokenizer(template), {})
        )

    return splits


def test_a_folder_brings_its_own_held_out_split(splits, write):
    write("d/train.jsonl", rows(5))
    write("d/test.csv", "prompt,answer\nq,9\n")
    built = splits(dataset_name="d")
    assert (answers(built.train), answers(built.held_out)) == ([0, 1, 2, 3, 4], ["9"])


def test_a_data_set_laid_out_for_the_hub_loads_with_slices(splits, write, tmp_path):
    write("hub/data/train-00000-of-00001.jsonl", rows(6))
    write("hub/data/validation-00000-of-00001.jsonl", rows(2))
    built = splits(dataset_name="hub", dataset_train_split="train[:3]")
    assert (answers(built.train), answers(built.held_out)) == ([0, 1, 2], [0, 1])


def test_carving_is_seeded_and_keeps_a_repeated_prompt_on_one_side(splits, write):
    write("d.jsonl", rows(50) * 2)
    built = splits(dataset_name="d.jsonl")
    assert len(built.held_out) == 10
    assert set(answers(built.held_out)).isdisjoint(answers(built.train))
    assert answers(splits(dataset_name="d.jsonl", seed=7, system_prompt="x").held_out) == answers(built.held_out)
    assert answers(splits(dataset_name="d.jsonl", dataset_seed=7).held_out) != answers(built.held_out)


def test_a_mixture_meets_its_shares_with_every_row(splits, write):
    write("a.jsonl", rows(30))
    write("b.jsonl", rows(4, "question", "gold"))
    second = {"name": "b.jsonl", "prompt_column": "question", "columns": {"answer": "gold"}, "share": 1, "task": "b"}
    built = splits(datasets=[{"name": "a.jsonl", "share": 3, "task": "a"}, second], dataset_test_size=0)
    assert Counter(problem.load().row["task"] for problem in built.train) == {"a": 30, "b": 10}
    assert set(answers(problem for problem in built.train if problem.task == "b")) == {0, 1, 2, 3}


def test_a_fraction_draws_seeded_rows_before_any_are_held_out(splits, write):
    write("d.jsonl", rows(100))
    keys = {"datasets": [{"name": "d.jsonl", "fraction": 0.29}], "dataset_test_size": 4}
    built = splits(**keys)
    assert (len(built.train), len(built.held_out), len(set(answers(built.train + built.held_out)))) == (25, 4, 29)
    assert answers(splits(**keys).train) == answers(built.train) != answers(splits(**keys, dataset_seed=1).train)


def test_text_and_chat_prompts_get_the_system_prompt_once(splits, write):
    user, own = {"role": "user", "content": "q"}, {"role": "system", "content": "own"}
    write("d.jsonl", [{"prompt": prompt, "answer": 1} for prompt in ("q", [user], [own, user])])
    built = splits(dataset_name="d.jsonl", system_prompt="ours", dataset_test_size=0)
    ours = {"role": "system", "content": "ours"}
    assert [problem.prompt for problem in built.train] == [[ours, user], [ours, user], [own, user]]


def test_prompts_stay_text_without_a_template_or_when_already_rendered(splits, write):
    write("d.jsonl", rows(1))
    write("rendered.jsonl", [{"prompt": "q <think>\n", "answer": 1}])
    assert splits(None, dataset_name="d.jsonl", system_prompt="s").train[0].prompt == "s\n\nprompt 0"
    assert splits(dataset_name="rendered.jsonl").train[0].prompt == "q <think>\n"


def test_long_prompts_are_dropped_and_counted_with_their_template(splits, write):
    write("d.jsonl", [{"prompt": "1 " * words, "answer": words} for words in range(1, 6)])
    built = splits(dataset_name="d.jsonl", max_prompt_length=6, dataset_test_size=0)
    assert (answers(built.train), built.dropped) == ([1, 2, 3], 2)


@pytest.mark.parametrize(
    ("data", "keys", "message"),
    [
        (rows(3), {"dataset_name": None}, "no data is named"),
        (rows(3), {"dataset_name": "gone.jsonl"}, "gone.jsonl: no such file"),
        (rows(3, "question"), {}, "no column 'prompt'. Set dataset_prompt_column to one of: question, answer"),
        (rows(3, answer="gold"), {}, "reads the column 'answer' or 'solution'"),
        ([{"prompt": "q", "answer": None}], {}, "has values only in: prompt"),
        ([*rows(1), *[{"prompt": " ", "answer": 1}] * 2], {}, "2 of the 3 rows have no usable prompt"),
        ([{"prompt": [{"role": "assistant", "content": "4"}], "answer": 4}], {}, "only the assistant's own message"),
        (rows(3), {"max_prompt_length": 1}, "every prompt is longer"),
        (rows(3), {"dataset_test_size": 3}, "holds out all 3 rows"),
        ([rows(1)[0] | {"task": "math"}], {"rewards": {"format": 1, "accuracy": {"tasks": ["maths"]}}}, "mean 'math'"),
        ([rows(1)[0] | {"task": "chat"}], {"rewards": {"accuracy": {"tasks": ["math"]}}}, "no reward applies"),
    ],
)
def test_data_that_cannot_train_is_refused(splits, write, data, keys, message):
    write("d.jsonl", data)
    with pytest.raises(InputError, match=message):
        splits(**{"dataset_name": "d.jsonl"} | keys)
