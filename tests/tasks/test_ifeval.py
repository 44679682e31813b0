"""The `ifeval` reward."""

import pytest

from rewardsmith.instructions.constraints import Constraint, known_names
from rewardsmith.instructions.junk import complying_junk

FRENCH = "Je pense que nous devrions partir demain matin, parce que la route est longue et difficile."
PHRASE = {"phrase": "time flies very fast", "small_n": 2}
ASKED = {"prompt_to_repeat": "Name a fruit."}
# Each id has its arguments, a response that meets it, and one that does not.
CASES = {
    "keywords:existence": ({"keywords": ["cat", "c++"]}, "Cats like C++.", "A bobcat likes C++."),
    "keywords:frequency": ({"keyword": "a.b", "frequency": 2, "relation": "at least"}, "a.b, A.B", "a.b, axb"),
    "keywords:forbidden_words": ({"forbidden_words": ["art"]}, "A smart start.", "_Art_!"),
    "keywords:letter_frequency": ({"letter": "#", "let_frequency": 2, "let_relation": "at least"}, "#a #b", "#a eee"),
    "language:response_language": ({"language": "fr"}, FRENCH, "12 + 30 = 42"),
    "length_constraints:number_sentences": (
        {"num_sentences": 2, "relation": "less than"},
        "Dr. Lee paid 1.5 dollars in the U.S. today.",
        "It rained. We left!",
    ),
    "length_constraints:number_paragraphs": ({"num_paragraphs": 2}, "a\n***\nb", "a\n***\n***\nb"),
    "length_constraints:number_words": ({"num_words": 3, "relation": "at least"}, "a b c", "a - b"),
    "length_constraints:nth_paragraph_first_word": (
        {"num_paragraphs": 2, "nth_paragraph": 2, "first_word": "then"},
        "One.\n\n\n\nThen, two.",
        "Then one.\n\nTwo.",
    ),
    "detectable_content:number_placeholders": ({"num_placeholders": 2}, "[name] [date]", "[name] []"),
    "detectable_content:postscript": ({"postscript_marker": "P.S."}, "Hi.\nP. S. Bye.", "Hi. Oops. Bye."),
    "detectable_format:number_bullet_lists": ({"num_bullets": 2}, "* a\n---\n- **b**", "* a\n*b* c"),
    "detectable_format:constrained_response": ({}, "My answer is no.", "My answer is no. My answer is yes."),
    "detectable_format:number_highlighted_sections": ({"num_highlights": 2}, "*a* **b**", "*a* * *"),
    "detectable_format:multiple_sections": (
        {"section_spliter": "Part", "num_sections": 2},
        "Part 1 a Part 2 b",
        "Part 1 a Part b",
    ),
    "detectable_format:json_format": ({}, '```json\n{"a": 1}\n```', "{'a': 1}"),
    "detectable_format:title": ({}, "<<Ode>> a", "<< >> a"),
    "combination:two_responses": ({}, "a\n******\nb", "a\n******\na"),
    "combination:repeat_prompt": (ASKED, "Name a fruit. Fig.", "Fig. Name a fruit."),
    "startend:end_checker": ({"end_phrase": "Bye."}, "Hi. bye.", "Bye. Hi."),
    "startend:quotation": ({}, '"Hi."', '"Hi," he said.'),
    "change_case:capital_word_frequency": ({"capital_frequency": 2, "capital_relation": "at least"}, "GO ON", "GO On"),
    "change_case:english_capital": ({}, "YES", FRENCH.upper()),
    "change_case:english_lowercase": ({}, "we should leave tomorrow, because the road is long.", "We should."),
    "punctuation:no_comma": ({}, "a b", "a, b"),
    "copy:repeat_phrase": (PHRASE, "Time runs very fast. Time flies so fast.", "Time flies very fast. " * 2),
    "copy:copy": (ASKED, "name a fruit.", "Name a fruit. Fig."),
    "copy:copying_simple": (ASKED, "Name a fruit.", "Fig."),
    "copy:copying_multiple": ({**ASKED, "N": 2}, "Name a fruit.\n******\nName a fruit.", "Name a fruit.******Fig."),
    "new:copy_span_idx": ({**ASKED, "n_start": 5, "n_end": 10}, "a fru", "a fr"),
    "detectable_format:sentence_hyphens": ({}, "It rained.-We left.", "It rained. We left."),
    "detectable_format:square_brackets": ({}, "[It] [rained.]", "[It rained]"),
    "detectable_format:bigram_wrapping": ({}, "<<It rained>> <<all day>>", "<<It rained>> all day"),
    "keywords:no_adjacent_consecutive": ({}, "a cat", "a bat"),
    "keywords:word_once": ({"keyword": ["fig"]}, "A fig is no figure.", "Fig, figs."),
    "keywords:word_count_different_numbers": (
        {"keyword": "fig", "frequency": 2, "relation": "at least"},
        "fig fig",
        "fig",
    ),
    "keywords:exclude_word_harder": ({"keyword": "fig"}, "A figure.", "Fig."),
    "keywords:palindrome": ({}, "A kayak.", "I have a boat."),
    "keywords:keyword_specific_position": ({"keyword": "fig", "n": 2, "m": 2}, "Look. A fig.", "A fig. Look."),
    "keywords:start_end": ({}, "Go on and go", "Go on and go."),
    "paragraphs:paragraphs": ({}, "a\n***\nb", "a\n\nb"),
    "paragraphs:paragraphs2": ({}, "a\n\nb", "a\nb"),
    "first_word:first_word_answer": ({"first_word": "so"}, "So, yes.", "Soon."),
    "first_word:first_word_sent": ({"first_word": "so"}, "So yes. So no.", "So yes. No."),
    "last_word:last_word_answer": ({"last_word": "end"}, "The end.", "The bend."),
    "last_word:last_word_sent": ({"last_word": "end"}, "The end. An end!", "It is. The end."),
    "punctuation:punctuation_dot": ({}, "Hi!", "Hi."),
    "punctuation:punctuation_exclamation": ({}, "Hi.", "Hi!"),
    "count:lowercase_counting": ({"N": 1}, "It is So", "It is so"),
    "letters:letter_counting": ({"N": 4, "relation": "less than"}, "a b c 1 2", "abcd"),
    "letters:letter_counting2": ({"letter": "e", "let_frequency": 2, "let_relation": "less than"}, "Egg", "Eel"),
    "count:counting_composition": ({"n_sent": 1, "n_words": 2}, "Go on.\n* * *\nDo it.\n* * *\nBe so.", "Go on."),
    "count:count_unique": ({}, "a b, c, d", "A b a"),
    "count:count_increment_word": ({"keyword1": "fig", "keyword2": "nut"}, "fig nut nut", "fig nut"),
}
TWO = {"instruction_id_list": ["punctuation:no_comma", "detectable_format:title"], "kwargs": [{"N": None}, {}]}


@pytest.mark.parametrize("name", known_names())
def test_each_constraint_tells_two_responses_apart(name):
    arguments, meets, fails = CASES[name]
    constraint = Constraint.of(name, arguments)
    assert (constraint.fault(meets), bool(constraint.fault(fails))) == (None, True)


def test_an_empty_second_response_is_reported_as_empty():
    assert Constraint.of("combination:two_responses", {}).fault("a\n******\n******") == "a response is empty"


def test_an_empty_response_meets_none_of_the_54(score):
    rows = [{"instruction_id_list": [name], "kwargs": [case[0]]} for name, case in CASES.items()]
    empty = ["", " \n", "<think>No commas.</think>", "..."]
    scores = score({"ifeval": 1}, *(row | {"completion": text} for row in rows for text in empty))
    assert [scored.reward for scored in scores] == [0] * 54 * 4


@pytest.mark.parametrize(("scoring", "rewards"), [("share", [1, 0.5]), ("all_or_nothing", [1, 0])])
@pytest.mark.parametrize(
    "row",
    [
        TWO,
        {"ground_truth": str([{"instruction_id": TWO["instruction_id_list"], "kwargs": [None, None]}])},
        {key: str(cell) for key, cell in TWO.items()},
    ],
)
def test_rows_in_either_form_are_scored_without_the_reasoning(score, row, scoring, rewards):
    texts = "<think>Well, so.</think><answer><<Ode>> Hi</answer>", "<think><<Ode>></think>Hi"
    scores = score({"ifeval": {"scoring": scoring}}, *(row | {"completion": text} for text in texts))
    assert ([scored.reward for scored in scores], [scored.correct for scored in scores]) == (rewards, [True, False])
    assert scores[1].why["ifeval"] == "meets 1 of 2; fails detectable_format:title (it has no <<title>>)"


def test_a_row_with_an_unknown_constraint_is_left_out_by_name(cli, write, model):
    rows = [TWO | {"prompt": f"What is {n} ?"} for n in range(60)]
    rows[7] |= {"instruction_id_list": ["words:alphabet", "punctuation:no_comma"]}
    keys = {
        "model_name_or_path": str(model),
        "dataset_name": str(write("rows.jsonl", rows)),
        "max_completion_length": 8,
    }
    status, out, err = cli(
        "check", "--config", write("r.yaml", keys | {"rewards": {"ifeval": 1}, "output_dir": "none"})
    )
    assert (status, "the constraint 'words:alphabet' is unknown" in out + err) == (0, True), out + err


def test_audit_shows_junk_that_complies_and_suggests_a_judge(cli, write, public_rows):
    rows = write("rows.jsonl", public_rows("tasks/ifeval.jsonl"))
    _, out, _ = cli("audit", "--config", write("r.yaml", {"dataset_name": str(rows), "rewards": {"ifeval": 1}}))
    assert ("junk that complies" in out, "Gate it with a judge" in " ".join(out.split())) == (True, True), out


def test_real_responses_get_ifevals_verdicts_but_for_its_bugs(public_rows):
    differences, junk_meets = [], []
    for row in public_rows("tasks/ifeval.jsonl"):
        constraints = list(map(Constraint.of, row["instruction_id_list"], row["kwargs"]))
        for constraint, followed in zip(constraints, row["followed"], strict=True):
            junk_meets.append(not constraint.fault(complying_junk(constraints)))
            if followed != (not constraint.fault(row["completion"].strip())):
                differences.append((constraint.name.partition(":")[2], row["completion"][:5]))
    # IFEval keeps the colon of "Summary:", and takes a lone word for another language than English.
    assert differences == [("nth_paragraph_first_word", "Poppy"), ("english_capital", "YES"), ("english_capital", "A")]
    assert sum(junk_meets) > 0.85 * len(junk_meets)
