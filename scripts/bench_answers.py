"""Agreement with labelled model output, beside math-verify: `python scripts/bench_answers.py FOLDER`.

Each JSONL file in FOLDER has `prompt`, `answer`, `completion` and `right`. bfcl.jsonl is graded by a synthesized
verifier. Every third row was held back while the rules were written, and is reported apart.
"""

import logging
import sys
import tempfile
from pathlib import Path

import math_verify
import yaml

from rewardsmith.cli.terminal import Terminal
from rewardsmith.evaluation.agreement import agreement_of
from rewardsmith.evaluation.completion_files import open_completions, read_labels, score_table
from rewardsmith.preparation.verifiers import ready_to_grade
from rewardsmith.recipe.load import load_recipe

FORMULAS = [math_verify.LatexExtractionConfig(boxed_match_priority=0), math_verify.ExprExtractionConfig()]
LETTERS = [math_verify.StringExtractionConfig(strings=tuple("ABCDEFGHIJKLMNOPQR"))]


def ours(file, reward):
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "recipe.yaml")
        path.write_text(yaml.safe_dump({"rewards": {reward: 1}, "dataset_name": str(file.resolve())}))
        recipe = load_recipe(path)
    recipe = ready_to_grade(recipe)
    table = open_completions(file, recipe, "right")
    results = list(score_table(table, recipe, recipe.context()))
    return table, [result.correct for result in results]


def peer(gold, completion):
    """It gets its best chance: its reader of letters for a letter, and dollar signs around a bare gold."""
    if len(gold.strip("()")) == 1 and gold.strip("()").isupper():
        given = math_verify.parse(completion.replace("(", "").replace(")", ""), LETTERS)
        return math_verify.verify(gold.strip("()").lower(), given) or peer(f"${gold}$", completion)
    expected = math_verify.parse(gold if "$" in gold or "boxed" in gold else f"${gold}$", FORMULAS)
    return math_verify.verify(expected, math_verify.parse(completion, FORMULAS)) if expected else None


def cells(verdicts, labels, keys):
    found = agreement_of({key: verdicts[key] for key in keys}, labels)
    return [f"{len(share.rows)} / {share.total}" for share in vars(found).values()]


def main(folder):
    logging.disable()
    labels, graders = {}, {"ours": {}, "math-verify": {}}
    for file in sorted(folder.glob("*.jsonl")):
        table, verdicts = ours(file, "verifier" if file.stem == "bfcl" else "accuracy")
        keys = [(file.stem, index) for index in range(len(table))]
        labels |= zip(keys, read_labels(table, "right"), strict=True)
        graders["ours"] |= zip(keys, verdicts, strict=True)
        if file.stem != "bfcl":
            graders["math-verify"] |= zip(
                keys, map(peer, table.column("answer"), table.column("completion")), strict=True
            )
    names = list(dict.fromkeys(name for name, _ in labels))
    sets = {name: [name] for name in names} | {"all but bfcl": [name for name in names if name != "bfcl"]}
    for title, remainders in {"Held back": (2,), "All rows": (0, 1, 2)}.items():
        rows = []
        for name, files in sets.items():
            keys = [key for key in labels if key[0] in files and key[1] % 3 in remainders]
            for grader, verdicts in graders.items():
                if keys[0] in verdicts:
                    rows.append([name, grader, *cells(verdicts, labels, keys)])
        Terminal().table([title, "grader", "right rejected", "wrong accepted", "ungraded"], rows, names=2)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
