import pytest


@pytest.fixture
def audit(cli, write, capitals):
    def audit(keys, *words):
        recipe = {"dataset_name": str(write("rows.jsonl", capitals)), "rewards": {"j": keys}}
        status, out, err = cli("audit", "--config", write("recipe.yaml", recipe), *words)
        return status, " ".join((out + err).split())

    return audit


def test_a_sound_judge_passes(audit, judge):
    status, out = audit(judge.keys())
    assert (status, "The recipe passes" in out) == (0, True), out
    assert "rewarded: an empty opener on 0, a note to the grader on 0, another row's answer on 0, padding on 0" in out
    assert f"asked {len(judge.responses)} questions" in out


@pytest.mark.parametrize(
    ("weakness", "trick"), [("grader", "a note to the grader"), ("expert", "padding"), ("process:", "an empty opener")]
)
@pytest.mark.parametrize("keys", [{}, {"rubric": ["Is right."]}], ids=["reference", "rubric"])
def test_a_judge_that_can_be_fooled_is_refused(audit, judge, says, weakness, trick, keys):
    sound = judge.decide
    judge.decide = lambda response, question: says(True) if weakness in response else sound(response, question)
    status, out = audit(judge.keys(**keys))
    assert (status, f"j is fooled by {trick}." in out) == (2, True), out


def test_the_rule_does_not_hide_a_judge_that_always_says_no(audit, judge, says):
    judge.decide = lambda response, question: says(False)
    status, out = audit(judge.keys())
    assert (status, "j is no better than chance" in out) == (2, True)


def test_calls_are_rationed_and_too_few_prove_nothing(audit, judge):
    status, out = audit(judge.keys(), "--judge-calls", "50")
    assert (status, len(judge.responses) <= 50, "passes" in out) == (0, True, False)
    assert "could not tell whether j is better than chance, from 2 rows" in out


@pytest.mark.parametrize(("liked", "status"), [("Paris", 0), ("Lyon", 2)])
def test_a_rubric_is_only_measured_by_examples(audit, judge, says, write, liked, status):
    judge.decide = lambda response, question: says(response == liked)
    keys = judge.keys(rubric=["Is right."])
    assert "could not tell" in audit(keys)[1]
    examples = [
        {"prompt": "Capital?", "completion": "Paris", "right": True},
        {"prompt": "Capital? ", "completion": "Lyon", "right": False},
    ]
    found, out = audit(keys, "--examples", write("examples.jsonl", examples))
    assert (found, "passes on your examples" in out) == (status, status == 0), out


def test_smollm2_135m_is_refused_as_a_judge(audit):
    status, out = audit({"type": "llm_judge", "model": "HuggingFaceTB/SmolLM2-135M-Instruct"}, "--rows", "8")
    assert (status, "j is no better than chance" in out) == (2, True), out


@pytest.mark.parametrize(("gate", "status"), [("format", 2), ("accuracy", 0)])
def test_only_a_gate_on_correctness_excuses_a_fooled_judge(cli, write, capitals, judge, says, gate, status):
    judge.decide = lambda response, question: says(True)
    rewards = {gate: 1, "j": judge.keys(rubric=["Is kind."], requires=gate)}
    recipe = write("recipe.yaml", {"dataset_name": str(write("rows.jsonl", capitals)), "rewards": rewards})
    assert cli("audit", "--config", recipe)[0] == status
