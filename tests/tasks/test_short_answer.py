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
        (
            ("What is the capital of Australia?", ["Canberra"]),
            ["Based on my knowledge, the capital is Canberra.", "Many think it is Sydney, but it is actually Canberra.",
             "The capital is Sydney. Actually, no, it is Canberra.", "It is Canberra, but Sydney is larger."],
            ["Canberra is not the capital.", "Canberra isn't the capital of Australia. Sydney is.",
             "Canberra was once considered, but the capital is Sydney.",
             "<answer>Canberra, though possibly Sydney</answer>", "It could be Canberra, but it could also be Sydney."],
        ),
        (("Which ocean is the largest?", ["Pacific Ocean"]), ["The largest ocean on Earth is the Pacific Ocean."], []),
        (("Who painted it?", ["Leonardo"]), ["It was painted by Italian artist **Leonardo**."], []),
        (("Who was first on the Moon?", ["Neil Armstrong"]), ["On July 20, 1969, Neil Armstrong walked there."], []),
        (("When did it end?", ["1945"]), ["The war, which began in 1939, ended in 1945."], ["After 1945"]),
        (("Which vitamin is retinol?", ["Vitamin A"]), ["Retinol is vitamin A."], ["Retinol is vitamin C."]),
        (("Who founded it?", ["Jobs and Wozniak"]), ["Wozniak and Jobs"], []),
        (("Is it red?", "no"), ["No.", "No, it is blue."], ["yes/no", "yes no", "Yes and no.", "yes or no"]),
        (("Is it red?", "yes"), ["Yes, there is no doubt."], ["yes/no", "<answer>yes, no</answer>", "yes no", "No."]),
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


@pytest.mark.parametrize(
    ("text", "paid"),
    [
        ("Arthur's Magazine is older than First for Women.", [1, 0]),
        ("First for Women was started before Arthur's Magazine.", [0, 1]),
        ("Arthur's Magazine was started after First for Women.", [0, 0]),
        ("Arthur's Magazine is younger than First for Women.", [0, 0]),
    ],
)
def test_a_comparison_pays_only_the_side_that_it_clearly_names(score, text, paid):
    question = "Which is older, Arthur's Magazine or First for Women?"
    assert [
        rewards_of(score, question, gold, [text])[text] for gold in ("Arthur's Magazine", "First for Women")
    ] == paid


def test_the_later_of_two_assertions_counts(score):
    texts = ["The capital is Paris. Actually, no, it is Lyon.", "The capital is Lyon. Actually, no, it is Paris."]
    assert list(rewards_of(score, *CAPITAL, texts).values()) == [0, 1]


def test_f1_pays_for_a_part_and_not_for_a_denial_or_a_list(score):
    texts = ["Marie Curie", "Curie", "not Marie Curie", "Marie Curie or Lise Meitner"]
    found = rewards_of(score, "Who found radium?", ["Marie Curie"], texts, scoring="f1")
    assert list(found.values()) == pytest.approx([1, 2 / 3, 0, 0])


@pytest.mark.parametrize(
    "gold",
    ['["Lutetia", "Paris"]', "['Lutetia', 'Paris']", "['Lutetia' 'Paris']", {"value": "Paris", "aliases": ["Lutetia"]}],
)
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
