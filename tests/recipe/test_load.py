import pytest

from rewardsmith.errors import InputError
from rewardsmith.recipe.load import load_recipe

REWARDS = "rewards: {format: 1}\n"


def weights(recipe):
    return {name: term.weight_at(0) for name, term in recipe.signal.entries.items()}


def test_extends_merges_options_and_can_switch_a_reward_off(write):
    write("base/b.yaml", "rewards: {repetition_penalty: {ngram_size: 5}, format: 0.1, tag_count: 1}\nlayout: think")
    recipe = load_recipe(write("r.yaml", "extends: base/b.yaml\nrewards: {repetition_penalty: 2e-1, tag_count: off}"))
    assert weights(recipe) == {"repetition_penalty": 0.2, "format": 0.1}
    assert (recipe.signal.entries["repetition_penalty"].reward.ngram_size, recipe.settings.layout) == (5, "think")


def test_files_are_relative_to_the_recipe_that_names_them_then_to_the_working_folder(write, monkeypatch, tmp_path):
    beside, in_cwd, only_in_cwd = write("base/d.jsonl", "{}"), write("d.jsonl", "{}"), write("t.jsonl", "{}")
    write("base/b.yaml", REWARDS + "dataset_name: d.jsonl\ndataset_test_name: t.jsonl")
    write("child/d.jsonl", "{}")
    path = write("child/r.yaml", "extends: ../base/b.yaml")
    monkeypatch.chdir(tmp_path)
    settings = load_recipe(path).settings
    assert (settings.dataset_name, settings.dataset_test_name) == (str(beside), str(only_in_cwd))
    assert load_recipe(path, ["--dataset_name", "d.jsonl"]).settings.dataset_name == str(in_cwd)


def test_overrides_reach_any_key(write):
    path = write("r.yaml", REWARDS + "datasets: [{name: a, share: 1}, {name: b, share: 1}]")
    words = ["--rewards.format.weight", "-0.2", "--rewards.tag_count=3", "--datasets.1.share", "4"]
    recipe = load_recipe(path, [*words, "--system-prompt", "Answer: #1, {x}", "--rewards.format.tasks", "a", "no"])
    assert weights(recipe) == {"format": -0.2, "tag_count": 3}
    assert [(source.name, source.share) for source in recipe.settings.datasets] == [("a", 1), ("b", 4)]
    assert recipe.settings.system_prompt == "Answer: #1, {x}"
    assert recipe.signal.entries["format"].options.tasks == ["a", "no"]


def test_an_override_may_be_text_in_brackets(write):
    recipe = load_recipe(write("r.yaml", REWARDS), ["--system_prompt", "[INST] Be brief. [/INST]"])
    assert recipe.settings.system_prompt == "[INST] Be brief. [/INST]"


def test_the_option_decides_what_a_value_means(write):
    text = "system_prompt: 1.10\nrewards: {python: {function: 'a:b', tasks: [no, 007], kwargs: {a: [1e-6, no, 'no']}}}"
    recipe = load_recipe(write("r.yaml", text))
    term = recipe.signal.entries["python"]
    assert (recipe.settings.system_prompt, term.options.tasks) == ("1.10", ["no", "007"])
    assert term.reward.kwargs == {"a": [1e-6, False, "no"]}


def test_a_bom_crlf_anchors_and_merge_keys_are_read(write):
    text = "\ufeffrewards:\r\n  format: &small {weight: 0.1}\r\n  tag_count: {<<: *small}\r\n"
    assert weights(load_recipe(write("r.yaml", text))) == {"format": 0.1, "tag_count": 0.1}


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "a recipe holds `key: value` lines"),
        ("rewards:\n  format: 1\n  format: 2", "line 3: duplicate key 'format'"),
        ("rewards:\n\tformat: 1", "line 2: not valid YAML"),
        ("extends: r.yaml", "`extends` forms a cycle"),
        ("extends: gone.yaml", "no file 'gone.yaml'"),
        ("a: &a [*a]", "nested too deeply"),
        ("a0: &a0 [1]\n" + "".join(f"a{i + 1}: &a{i + 1} [*a{i}, *a{i}]\n" for i in range(40)), "more than 100,000"),
        ("reward: {format: 1}", "Did you mean 'rewards'"),
        (REWARDS + "layuot: think", "Did you mean 'layout'"),
        (REWARDS + "layout: xml", "layout: should be 'think_answer' or 'think'"),
        (REWARDS + "reward_weights: [1]", "one summed signal"),
        (REWARDS + "datasets: [{name: a, shar: 1}]", "datasets.0: unknown key 'shar'. Did you mean 'share'"),
        (REWARDS + "datasets: [{name: a, share: 1}, {name: b}]", "Give one to all"),
        (REWARDS + "dataset_name: a\ndatasets: [{name: b}]", "both set"),
    ],
)
def test_a_mistake_names_the_file_and_the_cause(write, text, message):
    with pytest.raises(InputError, match=f"r.yaml.*{message}|{message}.*r.yaml"):
        load_recipe(write("r.yaml", text))
