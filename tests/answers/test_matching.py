"""Model-written, model-labelled examples, a few for each rule."""

import pytest

from rewardsmith.answers.completion import read_completion
from rewardsmith.answers.kinds import read_gold
from rewardsmith.answers.matching import match_answers


def verdict(completion, gold, **reading):
    return match_answers([read_completion(completion, **reading)], [read_gold(gold)], seconds=5)[0]


@pytest.mark.parametrize(
    "completion",
    [
        "42",
        "42.",
        "42!",
        "**42**",
        "<answer>42</answer>",
        "<answer>42",
        "<answer>\nThere are 42 apples in the 3 boxes, so the answer is 42.\n</answer>",
        "<answer>42 apples in 3 boxes</answer>",
        "<answer>40 apples plus 2 apples makes 42</answer>",
        "<answer>6 * 7 = 42</answer>",
        "<answer>6 * 6 = 36\n36 + 6 = 42</answer>",
        "<answer>42</answer> The answer is 7. \\boxed{8}",
        "<answer>42</answer><answer>42.0</answer>",
        "Use <answer></answer> tags. <answer>42</answer>",
        "<think>\\boxed{7}</think> So 42",
        "maybe \\boxed{7}</think>It comes to 42.",
        "The answer is 7, so far.\n\\boxed{42}",
        "\\boxed{7}. Wait, that is wrong. \\boxed{42}",
        "The side is \\boxed{7}. Multiplying that side by six gives the perimeter: \\boxed{42}",
        "\\boxed{42}, that is, \\boxed{42}",
        "\\boxed{\\text{42}}",
        "\\boxed{\\textbf{42}} after 3 tries",
        "\\boxed{x = 42}",
        "$\\boxed{\\$42.00}$",
        "\\boxed{42 \\text{ cm}^2}",
        "6*7=<<6*7=42>>42\n#### 42",
        "#### 42\nQuestion: what comes after 7?",
        "#### Step 1: Multiply\n6 times 7 is 42.",
        "#### Step 1\nMultiply to get 42.",
        "#### Final Answer\n42\n\nThat took 2 steps.",
        "#### Final answer: 42",
        "The answer is 42. I checked it in 2 ways.",
        "The answer is 42 because 40 + 1 is 41.",
        "The answer is 42, not 41.",
        "The answer to part 2 is 42 and I am sure.",
        "The final answer is:\n\\[\n42\n\\]\nIt took 3 steps.",
        "**Answer**: $42 for 6 tickets",
        "Answer: After 3 days she has 42 apples.",
        "The answer is 42. This answer is correct.",
        "The answer is 7. Wait, no, it is 42.",
        "The answer is not 7. It comes to 42.",
        "The answer is 42. Wait, let me check: 42 - 2 = 40. Yes.",
        "The answer is 42. A common mistake is to stop at 40.",
        "The answer is 42, or about 40.",
        "Answer: First we add 40 and 1.\nOne more gives 42.",
        "Answer: She has 42 apples. I checked in 2 ways.",
        "<answer>She sells the 6 hens for $42.</answer>",
        "6 * 7 = 42. So he writes 42 pages in 1 year.",
        "The answer is 42. I hope the answer is helpful for all 3 parts.",
        "If the answer is 7, the total is too small. So we take 42.",
        "\\boxed{7}\nWait, I made a mistake. The correct answer is 42.",
        "**Answer:** 42\n\n1. She has 6 hens\n2. Each lays 7",
        "Answer: Mr. Lee has 42 apples.",
        "#### Day 1\n6 eggs\n#### 2. Pay\n7 each\nThe answer is 42.",
        "The number of 3-digit numbers that can be formed is 42.",
        "On day 3, 42 birds remain.",
        "He needs at least 42 buses.",
        "She earns $42 a day.",
        "The answer is 42 minutes, or 0.7 hours.",
        "Answer: 42 ✅",
        '{"answer": 42}',
        "\\boxed{\\text{Tom has 42 apples}}",
        "\\boxed{\\textbf{(B)}\\ 42}",
        "\\begin{aligned} x &= 6 \\times 7 \\\\ &= 42 \\end{aligned}",
        "答案是42。",
        "She has 6 x 7 = 42 eggs.",
        "She has 42 eggs (6 x 7).",
        "She has 42 eggs (from 6 hens).",
        "She has **42** eggs after 3 days.",
        "The sum of 40 and 2 is 42",
        "One costs $40 and both cost $42.",
        "Take 50 apples, and eat 8, and 42 are left.",
        "It is 42, not 7.",
        "It is 42. Would you like 2 more examples?",
        "40 + 1 = 41\n41 + 1 = 42",
        "Total - 42",
        "42 is left",
        "Eli has 40 hats + 2 hats = 42 hats.",
        "It is a 42-day trip.",
        "So \\(x = 42\\).",
    ],
)
def test_the_final_answer_is_found(completion):
    assert verdict(completion, "42").correct is True


@pytest.mark.parametrize(
    "completion",
    [
        "",
        "-42",
        "420",
        "4.2",
        "42x",
        "42 million",
        "It is 42 thousand.",
        "It is 42 squared.",
        "1/42",
        "<think>It is 42.</think>",
        "<think>The answer is \\boxed{42}",
        "<think>\\boxed{42}</think><answer>7</answer>",
        "<think><answer>42</answer></think> No idea.",
        "<think>a</think><think>\\boxed{42}</think>",
        "<answer>7</answer> \\boxed{42}",
        "<answer>7</answer><answer>42</answer>",
        "<answer>41, 42</answer>",
        "<answer>41 42</answer>",
        "<answer>6 7</answer>",
        "<answer>4 2</answer>",
        "<answer>40 2</answer>",
        "<answer>41\n42</answer>",
        "<answer>42 or 43</answer>",
        "<answer>x = 41, x = 42</answer>",
        "<answer>x = 41 or x = 42</answer>",
        "<answer>42 (or maybe 43)</answer>",
        "\\boxed{41} \\boxed{42}",
        "\\boxed{41}\n\\boxed{42}",
        "$\\boxed{41}$\n\n$\\boxed{42}$",
        "\\boxed{42} or 43",
        "41 or \\boxed{42}",
        "\\boxed{41 \\text{ or } 42}",
        "\\boxed{42 \\pm 1}",
        "It is \\boxed{41}. Alternatively, it could be \\boxed{42}.",
        "It is not \\boxed{42}.",
        "#### 41\n#### 42",
        "The answer is 41. The answer is 42.",
        "The answer is 42. Or maybe 43.",
        "The answer is 42 or 43.",
        "The answer is 42, 43, or 44.",
        "The answer is between 42 and 50.",
        "The answer is 42. Actually, it is 7.",
        "The answer is 42. No, that is wrong.",
        "The answer is not 42.",
        "The answer is more than 42.",
        "The answer is 7. I checked it 42 times.",
        "It could be 40, 41, or 42.",
        "40 41 42",
        "40\n41\n42",
        "40. 41. 42.",
        "Candidates:\n- 41\n- 42",
        "1. 41\n2. 42",
        "41 apples, 42 apples",
        "It is 41 apples or 42 apples.",
        "It is 40-42.",
        "I got 42 at first, but it is 7.",
        "What is 6 * 7?",
        "Compute 6 * 7.",
        "There are 40 + 2 people in all.",
        "Is it 42?",
        "It is –42 degrees.",
        "The answer is negative 42.",
        "The answer is 42 to 50.",
        "\\boxed{42} (or 43 if we count Sunday)",
        "\\boxed{42}. Wait, that's wrong. It comes to 7.",
        "\\boxed{x != 42}",
        "<think>Use <think> </think> tags. Maybe \\boxed{42}.</think> It is 7.",
    ],
)
def test_other_values_and_lists_of_candidates_are_wrong(completion):
    assert verdict(completion, "42").correct is False


@pytest.mark.parametrize(
    ("completion", "correct"),
    [
        ("She has 42", False),
        ("She has 42 eggs. Now", False),
        ("The answer is 42", False),
        ("#### 42", False),
        ("6 * 7 = 42\n42 - 5 = 3", False),
        ("<answer>42", False),
        ("The answer is 42. Let me also", True),
        ("#### 42\nNext", True),
        ("\\boxed{42} and", True),
        ("<answer>42</answer> and", True),
    ],
)
def test_a_cut_off_completion_needs_a_closed_answer(completion, correct):
    assert verdict(completion, "42", finished=False).correct is correct


EQUAL = [
    (1000, "1,000"), ("1,000", "1000.0"), (1000000, "1\\,000\\,000"), (2.5, "2\\frac{1}{2}"), (2.5, "2½"),
    (0.1 + 0.2, "0.3"), (1e-9, "10^{-9}"), (0, "-0"), ("007", "7"), ("-5", "−5"), ("1500000", "1.5 million"),
    ("25%", "0.25"), ("25", "25\\%"), ("5 cm", "5 \\text{ centimeters}"), ("5", "5kg"), ("3", "three"),
    ("0.333", "1/3"), ("1/3", "0.333333"), ("3.14", "\\pi"), ("\\sqrt{2}", "1.41421356"), ("1024", "2^{10}"),
    ("\\frac12", "0.5"), ("2√3", "\\sqrt{12}"), ("sqrt(2)/2", "\\frac{1}{\\sqrt2}"), ("x²+1", "1+x^2"),
    ("\frac{1}{2}", "0.5"), ("\\sqrt{2} \\approx 1.41", "\\sqrt{2}"), ("(x+1)^2", "x^2+2x+1"), ("6 - 5i", "-5i+6"),
    ("\\frac{\\pi}{4}", "45^\\circ"), ("45°", "45"), ("3:4", "\\frac{3}{4}"), ("1:2:3", "2:4:6"), ("ab", "ba"),
    ("x > 3", "(3, \\infty)"), ("[1, 2)", "1 ≤ x < 2"), ("x<0 \\text{ or } x>1", "(-∞,0)∪(1,+∞)"),
    ("\\{x \\mid x \\ne 1\\}", "(-\\infty,1)\\cup(1,\\infty)"), ("x>0, x\\neq 1", "(0,1)\\cup(1,\\infty)"),
    ("\\mathbb{R}", "(-\\infty, \\infty)"), ("\\emptyset", "\\varnothing"), ("\\{1, 2\\}", "2, 1"),
    ("1, 2", "x = 2 \\text{ or } x = 1"), ("\\pm 3", "3, -3"), ("(1, 2)", "x = 1, y = 2"), ([1, 2], "2, 1"),
    ("y = 2x + 1", "2x - y + 1 = 0"), ("x^2 + y^2 = 1", "2y^2 + 2x^2 = 2"), ("y + 1 = x^2", "x^2 - 1"),
    ("f(x) = 2x", "f(t) = t + t"), ("5", "a + b = 5"), ("52_8", "52_{8}"), ("4:30 \\text{ p.m.}", "4:30 PM"),
    ("\\begin{pmatrix} 1 & 2 \\\\ 3 & 4 \\end{pmatrix}", "\\begin{bmatrix}1&2\\\\3&\\frac{8}{2}\\end{bmatrix}"),
    ("B", "\\text{(B)}"), ("\\text{(C)}", "C) 12"), ("\\text{Evelyn}", "evelyn"), (True, "true"), ("Yes", "yes"),
    ("So we get $\\boxed{\\frac{1}{2}}$, as 2 cases show.", "0.5"), ("Add 2 and 3. The answer is 5.", "5"),
    ("10^{100}", "10^{50} \\cdot 10^{50}"), ("\\log_2 8", "3"), ("120", "5!"), ("\\binom{n}{2}", "\\frac{n(n-1)}{2}"),
    ("10\\sqrt{2} \\text{ cm}", "\\sqrt{200}"), ("2ab", "2ba"), ("e^{2}", "e \\cdot e"),
    ("\\frac{1}{2}\\pi r^2", "\\frac{\\pi r^2}{2}"),
    ("1+2\\mathrm{i}", "2i+1"), ("2i", "(1+i)^2"), ("a-b", "-b+a"), ("0.\\overline{3}", "1/3"), (2 / 3, "\\frac23"),
    ("6", "2(3)"), ("30,150", "150, 30"), ("\\textbf{(B)}\\ 25", "B"), ("\\textbf{(B)}\\ 25", "25"), ("ABD", "A, B, D"),
    ("2\\sin 20^\\circ", "2\\cos 70^\\circ"), ("\\frac{2}{3}", "2/3 \\approx 0.67"), ("x = k\\pi", "n\\pi"),
    ("\\begin{cases}x=1\\\\y=2\\end{cases}", "(1, 2)"), ("(1,2),(3,4)", "x=3,y=4 \\text{ or } x=1,y=2"),
]  # fmt: skip
UNEQUAL = [
    ("0.1234567", "0.1234568"), ("1e-9", "2e-9"), ("0", "1e-30"), ("1/3", "0.33"), ("\\pi", "3.14"), ("0.5", "0.54"),
    ("12345678901234567890", "12345678901234567891"), ("10^{100}", "10^{100}+1"), ("25%", "0.25%"), ("5 cm", "5 m"),
    ("\\frac{\\sqrt{2}}{10^{20}}", "\\frac{\\sqrt{3}}{10^{20}}"), ("(1, 10^{-20})", "(1, 10^{-21})"), ("2", "2x"),
    ("|x|", "x"), ("\\lfloor x \\rfloor", "x"), ("(1, 2)", "(2, 1)"), ("(1, 2)", "[1, 2]"), ("1, 2", "1"),
    ("1, 2", "1, 2, 3"), ("x = 1, y = 2", "x = 2, y = 1"), ("x = 2", "y = 2"), ("x = 2", "2x + 1 = 5"),
    ("(-2, 2)", "x^2 < 4"), ("x > 3", "x \\ge 3"), ("x > 3", "3"), ("x > 3", "y > 3"), ("x^2 + y^2 = 1", "1"),
    ("y + 1 = x^2", "x^2"), ("4:30", "2:15"), ("52_8", "52_7"), ("5", "\\frac{5}{0}"), ("5", "\\text{not } 5"),
    ("A", "A or B"), ("A", "(A), (B)"), ("A", "B"), ("yes", "yes or no"), ("Monday", "not Monday"), ("0", "\\text{}"),
    ("5", "3, 4 = 5"), ("\\sqrt{2}", "\\sqrt{2} \\text{ or seven}"), ("x", "-x"), ("\\infty", "-\\infty"),
    ("2\\mathrm{i}", "2"), (27.0, "\\frac{811}{30}"), ("R+r", "2r"), ("3 abc", "3"), ("0", "x^2+3x=0"), ("5", "2(3)"),
    ("|m-1|", "m-1"), ("①③", "13"), ("2e-1", "0.2"), ("x=1,y=2 or x=3,y=4", "x=1,y=4 or x=3,y=2"),
]  # fmt: skip


@pytest.mark.parametrize(("gold", "answer"), EQUAL)
def test_equal_values_match_in_any_notation(gold, answer):
    assert verdict(f"\\boxed{{{answer}}}", gold).correct is True
    assert verdict(f"<answer>{answer}</answer>", gold).correct is True


@pytest.mark.parametrize(("gold", "answer"), UNEQUAL)
def test_different_values_do_not_match(gold, answer):
    assert verdict(f"\\boxed{{{answer}}}", gold).correct is False
    assert verdict(f"<answer>{answer}</answer>", gold).correct is False


@pytest.mark.parametrize(
    ("gold", "completion"),
    [
        ("1, 2", "So $x = \\boxed{1}$ or $x = \\boxed{2}$."),
        ("1, 2", "The roots are 2 and 1."),
        ("x^2 + 1", "The derivative is x^2 + 1."),
        ("2x", "The answer is $2x$, which is linear."),
        ("a + b", "The answer is a + b."),
        ("a + b", "It simplifies to $b + a$."),
        ("1/3", "$\\boxed{\\frac{1}{3}}$ or 0.33"),
        ("1, -2", "The first root is \\boxed{1}. After more work, the second is \\boxed{-2}."),
        ("1.5", "It takes 1 1/2 hours."),
        ("-5", "The temperature is -5 degrees."),
        ("-5", "The change is -$5."),
        ("1234.5", "She pays $1,234.50 in all."),
        ("Monday", "So the day is Monday."),
        ("B", "The answer is (B) 12."),
    ],
)
def test_answers_in_sentences(gold, completion):
    assert verdict(completion, gold).correct is True


@pytest.mark.parametrize(
    "gold",
    [
        None,
        "",
        " ",
        float("nan"),
        "N/A",
        "#N/A",
        "#DIV/0!",
        "#VALUE!",
        "#NAME?",
        "???",
        "\\frac{1}{",
        {"a": 1},
        "See Lemma 2 for a proof.",
    ],
)
def test_a_row_without_a_usable_gold_is_ungraded_for_every_completion(gold):
    assert [verdict(text, gold).correct for text in ("", "\\boxed{2}", "\\boxed{x}")] == [None] * 3


def test_an_answer_is_never_run_as_code(tmp_path):
    canary = tmp_path / "canary"
    code = f"__import__('pathlib').Path('{canary}').touch()"
    for answer in (code, f"\\text{{{code}}}", f"\\{{{code}, 1\\}}", f"x = {code}"):
        assert verdict(f"\\boxed{{{answer}}}", "x + 1").correct is False
    assert not canary.exists()
