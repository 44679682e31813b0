"""Read and score the completions that a user gives to `audit --examples`."""

from pathlib import Path

from rewardsmith.errors import InputError
from rewardsmith.evaluation.completion_files import open_completions, read_labels, score_table
from rewardsmith.preparation.verifiers import ready_to_grade
from rewardsmith.recipe.load import Recipe
from rewardsmith.rewards.signal import Score

_LABEL_COLUMN = "right"


def score_examples(recipe: Recipe, path: Path) -> list[tuple[str, str, bool, Score]]:
    """Return the place, the prompt, the label and the score of each row that has a label."""
    recipe = ready_to_grade(recipe)
    table = open_completions(path, recipe, _LABEL_COLUMN)
    if _LABEL_COLUMN not in table.columns:
        raise InputError(f"{path}: has no column {_LABEL_COLUMN!r}. Add it, with true or false for each completion.")
    labels = read_labels(table, _LABEL_COLUMN)
    rows = zip(table.cells("prompt"), labels, score_table(table, recipe, recipe.context()), strict=True)
    return [
        (table.place(index), " ".join(str(prompt).split()), label, score)
        for index, (prompt, label, score) in enumerate(rows)
        if label is not None
    ]
