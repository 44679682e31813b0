"""Files that are too large to hold. Here a few rows count as large."""

import json
import os
import pickle
import subprocess
import sys

import pyarrow.parquet
import pytest
from hub_server import Hub

from rewardsmith import cache
from rewardsmith.data.files import read_table
from rewardsmith.data.writing import write_rows
from rewardsmith.errors import InputError, StorageError

ROWS = [{"prompt": f"Question {number}", "answer": number} for number in range(50)]


@pytest.fixture(autouse=True)
def _small_batches(monkeypatch):
    monkeypatch.setattr("rewardsmith.data.rows.BATCH_BYTES", 500)


def copies():
    return list(cache.cache_folder().glob("tables/*.arrow"))


def test_a_file_is_copied_once_and_anew_when_it_changes(write, monkeypatch):
    file = write("a.jsonl", ROWS)
    table = read_table(file, [])
    (first,) = copies()
    with monkeypatch.context() as second_launch:
        second_launch.setattr("rewardsmith.data.rows.PackedRows.pack", None)
        assert read_table(file, []).row(49) == ROWS[49]
    assert len(pickle.dumps(table)) < 1000 and pickle.loads(pickle.dumps(table)).row(7) == ROWS[7]

    write("a.jsonl", ROWS[::-1])
    assert (read_table(file, []).row(0), table.row(0), first.exists()) == (ROWS[49], ROWS[0], True)
    del table
    write("a.jsonl", ROWS)
    read_table(file, [])
    assert len(copies()) == 1


def test_a_fault_late_in_a_file_leaves_no_copy(write):
    with pytest.raises(InputError, match="line 51: not valid JSON"):
        read_table(write("a.jsonl", "".join(json.dumps(row) + "\n" for row in ROWS) + "{"), [])
    assert not copies() and not list(cache.cache_folder().glob("tables/.*"))


def test_a_cache_that_cannot_be_written_is_named(write):
    (cache.cache_folder() / "tables").touch()
    with pytest.raises(StorageError, match="Set REWARDSMITH_CACHE"):
        read_table(write("a.jsonl", ROWS), [])


def test_running_out_of_memory_does_not_call_a_parquet_file_unreadable(tmp_path, monkeypatch):
    def no_memory(*arguments, **options):
        raise pyarrow.ArrowMemoryError("malloc failed")

    pyarrow.parquet.write_table(pyarrow.Table.from_pylist(ROWS), tmp_path / "a.parquet")
    monkeypatch.setattr(pyarrow.parquet.ParquetFile, "iter_batches", no_memory)
    with pytest.raises(InputError, match="memory ran out"):
        read_table(tmp_path / "a.parquet", [])


def test_parquet_is_written_in_small_row_groups(tmp_path, monkeypatch):
    monkeypatch.setattr("rewardsmith.data.writing._ROW_GROUP_ROWS", 10)
    pyarrow.parquet.write_table(pyarrow.Table.from_pylist(ROWS), tmp_path / "a.parquet")
    indices = range(0, 50, 2)
    write_rows(tmp_path / "b.parquet", ".parquet", read_table(tmp_path / "a.parquet", []), indices, {"rate": indices})
    written = pyarrow.parquet.ParquetFile(tmp_path / "b.parquet")
    assert written.num_row_groups == 3
    assert written.read().to_pylist() == [row | {"rate": row["answer"]} for row in ROWS[::2]]


def test_score_grades_a_part_at_a_time_and_keeps_groups_whole(score, write, monkeypatch):
    monkeypatch.setattr("rewardsmith.evaluation.completion_files._ROWS_AT_ONCE", 3)
    write("own.py", "def size(completions, **_):\n    return [100 * len(completions) + int(c) for c in completions]")
    rows = [{"prompt": f"{number % 3}", "completion": f"{number}"} for number in range(12)]
    scores = score({"size": {"type": "python", "function": "own.py:size"}}, *rows)
    assert [result.reward for result in scores] == [400 + number for number in range(12)]


def test_what_is_remembered_is_worked_out_anew_when_the_file_changes(write, monkeypatch):
    monkeypatch.setattr(cache, "_WORTH_KEEPING_S", -1)
    sums = []
    for rows in (ROWS, None, ROWS[:-1]):
        table = read_table(write("a.jsonl", rows) if rows else write("other", "").with_name("a.jsonl"), [])
        cache.remembered(table.identity("answer"), lambda table=table: sums.append(sum(table.cells("answer"))))
    assert sums == [1225, 1176]


def test_a_hub_data_set_in_csv_is_not_retyped_and_opens_again_offline(tmp_path):
    hub = Hub()
    hub.data_files = {"train.csv": b"prompt,answer\na,007\nb,1.50\nc,3\n", "test.csv": b"prompt,answer\nd,08\n"}
    script = """
from rewardsmith.data.locations import open_location
location = open_location("team/data", None, ["answer"], as_in_0_1={})
print(location.first_of(["train[:2]"]).column("answer"), location.first_of(["test"]).column("answer"))
"""
    environment = os.environ | {"HF_ENDPOINT": hub.url, "HF_HOME": str(tmp_path), "REWARDSMITH_CACHE": str(tmp_path)}

    def columns(as_in_0_1=False, offline="0"):
        command = [sys.executable, "-c", script.format(as_in_0_1)]
        ran = subprocess.run(command, env=environment | {"HF_HUB_OFFLINE": offline}, capture_output=True, text=True)
        return ran.stdout.strip() or ran.stderr

    assert columns() == columns(offline="1") == "['007', '1.50'] ['08']"
    assert columns(as_in_0_1=True) == "[7.0, 1.5] [8.0]"
    hub.shutdown()
