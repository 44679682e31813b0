import pytest
import tiny_model
from run_folders import read_lines

from rewardsmith.errors import InputError

FLAN = {"type": "llm_judge", "model": "google/flan-t5-base", "rule_first": False}
RANKER = {"type": "reward_model", "model": "cross-encoder/ms-marco-MiniLM-L6-v2"}


def test_a_local_judge_agrees_with_people(score, public_rows):
    rows = public_rows("tasks/natural_questions.jsonl")[3::14]
    scores = score({"j": FLAN}, *rows)
    assert sum(found.correct == row["right"] for found, row in zip(scores, rows, strict=True)) >= 0.66 * len(rows)


@pytest.mark.parametrize("keys", [FLAN, RANKER], ids=["judge", "reward model"])
def test_a_response_that_does_not_fit_is_the_worst_of_its_group(score, capitals, keys):
    texts = ["Paris. " * 600, "", "Bananas are yellow.", "The capital of France is Paris."]
    too_long, empty, wrong, right = score({"j": keys}, *(capitals[0] | {"completion": text} for text in texts))
    assert too_long.reward == empty.reward == wrong.reward < right.reward
    assert too_long.verdicts == {"j": "too long"}


def test_batches_give_what_transformers_gives_for_each_text(score, capitals):
    from transformers import AutoModelForSequenceClassification, AutoTokenizer

    model = AutoModelForSequenceClassification.from_pretrained(RANKER["model"])
    tokenizer = AutoTokenizer.from_pretrained(RANKER["model"])
    responses = [f"{row['answer']} is it. " * number + "Yes." for number, row in enumerate(capitals)]
    pairs = list(zip(capitals, responses, strict=True))
    expected = [model(**tokenizer(row["prompt"], text, return_tensors="pt")).logits.item() for row, text in pairs]
    scores = score({"rm": RANKER}, *(row | {"completion": f"<think>Hidden.</think>{text}"} for row, text in pairs))
    assert [found.reward for found in scores] == pytest.approx(expected, abs=1e-3)


@pytest.fixture
def classifier(model, tmp_path):
    return {"type": "reward_model", "model": str(tiny_model.save_classifier(model, tmp_path / "classifier"))}


def test_a_classifier_with_several_labels_needs_one_named(score, classifier):
    rows = [{"prompt": "What is 1 + 2 ?", "completion": text} for text in ("3", "1 + 2 is 3 3 3")]
    with pytest.raises(InputError, match="has the labels bad, good"):
        score({"rm": classifier}, *rows)
    together = score({"bad": classifier | {"label": "bad"}, "good": classifier | {"label": "good"}}, *rows)
    (alone,) = score({"good": classifier | {"label": "good"}}, rows[0])
    assert [found.reward for found in together] == pytest.approx([1, 1], abs=1e-3)
    assert together[0].parts["good"] == pytest.approx(alone.reward, abs=1e-3)


def test_a_language_model_is_refused_as_a_reward_model(score, model):
    with pytest.raises(InputError, match="is not a sequence classifier"):
        score({"rm": {"type": "reward_model", "model": str(model)}}, "3")


def test_a_reward_model_trains(trained, classifier):
    run = trained(rewards={"rm": classifier | {"label": "good"}})
    assert all(record["rewards/rm/group_std"] > 0 for record in read_lines(run / "metrics.jsonl"))
