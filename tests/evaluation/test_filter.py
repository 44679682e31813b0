from collections import Counter

import pyarrow
import pyarrow.parquet
import pytest
from run_folders import read_lines

from rewardsmith.data.splits import build_splits
from rewardsmith.preparation.data import data_spec, open_sources
from rewardsmith.recipe.load import load_recipe

ROWS = [{"Question": f"Row {number}", "answer": "007", "note": ["é", number]} for number in range(20)]


@pytest.fixture
def run_filter(cli, tiny_recipe, write, server, tmp_path):
    """The served model gets row N right in N % 5 of any 4 samples."""
    asked = Counter()

    def answer(request):
        number = int(request["messages"][-1]["content"].split()[1])
        asked[number] += 1
        return "7" if asked[number] % 4 < number % 5 else "8"

    def run_filter(*words, output="out", **keys):
        keys = {"dataset_name": "rows.jsonl", "dataset_prompt_column": "question", "dataset_test_size": 0} | keys
        recipe = tiny_recipe(**{"rewards": {"accuracy": 1, "format": 1}} | keys)
        return cli("filter", "--config", recipe, "-o", tmp_path / output, "--endpoint", server.url, *words)

    server.answer = answer
    write("rows.jsonl", ROWS)
    return run_filter


def with_rates(*rates):
    return [row | {"pass_rate": at % 5 / 4} for at, row in enumerate(ROWS) if at % 5 / 4 in rates]


def splits_of(path):
    recipe = load_recipe(path)
    return build_splits(data_spec(recipe), open_sources(recipe), None)


def test_rows_that_are_sometimes_solved_are_kept_whole_and_a_new_band_needs_no_samples(run_filter, server, tmp_path):
    code, out, _ = run_filter()
    assert (code, "12 kept, 4 too hard, 4 too easy" in out) == (0, True)
    assert read_lines(tmp_path / "out/train.jsonl") == with_rates(0.25, 0.5, 0.75)
    run_filter("--min-pass-rate", 0, "--max-pass-rate", 0.5)
    assert (read_lines(tmp_path / "out/train.jsonl"), len(server.requests)) == (with_rates(0, 0.25, 0.5), 80)


def test_the_held_out_rows_stay_the_same_and_the_new_recipe_trains(run_filter, cli, tmp_path, server):
    run_filter(dataset_test_size=5, eval_strategy="epoch", dataset_validation_size=2)
    old, new = splits_of(tmp_path / "recipe.yaml"), splits_of(tmp_path / "out/recipe.yaml")
    for split in ("held_out", "validation"):
        assert [each.prompt for each in getattr(new, split)] == [each.prompt for each in getattr(old, split)] != []
    assert len(server.requests) == 13 * 4
    changed = load_recipe(tmp_path / "out/recipe.yaml", ["--system_prompt", "be brief"])
    assert changed.settings.sources()[0].system_prompt == "be brief"
    assert cli("train", "--config", tmp_path / "out/recipe.yaml")[0] == 0


def test_each_source_of_a_mixture_keeps_its_keys_and_its_format(run_filter, write, tmp_path):
    pyarrow.parquet.write_table(pyarrow.table({"q": ["Row 21", "Row 25"], "gold": [7, 7]}), tmp_path / "more.parquet")
    write("chat.jsonl", [{"question": "Hello"}])
    sources = [
        {"name": "rows.jsonl", "task": "math"},
        {"name": "more.parquet", "prompt_column": "q", "columns": {"answer": "gold"}, "task": "math"},
        {"name": "chat.jsonl", "task": "chat"},
    ]
    rewards = {"accuracy": {"tasks": ["math"]}, "format": 1}
    assert run_filter(dataset_name=None, datasets=sources, rewards=rewards)[0] == 0
    parts = splits_of(tmp_path / "out/recipe.yaml").parts
    assert [len(part.train) for part in parts] == [12, 1, 1]
    assert (parts[1].train[0].load().row["answer"], parts[1].origin.train.is_arrow) == (7, True)


def test_a_data_set_on_disk_is_written_as_parquet(run_filter, write, tmp_path):
    rows = pyarrow.Table.from_pylist([{"question": row["Question"], "answer": 7, "pass_rate": 9} for row in ROWS])
    pyarrow.parquet.write_table(rows, write("hub/data/train-00000.parquet", ""))
    assert run_filter(dataset_name="hub")[0] == 0
    assert pyarrow.parquet.read_table(tmp_path / "out/train.parquet")["pass_rate"].to_pylist() == [0.25, 0.5, 0.75] * 4


def test_a_number_keeps_its_spelling(run_filter, write, tmp_path):
    write("rows.jsonl", '{"question": "Row 1", "answer": 7.00}')
    run_filter()
    assert (tmp_path / "out/train.jsonl").read_text() == '{"question": "Row 1", "answer": 7.00, "pass_rate": 0.25}\n'


def test_the_last_shard_writes_the_file(run_filter, server, tmp_path, monkeypatch):
    assert "13 prompts of other shards" in run_filter("--shard", "1/3", output="kept.jsonl")[1]
    for task in (7, 5):
        assert not (tmp_path / "kept.jsonl").exists()
        for name, value in {"ID": task, "MIN": 5, "MAX": 7, "COUNT": 3}.items():
            monkeypatch.setenv(f"SLURM_ARRAY_TASK_{name}", str(value))
        run_filter(output="kept.jsonl")
    assert (read_lines(tmp_path / "kept.jsonl"), len(server.requests)) == (with_rates(0.25, 0.5, 0.75), 80)


def test_tasks_that_are_submitted_again_finish_their_own_shares(run_filter, server, tmp_path, monkeypatch):
    def run_task(task, *array):
        for name, value in {"ID": task, "MIN": min(array), "MAX": max(array), "COUNT": len(array)}.items():
            monkeypatch.setenv(f"SLURM_ARRAY_TASK_{name}", str(value))
        return run_filter()

    assert "has gaps" in run_task(2, 2, 4)[2]
    run_task(1, 1, 2, 3, 4)
    assert "(tasks 2,4)" in run_task(3, 1, 2, 3, 4)[1]
    assert "(tasks 2)" in run_task(4, 2, 4)[1]
    run_task(2, 2)
    assert (read_lines(tmp_path / "out/train.jsonl"), len(server.requests)) == (with_rates(0.25, 0.5, 0.75), 80)


def test_the_new_recipe_keeps_the_overrides_in_any_working_folder(run_filter, write, tmp_path, monkeypatch):
    write("here/more.py", "def f(completions):\n    return [0] * len(completions)\n")
    monkeypatch.chdir(tmp_path / "here")
    words = [
        "--system_prompt",
        "007",
        "--temperature",
        "0.5",
        "--rewards.format",
        "off",
        "--dataset_name",
        "../rows.jsonl",
    ]
    assert run_filter(*words, "--rewards.f.type", "python", "--rewards.f.function", "more.py:f")[0] == 0
    monkeypatch.chdir("/")
    recipe = load_recipe(tmp_path / "out/recipe.yaml")
    assert (recipe.settings.system_prompt, recipe.trl["temperature"], list(recipe.signal.entries)) == (
        "007",
        "0.5",
        ["accuracy", "f"],
    )
    assert len(splits_of(tmp_path / "out/recipe.yaml").train) == 12


def test_an_interrupted_job_continues_where_it_stopped(run_filter, server, tmp_path):
    server.fault = lambda request: len(server.requests) > 32 and (403, "no more")
    assert run_filter("--batch-size", 1)[0] == 1
    with (tmp_path / "out/pass_rates/shard-0-of-1.jsonl").open("a") as log:
        log.write('{"row_id": "0/tr')
    server.fault, server.requests = lambda request: None, []
    assert run_filter()[0] == 0
    assert (read_lines(tmp_path / "out/train.jsonl"), len(server.requests)) == (with_rates(0.25, 0.5, 0.75), 48)


@pytest.mark.usefixtures("quick_retries")
def test_a_row_that_could_not_be_graded_is_not_too_hard_and_is_tried_again(run_filter, write, server):
    down = write("down", "")
    source = f"""
import os, rewardsmith

def f(completions, note):
    if os.path.exists({str(down)!r}) and any(row_note[1] == 1 for row_note in note):
        raise rewardsmith.Unavailable("down")
    return [completion[0]["content"] == "7" for completion in completions]
"""
    write("judge.py", source)
    rewards = {"judge": {"type": "python", "function": "judge.py:f", "role": "correctness"}}
    told = "11 kept, 4 too hard, 4 too easy, 1 ungraded (judge: f raised Unavailable: down)"
    assert told in run_filter(rewards=rewards)[1]
    down.unlink()
    assert ("12 kept" in run_filter(rewards=rewards)[1], len(server.requests)) == (True, 84)


def test_a_row_to_which_a_function_does_not_apply_is_kept(run_filter, write):
    source = "def f(completions, note):\n    return [None if n[1] == 1 else "
    write("judge.py", source + "c[0]['content'] == '7' for c, n in zip(completions, note)]")
    rewards = {"judge": {"type": "python", "function": "judge.py:f", "role": "correctness"}}
    assert "4 too easy. Also kept: 1 prompt with no correctness reward." in run_filter(rewards=rewards)[1]


def test_rates_of_another_kind_are_never_mixed_in(run_filter, write):
    run_filter("--shard", "0/2")
    assert "temperature (1.0 -> 0.5)" in run_filter("--temperature", 0.5)[2]
    assert "model (" in run_filter("--model", "other")[2]
    write("rows.jsonl", ROWS[::-1])
    assert "data (" in run_filter()[2]


@pytest.mark.parametrize(
    ("words", "keys", "message"),
    [
        (["--shard", "2/2"], {}, "I below N"),
        (["--samples", 1], {}, "with --samples 1, no prompt can have a pass rate that is kept"),
        ([], {"output": "rows.jsonl"}, "holds the recipe's own data"),
        ([], {"output": "sums.jsonl"}, "was not written by `filter`"),
        ([], {"output": "out.parquet"}, "would retype"),
        ([], {"output": "out.csv"}, "name a folder"),
        ([], {"rewards": {"format": 1}}, "no correctness reward"),
    ],
)
def test_refusals_come_before_any_sampling(run_filter, server, words, keys, message):
    code, _, err = run_filter(*words, **keys)
    assert (code, server.requests) == (1, [])
    assert message in err


def test_a_local_model_gives_the_rates(cli, tiny_recipe, write, tmp_path):
    write("odd.py", "def f(completion_ids):\n    return [ids[0] % 2 for ids in completion_ids]")
    recipe = tiny_recipe(rewards={"odd": {"type": "python", "function": "odd.py:f", "role": "correctness"}})
    assert cli("filter", "--config", recipe, "-o", tmp_path / "out", "--samples", 40)[0] == 0
    rates = [row["pass_rate"] for row in read_lines(tmp_path / "out/train.jsonl")]
    assert (len(rates), 0.2 < min(rates) < max(rates) < 0.8) == (12, True)
