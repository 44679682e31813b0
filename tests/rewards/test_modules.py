import unicodedata

import pytest

MODEL = "sentence-transformers/all-MiniLM-L6-v2"


def rewards(results):
    return [result.reward for result in results]


def sized(answer, tokens, **columns):
    return {"completion": f"\\boxed{{{answer}}}", "completion_ids": [1] * tokens, "answer": "1", **columns}


def test_accuracy_reads_answer_then_solution_or_the_column_named(score):
    rows = [{"completion": "1", "answer": 1, "solution": 2, "gold": 2}, {"completion": "2", "solution": 2, "gold": 1}]
    assert rewards(score({"accuracy": 1}, *rows)) == [1, 1]
    assert rewards(score({"accuracy": {"column": "gold"}}, *rows)) == [0, 0]


def test_the_think_layout_needs_no_answer_tags(score):
    texts = ["<think>Add.</think> It is 4.", "<think>Add.</think>", "It is 4.", "<think>Add.</think><answer>4</answer>"]
    assert rewards(score({"format": 1}, *texts, layout="think")) == [1, 0, 0, 0]
    assert rewards(score({"format": 1}, *texts)) == [0, 0, 0, 1]
    assert rewards(score({"format": 1}, {"completion": texts[0], "finished": False}, layout="think")) == [0]
    assert rewards(score({"tag_count": 1}, *texts, layout="think")) == [1, 1, 0, 1]


def test_tag_count_pays_for_tags_that_appear_once_and_in_order(score):
    texts = ["<think>a</think>", "</answer><answer></think><think>", "<think><think>a</think><answer>b</answer>"]
    assert rewards(score({"tag_count": 1}, *texts)) == [0.5, 0.25, 0.75]


@pytest.mark.parametrize(
    ("answer", "language", "expected"),
    [
        ("```py\nx = 1\n```", None, 1),
        ("```C++\nint x;\n```", "cpp", 1),
        ("Here it is: ```python\nx = 1\n```", None, 1),
        ("```python\r\nx = 1\r\n```\r\n", None, 1),
        ("```python\n\n```", None, 0),
        ("```\nx = 1\n```", None, 0),
        ("```python\nx = 1", None, 0),
        ("```c\nint x;\n```", "c++", 0),
    ],
)
def test_code_format(score, answer, language, expected):
    row = {"completion": f"<think>```python\nx = 0\n```</think><answer>{answer}</answer>", "language": language}
    assert rewards(score({"code_format": 1}, row)) == [expected]


@pytest.mark.parametrize(
    ("reasoning", "steps"),
    [
        ("STEP 1: add 2 and 3. step 2: double the sum. **Step 3:** halve it again", 3),
        ("Plan:\n1) Read the problem\n2) x = 5", 2),
        ("- Count the cats\n* Count the dogs\n• Add both counts", 3),
        ("First, add them. SECOND, double it. Next we halve that. finally, round it.", 4),
        ("1. First, add the numbers\n2. Step 2: Next, double the sum", 2),
        ("1. $5 + $3 = $8\n2. $8 * 2 = $16", 2),
        ("**First**, add them. **Next**, halve that.", 2),
        ("1、先算总数\n2、再减去剩下的", 2),
        ("Step 1: thinking 1 Step 2: thinking 2 Step 3: thinking 3", 1),
        ("- sum it now\n- sum it now sum it now\n- now it sum", 1),
        ("Step 1: Step 2: Step 3: Step 4:", 0),
        ("1.\n2.\n3.\n- \n- ...\n- a\n- ok", 0),
        ("Step 1: think hard. Step 2: think hard. Step 3: Think hard!", 1),
        ("Step 1: do step 1 now\nStep 2: do step 2 now", 1),
        ("First, second, next, finally. First next finally", 0),
        ("The first number is 3.5 and the next is\n-4 or so, after one second.", 0),
    ],
)
def test_reasoning_structure_counts_steps_with_content_of_their_own(score, reasoning, steps):
    completion = f"<think>{reasoning}</think><answer>Step 9: not reasoning at all</answer>"
    assert rewards(score({"reasoning_structure": 1}, completion)) == [steps / 5]


def test_repetition_is_the_share_of_repeated_ngrams(score):
    assert rewards(score({"repetition_penalty": {"ngram_size": 2, "max_penalty": -0.5}}, "a b A b a")) == [-0.25]


@pytest.mark.parametrize("loop", ["abc", "wait,", "!", "3", "\n", "もう一度", "ลองอีกครั้ง"])
def test_repetition_needs_no_spaces(score, loop):
    assert rewards(score({"repetition_penalty": 1}, loop * 400))[0] < -0.9


def test_fresh_text_without_spaces_is_not_repetition(score):
    assert rewards(score({"repetition_penalty": 1}, "先把周长除以二，再减去已知的边，最后相乘得到面积。")) == [0]


def test_a_formula_and_a_ruled_line_are_not_repetition(score):
    formula = "+".join(f"\\frac{{1}}{{{n}}}" for n in range(2, 9))
    assert rewards(score({"repetition_penalty": 1}, f"The sum is\n{'-' * 80}\n{formula}")) == [0]


def test_cosine_follows_tokens_and_stays_level_past_its_limit(score):
    rows = [sized(answer, tokens) for answer in (1, 2) for tokens in (0, 50, 100, 200)]
    expected = [1, 0.75, 0.5, 0.5, -1, -0.75, -0.5, -0.5]
    assert rewards(score({"cosine": {"max_len": 100}}, *rows)) == pytest.approx(expected)


def test_length_compares_within_a_prompts_group(score):
    first = [sized(1, 10, prompt="a"), sized(1, 30, prompt="a"), sized(2, 10, prompt="a"), sized(2, 25, prompt="a")]
    second = [sized(1, 500, prompt="b"), sized(1, 500, prompt="b")]
    assert rewards(score({"length": 1}, *first, *second)) == [0.5, -0.5, 0, -0.25, 0, 0]


def test_length_rewards_are_ungraded_without_a_gold(score):
    assert rewards(score({"cosine": 1}, sized(1, 5) | {"answer": ""})) == [None]
    assert rewards(score({"length": 1}, sized(1, 5) | {"answer": ""})) == [None]


def test_soft_overlong_punishment_falls_to_the_recipes_limit(score):
    rows = [sized(1, tokens) for tokens in (80, 90, 100, 500)]
    results = score({"soft_overlong_punishment": {"soft_punish_cache": 20}}, *rows, max_completion_length=100)
    assert rewards(results) == [0, -0.5, -1, -1]


def test_tokens_are_counted_by_the_models_tokenizer_when_ids_are_missing(score, model):
    options = {"max_completion_len": 4, "soft_punish_cache": 4}
    assert rewards(score({"soft_overlong_punishment": options}, "1 + 2", model_name_or_path=str(model))) == [-0.75]


def test_embedding_similarity_ranks_by_meaning_and_reads_only_the_answer(score):
    gold = "A dog is running in the park."
    answers = [gold, "A puppy runs across the park.", f"<think>{gold}</think>Taxes are due in April.", f"<think>{gold}"]
    rows = [{"completion": answer, "answer": gold} for answer in answers] + [{"completion": gold, "answer": ""}]
    same, close, unrelated, silent, no_gold = rewards(score({"embedding_similarity": {"model": MODEL}}, *rows))
    assert 1 == same > close > 0.6 > 0.2 > unrelated >= silent == 0
    assert no_gold is None


@pytest.mark.parametrize("form", ["NFC", "NFD"])
@pytest.mark.parametrize(
    "words", ["Größe", "Das wäre", "Kết quả là", "Это будет", "Το αποτέλεσμα είναι", "답은", "النتيجة", "उत्तर"]
)
def test_words_in_any_script_are_not_part_of_the_answer(score, words, form):
    rows = [{"completion": unicodedata.normalize(form, f"{words} {value}"), "answer": 5} for value in (5, 6)]
    assert [result.reward for result in score({"accuracy": 1}, *rows)] == [1, 0]
