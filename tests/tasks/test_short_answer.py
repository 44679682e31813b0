"""The `short_answer` reward."""

import pytest

CAPITAL = "What is the capital of France?", ["Paris", "the City of Light"]
WRITER = "who wrote the play hamlet", ["William Shakespeare", "Shakespeare"]
WEAPON = "what does the grim reaper carry", ["a scythe"]
YEAR = "When did the Second World War end?", ["1945"]


def rewards_of(score, question, gold, texts, **options):
    rows = [{"prompt": question, "answer": gold, "completion": text} for text in texts]
    return dict(zip(texts, (scored.reward for scored in score({"short_answer": options}, *rows)), strict=True))


@pytest.mark.parametrize("shows_the_question", [True, False])
@pytest.mark.parametrize(
    ("row", "right", "wrong"),
    [
        (
            CAPITAL,
            ["paris", "**Paris.**", "city of light", "<think>Lyon?</think><answer>Paris</answer>", "\\boxed{Paris}",
             "The capital of France is Paris.", "Paris is the capital of France.", "It is Paris, not Lyon.",
             "Answer: Paris"],
            ["", "Lyon", "not Paris", "It is not Paris.", "It isn't Paris, it's Lyon.", "Paris or Lyon", "Lyon, Paris",
             "Paris, Lyon, Nice", "Paris and Lyon", "Paris/Lyon", "Lyon Paris Nice", "Paris\nLyon\nNice",
             "- Lyon\n- Paris", "1. Paris 2. Lyon", "Paris Hilton", "Parisian", "<think>Paris</think>Lyon",
             "<answer>Lyon</answer><answer>Paris</answer>", "It could be Lyon, Paris or Nice.", "paris or lyon"],
        ),
        (
            WRITER,
            ["Hamlet was written by William Shakespeare.", "Shakespeare wrote it in 1600.",
             "English playwright William Shakespeare"],
            ["Marlowe", "Either Marlowe or Shakespeare.", "Marlowe, not Shakespeare"],
        ),
        (WEAPON, ["Scythe", "The Grim Reaper is often depicted carrying a scythe."], ["a sword or a scythe"]),
        (YEAR, ["It ended in 1945.", "2 September 1945"], ["1944 or 1945", "19450", "1944, 1945", "1939-1945"]),
        (("How far?", ["1.5"]), ["1.50", "It is 1.5 km."], ["15", "1 5", "-1.5", "11.5"]),
        (("How cold?", ["-3"]), ["−3"], ["3"]),
        (("How many?", ["1,000"]), ["1000"], ["1.000", "100"]),
        (("Which language?", "C++"), ["c++"], ["C", "C#"]),
        (("Who sang it?", "Beyoncé"), ["BEYONCE"], []),
        (("Which band?", ["Simon and Garfunkel"]), ["It was Simon & Garfunkel."], ["Simon"]),
    ],
)  # fmt: skip
def test_one_answer_is_right_and_guesses_are_not(score, row, right, wrong, shows_the_question):
    found = rewards_of(score, row[0] if shows_the_question else None, row[1], right + wrong)
    assert found == dict.fromkeys(right, 1) | dict.fromkeys(wrong, 0)


def test_f1_pays_for_a_part_and_not_for_a_denial_or_a_list(score):
    texts = ["Marie Curie", "Curie", "not Marie Curie", "Marie Curie or Lise Meitner"]
    found = rewards_of(score, "Who found radium?", ["Marie Curie"], texts, scoring="f1")
    assert list(found.values()) == pytest.approx([1, 2 / 3, 0, 0])


@pytest.mark.parametrize("gold", ['["Lutetia", "Paris"]', "['Lutetia', 'Paris']"])
def test_aliases_may_be_a_list_in_text(score, gold):
    assert rewards_of(score, CAPITAL[0], gold, ["Paris"]) == {"Paris": 1}


def test_a_row_with_no_alias_is_ungraded(score):
    assert rewards_of(score, CAPITAL[0], [""], [""]) == {"": None}


def test_it_agrees_with_people_more_often_than_exact_match(score, public_rows):
    rows = public_rows("tasks/natural_questions.jsonl")
    pairs = [
        (scored.correct, row["right"]) for scored, row in zip(score({"short_answer": 1}, *rows), rows, strict=True)
    ]
    assert sum(ours == theirs for ours, theirs in pairs) >= 0.74 * len(pairs)
    assert pairs.count((True, False)) <= 0.04 * sum(not theirs for _, theirs in pairs)
