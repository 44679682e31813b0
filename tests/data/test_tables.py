import json
import pickle

import pyarrow
import pyarrow.parquet
import pytest

from rewardsmith.answers.gold import gold_text
from rewardsmith.data.sources import open_split
from rewardsmith.data.tables import read_table
from rewardsmith.errors import InputError

ROWS = [{"prompt": "Où, 二?\nSay it", "answer": "007"}, {"prompt": "b\u2028c", "answer": "1/2"}]
LINES = [json.dumps(row, ensure_ascii=False) for row in ROWS]


def read(path):
    table = read_table(path, ["prompt", "answer"])
    return [{name: table.row(index)[name] for name in ("prompt", "answer")} for index in range(len(table))]


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("a.jsonl", "\ufeff" + "\r\n\r\n".join(LINES)),
        ("a.json", json.dumps(ROWS, indent=2)),
        ("a.json", json.dumps({"data": ROWS})),
        ("a.json", "\n".join(LINES)),
        ("a.csv", 'prompt,answer\n"Où, 二?\nSay it",007\nb\u2028c,1/2\n'),
        ("a.CSV", '\ufeffMy sums, 2024;\r\n;\r\n Prompt ;ANSWER\r\n"Où, 二?\nSay it";007\r\n;\r\nb\u2028c;1/2'),
        ("a.tsv", 'prompt\tanswer\n"Où, 二?\nSay it"\t007\nb\u2028c\t1/2\n'),
    ],
)
def test_files_as_people_save_them_give_the_same_rows(write, name, text):
    assert read(write(name, text)) == ROWS


def test_parquet(tmp_path):
    pyarrow.parquet.write_table(pyarrow.Table.from_pylist(ROWS), tmp_path / "a.parquet")
    assert read(tmp_path / "a.parquet") == ROWS


def test_a_json_column_may_mix_types(write):
    rows = [{"prompt": "a", "answer": answer} for answer in (1, "NA", "2024-01-05", None)]
    assert read(write("a.jsonl", rows)) == rows


@pytest.mark.parametrize("form", ["{}\n{}", "[{}, {}]"])
def test_a_json_number_keeps_its_spelling_and_its_value(write, form):
    first, second = read(
        write("a.json", form.format('{"prompt": [1.10], "answer": 1.10}', '{"prompt": 1, "answer": 1E3}'))
    )
    assert [gold_text(pickle.loads(pickle.dumps(row))["answer"]) for row in (first, second)] == ["1.10", "1E3"]
    assert (first["answer"], type(first["prompt"][0])) == (1.1, float)


@pytest.mark.parametrize(
    ("suffix", "form"), [("csv", "Prompt;Answer\na;{}\n"), ("jsonl", '{{"prompt": "a", "answer": "{}"}}')]
)
def test_shards_in_the_hubs_layout_are_not_retyped(write, tmp_path, suffix, form):
    golds = ["007", "2024-01-05", "NA"]
    for number, gold in enumerate(golds):
        write(f"set/data/train-0000{number}-of-00003.{suffix}", form.format(gold))
    assert open_split(str(tmp_path / "set"), None, "train", ["prompt", "answer"]).column("answer") == golds


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("a.jsonl", "\n", "no rows"),
        ("a.csv", "prompt,answer\n", "no rows"),
        ("a.jsonl", '{"a": 1}\n\n{"a": \n', "line 3: not valid JSON"),
        ("a.jsonl", '{"a": 1}\n"text"', "line 2: a row must be an object"),
        ("a.csv", "prompt,answer\na,1\nb,1,000\n", "line 3: 3 cells under a header of 2"),
        ("a.csv", 'prompt,answer\n"a,1\nb,2\n', "line 2: unexpected end of data"),
        ("a.csv", "prompt,answer,answer\na,1,2\n", "appears twice"),
        ("a.csv", "prompt;answer\na;3,5\n", "line 2: answer is '3,5'"),
        ("a.parquet", "text", "not a readable Parquet file"),
        ("a.xlsx", "text", "Use a file that ends in"),
    ],
)
def test_a_fault_is_named_with_its_line(write, name, text, message):
    with pytest.raises(InputError, match=message):
        read(write(name, text))
