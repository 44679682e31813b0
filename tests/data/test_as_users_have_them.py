"""Data with the faults and the layouts that real exports have."""

import os

import pyarrow
import pyarrow.parquet
import pytest

from rewardsmith import load_signal

QUESTION = "{0} sheep are joined by three more. How many are there now, if not {0}?"


def questions(numbers, template="{}"):
    return [{"prompt": template.format(QUESTION.format(number)), "answer": number + 3} for number in numbers]


@pytest.fixture
def check(cli, tiny_recipe):
    def check(**keys):
        status, out, err = cli("check", "--config", tiny_recipe(rewards={"accuracy": 1}, **keys))
        assert status == 0, err
        return out + err

    return check


def test_a_parquet_shard_that_is_replaced_with_its_old_time_is_read_again(check, tmp_path):
    shard = tmp_path / "set/data/train-00000-of-00001.parquet"
    shard.parent.mkdir(parents=True)
    for count in (20, 30):
        pyarrow.parquet.write_table(pyarrow.Table.from_pylist(questions(range(count))), shard)
        os.utime(shard, (10**9, 10**9))
        assert f"{count - 4} of the {count} in" in check(dataset_name=str(tmp_path / "set"))


@pytest.mark.parametrize(
    ("shards", "warning"),
    [
        (["0-of-3", "2-of-3"], "there are 2 shards, and their names say 3"),
        (["0-of-2", "1-of-2", "0-of-1"], "there are shards of 1 and of 2"),
        (["0-of-2", "1-of-2"], "and 0 warnings"),
    ],
)
def test_missing_and_leftover_shards_are_named(check, write, tmp_path, shards, warning):
    for number, shard in enumerate(shards):
        write(f"set/train-{shard}.jsonl", questions(range(10 * number, 10 * number + 10)))
    assert warning in check(dataset_name=str(tmp_path / "set"))


def test_a_benchmarks_instruction_hides_no_overlap(check, write):
    benchmark = write("benchmark.jsonl", questions(range(5), 'Solve this. {} Put the answer after "####".'))
    train = write("train.jsonl", questions(range(2, 30)) + questions([0], "{} Then double it."))
    assert "also held out: 3 of 29 rows" in check(dataset_name=str(train), dataset_test_name=str(benchmark))


def test_a_conversation_with_no_answer_is_not_its_own_gold(check, write):
    rows = [[{"role": "user", "content": f"{n} + 2"}, {"role": "assistant", "content": f"{n + 2}"}] for n in range(20)]
    data = write("chat.jsonl", [{"messages": turns[: 1 if n < 3 else 2]} for n, turns in enumerate(rows)])
    keys = {"dataset_prompt_column": "messages", "dataset_columns": {"answer": "messages.-1.content"}}
    assert "3 of the 20 rows tried cannot be graded" in check(dataset_name=str(data), **keys)


def test_messages_with_no_text_are_an_empty_prompt(check, write):
    texts = ["", "  ", None, *(f"What is {number} ?" for number in range(20))]
    data = write("chat.jsonl", [{"prompt": [{"role": "user", "content": text}], "answer": 1} for text in texts])
    out = check(dataset_name=str(data), dataset_test_size=0)
    assert ("no usable prompt: 3 of 23 rows" in out, "20 rows to train on" in out) == (True, True), out


def test_a_trainers_batch_of_verls_rows_needs_no_key(write):
    signal = load_signal(write("recipe.yaml", {"rewards": {"accuracy": 1}}))
    assert signal(completions=["4", "5"], reward_model=[{"ground_truth": "4"}] * 2) == [1, 0]
