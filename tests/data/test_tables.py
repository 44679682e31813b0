import gzip
import json
import pickle

import datasets
import pyarrow
import pyarrow.parquet
import pytest

from rewardsmith.answers.gold import gold_text
from rewardsmith.data.files import read_table
from rewardsmith.data.sources import open_split
from rewardsmith.errors import InputError

ROWS = [{"prompt": "Où, 二?\nSay it", "answer": "007"}, {"prompt": "b\u2028c", "answer": "1/2"}]
LINES = [json.dumps(row, ensure_ascii=False) for row in ROWS]


@pytest.fixture(autouse=True, params=["in memory", "on disk"])
def _small_and_large(request, monkeypatch):
    """The second reads each file as it would a large one: in many pieces, and into the cache."""
    if request.param == "on disk":
        monkeypatch.setattr("rewardsmith.data.rows.BATCH_BYTES", 1)
        monkeypatch.setattr("rewardsmith.data.json_files._CHUNK_CHARACTERS", 16)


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
        ("a.json", '[{"a": 1},\n{"a": 2}\n{"a": 3}]', "line 3: not valid JSON"),
        ("a.json", '[{"a": 1}, 2]', "row 2: a row must be an object"),
        ("a.jsonl.gz", "text", "may be damaged"),
        ("a.xlsx", "text", "Use a file that ends in"),
    ],
)
def test_a_fault_is_named_with_its_line(write, name, text, message):
    with pytest.raises(InputError, match=message):
        read(write(name, text))


@pytest.mark.parametrize("compression", ["gzip", "zstd"])
@pytest.mark.parametrize("in_a_folder", [None, "set/train", "set/data/train-00000-of-00001"])
def test_compressed_files_are_not_retyped(tmp_path, compression, in_a_folder):
    file = tmp_path / f"{in_a_folder or 'a'}.csv.{'gz' if compression == 'gzip' else 'zst'}"
    file.parent.mkdir(parents=True, exist_ok=True)
    with pyarrow.output_stream(str(file), compression) as stream:
        stream.write(b"prompt,answer\na,007\nb,1.50\n")
    name = tmp_path / "set" if in_a_folder else file
    assert open_split(str(name), None, "train", ["prompt", "answer"]).column("answer") == ["007", "1.50"]


def test_a_compressed_file_that_was_cut_short_is_refused(tmp_path):
    (tmp_path / "a.jsonl.gz").write_bytes(gzip.compress("\n".join(LINES * 50).encode())[:-20])
    with pytest.raises(InputError, match="cut short"):
        read(tmp_path / "a.jsonl.gz")


def test_shards_beside_a_test_file_are_one_table_whose_rows_keep_their_places(write, tmp_path):
    write("set/train-00001.jsonl", ROWS)
    write("set/train-00002.jsonl", [ROWS[0] | {"note": "x"}])
    write("set/test.jsonl", ROWS)
    table = open_split(str(tmp_path / "set"), None, "train", ["prompt"])
    assert (table.column("note"), table.place(2)) == ([None, None, "x"], f"{tmp_path}/set/train-00002.jsonl, line 1")
    assert open_split(str(tmp_path / "set"), None, "train[1:]+test[:1]", []).column("answer") == ["1/2", "007", "007"]


def test_parquet_shards_may_differ_in_their_columns_and_hold_categories(tmp_path):
    first = pyarrow.Table.from_pylist(ROWS)
    pyarrow.parquet.write_table(
        first.set_column(1, "answer", first["answer"].dictionary_encode()), tmp_path / "train-1.parquet"
    )
    pyarrow.parquet.write_table(pyarrow.table({"prompt": ["c"]}), tmp_path / "train-2.parquet")
    assert open_split(str(tmp_path), None, "train", []).column("answer") == ["007", "1/2", None]


@pytest.mark.parametrize("has_splits", [False, True])
def test_a_folder_from_save_to_disk(tmp_path, has_splits):
    rows = datasets.Dataset.from_list(ROWS).select([1, 0])
    (datasets.DatasetDict(train=rows) if has_splits else rows).save_to_disk(tmp_path / "saved")
    table = pickle.loads(pickle.dumps(open_split(str(tmp_path / "saved"), None, "train", ["answer"])))
    assert [table.row(0), table.row(1)] == ROWS[::-1]


def test_a_32_bit_gold_is_the_number_that_was_stored(tmp_path):
    narrow = pyarrow.array([19.99, None], pyarrow.float32())
    table = pyarrow.table({"answer": narrow, "more": pyarrow.StructArray.from_arrays([narrow], ["gold"])})
    pyarrow.parquet.write_table(table, tmp_path / "a.parquet")
    table = read_table(tmp_path / "a.parquet", ["more.gold"])
    assert (table.row(0)["answer"], table.column("more.gold")) == (19.99, [19.99, None])


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("a.jsonl", [{"Info": {"golds": ["6", "007"]}}, {"Info": None}]),
        ("a.csv", 'info\n"{""golds"": [""6"", ""007""]}"\nnone\n'),
    ],
)
def test_a_dotted_path_reaches_into_a_cell(write, name, text):
    table = read_table(write(name, text), ["info.golds.-1", "info.other"])
    assert (table.column("info.golds.-1"), "info.other" in table.columns) == (["007", None], False)
