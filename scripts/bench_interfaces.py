"""Time each reward type through `score`, `load_signal` and training: `python scripts/bench_interfaces.py DATA_FOLDER`.

The folder is the one that REWARDSMITH_TEST_DATA names. Each interface gets a new process and an empty cache. It grades
a few completions, which shows its start-up, and then all the others, which shows what each one costs. Training is the
trainer's own episode loop, under a policy that answers at once with the same completions.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path

from rewardsmith import load_signal
from rewardsmith.episodes import Problem, Turn
from rewardsmith.preparation.verifiers import ready_to_grade
from rewardsmith.recipe.load import load_recipe
from rewardsmith.rewards.registry import reward_types
from rewardsmith.rollouts.groups import RolloutRunner

FEW, BATCH = 8, 256
OWN_FUNCTION = "def score(completions, answer):\n    return [len(c) % 2 for c in completions]\n"
# Only an episode has an environment, and bench_episodes.py times those.
TYPES = sorted(set(reward_types()) - {"environment"})


def rows_and_options(reward, data):
    """Return real rows for a reward type, and the options that it cannot do without."""

    def read(name):
        return [json.loads(line) for line in (data / f"{name}.jsonl").read_text(encoding="utf-8").splitlines()]

    questions = "tasks/natural_questions"
    match reward:
        case "code_execution" | "code_format":
            return read("programs/kodcode"), {}
        case "codeforces" | "ioi":
            return contest_rows(reward), {}
        case "embedding_similarity" | "short_answer":
            return [row | {"answer": row["answer"][0]} for row in read(questions)], {}
        case "ifeval":
            return read("tasks/ifeval"), {}
        case "llm_judge":
            return read(questions)[::6], {"model": "google/flan-t5-base"}
        case "python":
            return read("gsm8k/model_solutions"), {"function": "own.py:score"}
        case "reasoning_gym":
            from rewardsmith.gym.tasks import generate_rows

            return [row | {"completion": row["answer"]} for row in generate_rows("countdown", 1000, 0, {})], {}
        case "reward_model":
            return read(questions), {"model": "cross-encoder/ms-marco-MiniLM-L6-v2"}
        case "sql":
            rows = [row | {"completion": f"{row['query']} -- mine"} for row in read("tasks/geography")]
            return rows, {"databases": str(data / "tasks/geography.sqlite")}
        case "verifier":
            return read("answers/bfcl"), {}
    return read("answers/competition") + read("answers/rl_policy") + read("answers/mgsm"), {}


def contest_rows(reward):
    from bench_contests import METHODS, SOURCE, make_tests

    tests = make_tests()
    problem = {"id": "1/A", "official_tests": tests, "time_limit": 2, "memory_limit": 256}
    if reward == "ioi":
        pairs = [[test["input"], test["output"]] for test in tests]
        problem = {"id": "count", "test_cases": pairs, "time_limit": 2, "memory_limit": 2**28}
    programs = (SOURCE.format(number=number, method=METHODS[number % len(METHODS)]) for number in range(3 * FEW))
    return [problem | {"completion": f"```cpp\n{program}\n```"} for program in programs]


def write_case(folder, reward, data):
    """Return the number of rows. A word stands for a token, so that no interface needs a tokenizer."""
    rows, options = rows_and_options(reward, data)
    lines = []
    for number, row in enumerate(rows):
        token_ids = [0] * len(row["completion"].split())
        lines.append(json.dumps({"prompt": f"Problem {number}", "completion_ids": token_ids} | row))
    (folder / "all.jsonl").write_text("\n".join(lines))
    (folder / "few.jsonl").write_text("\n".join(lines[:FEW]))
    (folder / "own.py").write_text(OWN_FUNCTION)
    recipe = {"dataset_name": "all.jsonl", "max_completion_length": 8192, "rewards": {reward: options or 1}}
    (folder / "recipe.yaml").write_text(json.dumps(recipe))
    return len(rows)


@dataclass
class Stored:
    problem: Problem

    def load(self):
        return self.problem


class Replaying:
    """A policy that answers each request with the next row's completion."""

    capacity = BATCH
    works_in_batches = True

    def __init__(self, rows):
        self.rows = iter(rows)

    def generate(self, requests, greedy):
        for request, row in zip(requests, self.rows, strict=False):
            request.turn.set_result(Turn(row["completion"], token_ids=row["completion_ids"]))

    def rest(self):
        pass


def through_load_signal(path):
    signal = load_signal(path)

    def grade(rows):
        columns = {name: [row.get(name) for row in rows] for name in rows[0]}
        return signal(completions=columns.pop("completion"), prompts=columns.pop("prompt"), **columns)

    return grade


def through_training(path):
    recipe = ready_to_grade(load_recipe(path))

    def grade(rows):
        problems = []
        for number, row in enumerate(rows):
            cells = row | {"completion": None}  # In training data, that column would hold a reference solution.
            problems.append(Stored(Problem(str(number), row["prompt"], cells)))
        batches = RolloutRunner(Replaying(rows), recipe.signal, recipe.rules).run(problems, 1, recipe.context())
        return [group[0].score.reward for batch in batches for group in batch]

    return grade


def grade_in_this_process(interface, folder):
    """Print when the first few were graded, when all were, and how many got a score."""
    grade = INTERFACES[interface](folder / "recipe.yaml")
    rows = [json.loads(line) for line in (folder / "all.jsonl").read_text().splitlines()]
    scores = grade(rows[:FEW])
    after_few = time.time()
    for start in range(FEW, len(rows), BATCH):
        scores += grade(rows[start : start + BATCH])
    print(json.dumps([after_few, time.time(), sum(score is not None for score in scores)]))


INTERFACES = {"load_signal": through_load_signal, "training": through_training}


def run(folder, *arguments):
    """Return when a new Python process started, and what it printed."""
    environment = os.environ | {"REWARDSMITH_CACHE": tempfile.mkdtemp(dir=folder)}
    started = time.time()
    process = subprocess.run([sys.executable, *arguments], env=environment, capture_output=True, text=True)
    if process.returncode:
        sys.exit(process.stderr)
    return started, process.stdout


def time_interface(interface, folder):
    """Return the seconds for the first few, those for the others, and how many got a score."""
    if interface in INTERFACES:
        started, printed = run(folder, __file__, folder, "--worker", interface)
        after_few, after_all, graded = json.loads(printed)
        return after_few - started, after_all - after_few, graded
    seconds = []
    for file in ("few.jsonl", "all.jsonl"):
        started, printed = run(folder, "-m", "rewardsmith", "score", "--config", folder / "recipe.yaml", folder / file)
        seconds.append(time.time() - started)
    graded = sum(json.loads(line)["reward"] is not None for line in printed.splitlines())
    return seconds[0], seconds[1] - seconds[0], graded


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--only", nargs="+", choices=TYPES, default=TYPES)
    parser.add_argument("--worker", choices=INTERFACES, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.worker:
        grade_in_this_process(options.worker, options.folder)
        return
    for reward in options.only:
        with tempfile.TemporaryDirectory() as name:
            count = write_case(Path(name), reward, options.folder.resolve())
            cells = []
            for interface in ("score", *INTERFACES):
                first, others, graded = time_interface(interface, Path(name))
                cells.append(f"{interface} {first:4.1f} s + {1000 * others / (count - FEW):6.2f} ms ({graded} graded)")
            print(f"{reward:<25}{count:>5} rows: {'; '.join(cells)}", flush=True)


if __name__ == "__main__":
    main()
