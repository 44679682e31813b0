"""Training rows whose prompts are also held out."""

import pytest

from rewardsmith.data.overlap import find_overlap
from rewardsmith.data.splits import build_splits
from rewardsmith.preparation.data import data_spec, open_sources
from rewardsmith.recipe.load import load_recipe

LONG = "Ann's farm has 12 hens and 3 ducks, and sells half of them. How many birds are left?"
CHINESE = "\u5c0f\u660e\u6709\u4e09\u4e2a\u82f9\u679c\u5403\u4e86\u4e00\u4e2a"


@pytest.fixture
def overlap(write):
    """Return the splits, and the reason for each training prompt that is left out."""

    def overlap(train, test=None, **keys):
        for name, prompts in {"train": train, "test": test}.items():
            if prompts:
                write(f"d/{name}.jsonl", [{"prompt": prompt, "answer": 1} for prompt in prompts])
        recipe = load_recipe(write("r.yaml", {"rewards": {"accuracy": 1}, "dataset_name": "d", **keys}))
        splits = build_splits(data_spec(recipe), open_sources(recipe), None)
        found = find_overlap(splits, recipe.settings.decontaminate)
        return splits, {int(row_id.rpartition("/")[2]): why for row_id, why in found.items()}

    return overlap


@pytest.mark.parametrize(
    ("held_out", "trained", "is_left_out"),
    [
        ("What is 2 + 2?", "what is 2+2 ?\n", True),
        ("What is 2 + 2?", "What is 2 - 2?", False),
        ("What is 2 + 2?", "What is 2 + 2? Then double it.", False),
        (LONG, f"Solve this.\n{LONG}Let's think step by step.", True),
        (LONG, LONG.replace("'", "\u2019").upper(), True),
        (LONG, [{"role": "system", "content": "Be brief."}, {"role": "user", "content": LONG}], True),
        (LONG, LONG.replace("12", "13"), False),
        ("Find the sum of the numbers from 1 to 10", "Find the sum of the numbers from 1 to 10.5", False),
        (CHINESE, f"\u9898\u76ee{CHINESE}\u5417", True),
    ],
    ids=range(9),
)
def test_an_equal_prompt_or_one_that_contains_it_is_left_out(overlap, held_out, trained, is_left_out):
    _, found = overlap(["Another one.", trained], [held_out])
    assert list(found) == [1] * is_left_out


def test_a_shared_template_is_no_overlap_unless_ngrams_are_asked_for(overlap):
    prompts = [f"Solve the following problem and box the final answer: {number} + 1" for number in range(30)]
    assert list(overlap(prompts[9:], prompts[:10])[1]) == [0]
    _, found = overlap([*prompts[10:], "Unrelated."], prompts[:10], decontaminate={"ngram": 8})
    assert (len(found), "shares 8 words in a row" in found[0]) == (20, True)
    assert not overlap(prompts, prompts, decontaminate=False)[1]


@pytest.mark.parametrize("decontaminate", [True, False])
def test_our_own_split_never_has_a_prompt_on_both_sides(overlap, decontaminate):
    prompts = [f"Question {number}{end}" for number in range(100) for end in ("", "\n")]
    splits, found = overlap(prompts, decontaminate=decontaminate)
    trained = {prompts[problem.index].strip() for problem in splits.train if problem.index not in found}
    assert len(splits.held_out) == 20
    assert trained.isdisjoint(prompts[problem.index].strip() for problem in splits.held_out)


@pytest.mark.parametrize("suffix", ["", " Let's think step by step."])
def test_all_of_a_benchmark_counts_and_nothing_else_is_lost(overlap, public_rows, suffix):
    """GSM8K: Cobbe et al. 2021."""
    train, test = ([row["question"] for row in public_rows(f"gsm8k/{name}.jsonl")] for name in ("train", "test"))
    splits, found = overlap([question + suffix for question in test[::6] + train], test, eval_max_prompts=50)
    assert (len(splits.held_out), list(found)) == (50, list(range(100)))
