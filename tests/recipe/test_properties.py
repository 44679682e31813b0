from contextlib import suppress

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from rewardsmith.errors import InputError
from rewardsmith.options import typed
from rewardsmith.recipe.document import dump_document, read_document
from rewardsmith.recipe.load import OUR_KEYS, load_recipe
from rewardsmith.rewards.registry import reward_types

TEXT = st.text(st.characters(exclude_categories=["Cs"])) | st.sampled_from(
    ["no", "1e-6", "007", "null", "~", "a: b", ""]
)
SCALARS = st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False) | TEXT
NAMES = st.sampled_from(
    [*OUR_KEYS, *reward_types(), "weight", "type", "requires", "tasks", "name", "start", "function"]
)
VALUES = st.recursive(
    SCALARS, lambda own: st.lists(own, max_size=3) | st.dictionaries(NAMES, own, max_size=3), max_leaves=8
)
PIECES = [
    "rewards",
    "format",
    "extends",
    ": ",
    "\n",
    "  ",
    "\t",
    "- ",
    *"{}[],'\"#|?%!",
    "&a ",
    "*a",
    "<<",
    "1",
    "---",
    "\0",
]


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    def saved(text, name="recipe.yaml", folder=tmp_path_factory.mktemp("recipes")):  # noqa: B008
        (folder / name).write_bytes(text.encode())
        return folder / name

    return saved


@settings(max_examples=300)
@given(VALUES)
def test_what_is_written_reads_back_however_it_is_saved(saved, value):
    text = dump_document({"key": value})
    for variant in (text, "\ufeff" + text.replace("\n", "\r\n"), f"\n# A title\n---\n{text}\n\n"):
        assert typed(read_document(saved(variant)).values) == {"key": value}


@settings(max_examples=600)
@given(st.lists(st.sampled_from(PIECES), max_size=15).map("".join))
def test_any_text_is_a_recipe_or_gets_a_message_that_names_its_file(saved, text):
    try:
        assert load_recipe(saved(text)).signal.entries
    except InputError as error:
        assert "recipe.yaml" in str(error)


@settings(max_examples=500)
@given(st.dictionaries(NAMES, VALUES, max_size=2), st.dictionaries(NAMES, VALUES, max_size=2))
def test_any_values_are_taken_or_refused_without_a_crash(saved, keys, rewards):
    with suppress(InputError):
        assert load_recipe(saved(dump_document({"rewards": {"format": 1} | rewards} | keys))).signal.entries


@given(st.floats(-1e6, 1e6), st.floats(-1e6, 1e6), st.integers(1, 99))
def test_an_override_and_a_child_recipe_change_the_same_one_key(saved, old, new, steps):
    base = saved(
        dump_document({"rewards": {"reasoning_structure": {"weight": old, "target_steps": steps}}}), "base.yaml"
    )
    child = saved(f"extends: base.yaml\nrewards: {{reasoning_structure: {new}}}")
    for recipe in (load_recipe(child), load_recipe(base, ["--rewards.reasoning_structure.weight", str(new)])):
        (term,) = recipe.signal.entries.values()
        assert (term.weight_at(0), term.reward.target_steps) == (new, steps)
