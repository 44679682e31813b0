"""Each kind of gold, through `accuracy`. The examples, and cases.jsonl, are model-written and model-labelled."""

import json
from pathlib import Path

import pytest

CASES = [json.loads(line) for line in Path(__file__).with_name("cases.jsonl").read_text(encoding="utf-8").splitlines()]
GERMAN, FRENCH = "Wie viel kostet das Haus?", "Combien coûte la maison ?"


@pytest.fixture
def accuracy(score):
    def accuracy(gold, *completions, prompt="", column=()):
        rows = [{"prompt": prompt, "completion": text, "answer": gold} for text in completions]
        rows += [{"prompt": "", "completion": "", "answer": other} for other in column]
        return [result.reward for result in score({"accuracy": 1}, *rows)][: len(completions)]

    return accuracy


def test_each_case_alone(score):
    failed = [case["id"] for case in CASES if score({"accuracy": 1}, case["sample"])[0].reward != case["expect"]]
    assert failed == []


def test_the_cases_as_one_table(score):
    results = score({"accuracy": 1}, *(case["sample"] for case in CASES))
    assert [case["id"] for case, result in zip(CASES, results, strict=True) if result.reward != case["expect"]] == []


# A prompt, a gold, answers that are right, and answers that are wrong.
KINDS = [
    ("", "0x3fa", ["0x3FA", "3fa", "3FA_{16}", "0x03fa"], ["0x3af", "1018", "-0x3fa", "0x3fa or 0x3fb", "3fa_{12}"]),
    ("Write 11 in binary.", "1011", ["1011_2", "0b1011", "1011"], ["11", "1101_2"]),
    ("Write 58 in base 16.", "3a", ["3A", "0x3a"], ["a3", "3", "58"]),
    ("", "0110", ["0110"], ["110"]),
    ("", "E3", ["e3"], ["3E", "E4"]),
    ("", "2024-03-01", ["March 1, 2024", "1st March 2024", "2024/3/1"], ["2024-01-03", "2020", "March 1"]),
    ("", "12/25/2020", ["December 25, 2020", "2020-12-25"], ["12/25/2021"]),
    ("", "03/04/2020", ["3/4/2020"], ["04/03/2020", "March 4, 2020"]),
    ("", "4:30 P.M.", ["4:30 pm", "16:30", "4:30", "4:30 \\text{ PM}"], ["4:30 am", "2:15", "4:03 pm"]),
    ("", "02:14:24", ["2:14:24"], ["02:24:14", "14:14:24"]),
    ("Find the ratio.", "10:30", ["1:3", "\\frac{1}{3}"], ["3:1"]),
    ("", "40 J", ["40", "40 joules", "40 \\text{ J}"], ["40 kJ", "40 N", "40 \\text{ W}"]),
    ("", "3 \\text{ MW}", ["3 megawatts"], ["3 \\text{ mW}"]),
    ("", "5 kWh", ["5", "5 \\text{ kWh}"], ["5 MWh"]),
    ("", "9 (square feet)", ["9", "9 \\text{ ft}^2", "9 sq. ft."], ["9 feet", "9 m^2"]),
    ("", "60 km/h", ["60 kph", "60 kilometers per hour"], ["60 mph", "60 m/s", "60 km"]),
    ("", "6 (heroes)", ["6 superheroes"], ["7 heroes"]),
    ("", "5 apples", ["5", "5 red apples"], ["5 oranges"]),
    ("", "15% increase", ["15%", "15% rise", "a 15% increase"], ["15% decrease", "15 percent lower"]),
    ("", "5 miles north", ["5 miles", "5 mi north"], ["5 miles south"]),
    ("", "30^\\circ C", ["30", "30°C", "30 degrees Celsius", "30^\\circ"], ["30°F", "30 degrees Fahrenheit"]),
    ("", "3万", ["30000", "3 万"], ["3", "3千"]),
    ("", "2500000", ["2.5 million", "2.5 Millionen", "25 lakh", "25,00,000", "2.500.000", "2'500'000"], ["2.5"]),
    ("", "2000000", ["2 миллиона", "2 ล้าน", "2 millones"], ["2"]),
    ("How many dozens of eggs is that?", "7", ["7 dozen"], ["84"]),
    ("", "3", ["3千克", "３", "৩", "๓"], ["3千"]),
    ("", "top", ["Top", "\\text{top}", "'top'"], ["pot", "top or pot", "stop"]),
    ("", "New York", ["new york", "**New York**"], ["York", "New York or Boston"]),
    ("", ") } >", [")}>"], [") >", "> } )"]),
    ("", "DICE,DIRE,TIRE", ["DICE, DIRE, TIRE"], ["DICE,TIRE,DIRE"]),
    ("", "5 0 9 9", ["5 0 9 9"], ["5 9 9 0", "5099"]),
    ("", "1 2 3\n4 5 6", ["1 2 3\n4 5 6", "```\n1  2  3\n4  5  6\n```"], ["1 2\n3 4\n5 6", "1 2 3 4 5 6"]),
    ("", "4.0 3.5", ["4.00 3.50"], ["3.5 4.0"]),
    ("", '["a", "b"]', ["['a','b']"], ["['b', 'a']"]),
    ("", "95 - 20 - 28 + 98", ["95-20-28+98"], ["145"]),
    ("Sort 3, 1 and 2.", "1, 2, 3", ["1,2,3"], ["3, 1, 2"]),
    ("Put the sentence in order.", "The cat sat on the mat.", ["the cat sat on the mat"], ["The mat sat on the cat."]),
    ("", "The side has length $10\\sqrt{2}$.", ["\\sqrt{200}"], ["10"]),
    ("", "C. 12", ["C", "12", "(C) 12"], ["B", "B. 12", "13"]),
    ("", "(K)", ["K"], ["(D)"]),
    ("", "A, C", ["C and A", "AC"], ["A", "A, B, C"]),
    ("", "E", ["(E)"], ["2E", "E + 1", "E/2", "E^2"]),
    ("", "$2 m$", ["2m", "m + m"], ["2"]),
    ("", "3 hours and 30 minutes", ["3 \\text{ hours and } 30 \\text{ minutes}"], ["3 hours"]),
    ("What is 964 * 494?", "476216", ["964 * 494 = 476216"], ["494 \\times 964", "(964)(494)", "964*494+0"]),
    ("Calculate 964 * 494.", "476216", [], ["964*494*2/2", "964\\cdot(495-1)"]),
    ("Tom has 16 eggs, eats three, and sells the rest at $2.", "26", [], ["(16-3)\\times2"]),
    ("What is 15% of 240?", "36", [], ["15\\%\\times240", "0.15\\times240"]),
    ("What is the square root of 1764?", "42", [], ["\\sqrt{1764}"]),
    ("A square has area 2. Find its side.", "1.414", ["\\sqrt{2}"], []),
    ("What is 7 to the power of 5?", "16807", [], ["7^5"]),
    ("10 coins have 2 sides each. How many ways can they fall?", "1024", ["2^{10}"], []),
    ("Find the largest $n$ for 2021 points.", "170185", ["505 \\cdot 337"], []),
    ("Reduce 84/126.", "2/3", [], ["\\frac{840}{1260}", "42/63"]),
    ("", "20\\,\\Omega", ["20", "20 ohms", "20 Ω"], ["20 V"]),
    ("", "3.2 \\times 10^{4} N", ["32000", "3.2e4 N"], ["32000 J"]),
    ("", "2 A", ["2 amperes"], ["2 volts"]),
    ("", "No solution", ["\\emptyset", "\\text{no solutions}"], ["0"]),
    ("", "x=2或x=-3", ["x_1=2,x_2=-3"], ["x=2"]),
    ("", "$y=c_{1} e^{2 x}+c_{2} e^{-x}$", ["y=C_1e^{2x}+C_2e^{-x}"], []),
    ("What is 84 divided by 4?", "21", [], ["84/4", "84 \\div 4"]),
    ("Tom has 1,086 stamps and gets 59 more. How many has he?", "1145", [], ["1086 + 59"]),
    ("2 of the 4 balls are red. What share is red?", "1/2", ["2/4", "0.5"], []),
    ("Write 0.75 as a fraction.", "3/4", ["\\frac{3}{4}"], ["0.75"]),
    ("A coin shows heads with probability 0.5. And tails?", "1/2", ["0.5"], []),
    ("Which is larger, $2^{10}$ or $10^3$?", "2^{10}", ["2^{10}", "1024"], []),
    ("Which is larger, 3/4 or 2/3?", "0.75", ["3/4"], []),
    ("Convert $240^{\\circ}$ to radians.", "\\frac{4\\pi}{3}", ["4\\pi/3"], ["240^\\circ"]),
    ("Factor 30 into primes.", "2 \\times 3 \\times 5", ["5 \\cdot 3 \\cdot 2"], ["30", "6 \\times 5"]),
    ("Simplify $3(x+2)-x$.", "2x+6", ["6+2x", "2(x+3)"], ["3(x+2)-x", "-x+3(2+x)", "3(x+2)-x+0"]),
    ("If $f(n)=n^2$, find $f(n)-1$.", "(n-1)(n+1)", ["n^2-1"], []),
    ("Write $y=2x+1$ in standard form.", "2x-y=-1", ["-2x+y=1"], ["y=2x+1"]),
    ("Solve $3x-4=2$.", "2", ["x=2"], ["3x-4=2"]),
]  # fmt: skip


@pytest.mark.parametrize(("prompt", "gold", "right", "wrong"), KINDS, ids=[kind[1] for kind in KINDS])
def test_a_gold_is_compared_as_its_kind(accuracy, prompt, gold, right, wrong):
    expected = dict.fromkeys([gold, *right], 1) | dict.fromkeys(wrong, 0)
    scores = accuracy(gold, *(f"<answer>{answer}</answer>" for answer in expected), prompt=prompt)
    assert dict(zip(expected, scores, strict=True)) == expected


PHRASINGS = [
    ("B", ["I would go with B.", "B is correct.", "Option B", "The correct option is **B**.", "My choice: (B)",
           "B) Rome, since A is in the north.", "The answer is (B) Both A and C.", "答案是B", "Die Antwort ist B.",
           "Option B is correct. Option C describes mitosis.", "I think it's B, not A.", "The answer is (B).\n\nA: no",
           "**B**\nWhy not the others:\n- **A** meows\n- **D** clucks", "【答案】B\n【解析】D项错误。",
           "B正确，D错误。"],
          ["A or B", "The answer is (B) and (G).", "Is it B?", "Not B.", "I doubt the answer is B."]),
    ("yes", ["Yes, it does.", "So the answer is yes.", "**Yes**"], ["No, although one may say yes.", "yes or no"]),
    ("Friday", ["10 bags were sold on Friday."], ["Monday, Friday", "It was Friday or Monday."]),
    ("red", ["The colour is red.", "Sure!\n\nThe top is **red**.", "Answer: red", "It is red, not blue.",
             "Red, because it was turned."],
            ["It is red. It is blue.", "Answer: red\nAnswer: blue", "red\nblue", "It is not red.", "dark red"]),
    ("1 2\n3 4", ["Here it is:\n```\n1 2\n3 4\n```\nDone.", "Answer:\n1 2\n3 4\n\nDone.", "1 2\n3 4"], ["1 2"]),
    ("] ]", ['We need "]", "]". So the answer is ] ].'], ["So the answer is ]."]),
    ("2024-03-01", ["After 2024-02-29 comes 2024-03-01."], ["2024-03-01 or 2024-03-02"]),
    ("0x3fa", ["0x3f0 + 0xa = 0x3fa", "The answer is 3FA in base 16."], ["0x3fa + 0x1 = 0x3fb"]),
    ("18", ["Respuesta: 18 dólares", "Ответ: 18 яблок.", "答え:18個です。", "Jibu ni 18.", "คำตอบคือ 18 บาท", "উত্তর: ১৮",
            "సమాధానం 18.", "정답은 18개입니다.", "Il lui reste donc 18 œufs.", "所以她还剩18个鸡蛋。", "Vastaus on 18.",
            "答え：1日18ドル", "So p = 25/48, and m+n = 18.", "It is $18$, where $n$ is the count.",
            "Answer: 18\nConfidence: 95%", "\\boxed{18}. The answer is rounded to 2 places.",
            "**Step 1: Add 3 and 6**\nThat is 9.\n**Step 2**\nTwice that is 18."],
           ["\\boxed{17} ou \\boxed{18}", "\\boxed{17} или \\boxed{18}", "\\boxed{17} tai \\boxed{18}", "17或18",
            "Antwort: 18 oder 19", "I doubt the answer is 18.", "Das ist nicht 18.", "It is CO18.",
            "It takes 18 and a half bolts.", "Step 18: Give the total.", "答えは17か18です。"]),
    ("20", ["<|channel|>analysis<|message|>\\boxed{18}<|end|><|start|>assistant<|channel|>final<|message|>20<|return|>",
            "analysisMaybe \\boxed{18}.assistantfinalIt is 20.", "◁think▷\\boxed{18}◁/think▷20",
            "<|channel>thought\n\\boxed{18}<channel|>20"],
           ["<|channel|>analysis<|message|>\\boxed{20}", "[THINK]\\boxed{20}"]),
]  # fmt: skip


@pytest.mark.parametrize(("gold", "right", "wrong"), PHRASINGS, ids=[phrasing[0] for phrasing in PHRASINGS])
def test_one_selector_serves_every_kind_and_language(accuracy, gold, right, wrong):
    expected = dict.fromkeys(right, 1) | dict.fromkeys(wrong, 0)
    assert dict(zip(expected, accuracy(gold, *expected), strict=True)) == expected


@pytest.mark.parametrize(
    ("prompt", "answer", "reading"),
    [
        (GERMAN, "48.000", "48000"),
        ("How much is the house?", "48.000", "48"),
        (FRENCH, "48 000,00", "48000"),
        (FRENCH, "48,000", "48000"),
        (GERMAN, "3,5", "3.5"),
        ("Find the roots.", "3,5", "3, 5"),
        (GERMAN, "0.125", "0.125"),
    ],
)
def test_an_open_number_has_one_reading(score, prompt, answer, reading):
    golds = ["48", "48000", "3.5", "3, 5", "35", "0.125", "125"]
    rows = [{"prompt": prompt, "completion": f"\\boxed{{{answer}}}", "answer": gold} for gold in golds]
    assert [gold for gold, result in zip(golds, score({"accuracy": 1}, *rows), strict=True) if result.reward] == [
        reading
    ]


def test_the_question_shows_whether_a_bold_value_is_the_answer_or_a_step(accuracy):
    completion = "He has **9** pairs. Then there are 9 * 2 = 18 socks."
    assert accuracy("18", completion, prompt="How many socks are there?") == [1]
    assert accuracy("9", completion, prompt="How many pairs has he?") == [1]


def test_the_questions_own_numbers_are_circumstances_and_checks(accuracy):
    assert accuracy("42", "She will have 42 apples after 3 days.", prompt="How many are left after 3 days?") == [1]
    assert accuracy("42", "So x = 42.\n\nCheck: 2(42) + 3 = 87", prompt="Solve 2x + 3 = 87.") == [1]


@pytest.mark.parametrize(
    ("prompt", "completion", "answer", "other"),
    [
        (
            "Tom has 5 apples and Ann 7 more. How many together?",
            "Ann has **12** apples.\nTogether they have 17.",
            17,
            12,
        ),
        ("Tom is twice as old as Ann. How old is Tom?", "Therefore, Tom is 24 and Ann is 12.", 24, 12),
        ("How much does she make?", "Eggs left: **9**\nIncome: 9 × $2 = $18", 18, 9),
        ("Which date follows May 1, 2024?", "After May 1, 2024 comes May 2, 2024.", "2024-05-02", "2024-05-01"),
        ("¿Cuánto gana al día?", "Por lo tanto, gana 18 al día vendiendo 9 huevos.", 18, 9),
        ("She has 16 eggs. How much does she make per day?", "She makes $18 per day.\nCheck: 9 + 7 = 16 ✓", 18, 16),
    ],
)
def test_the_answer_is_where_the_question_is_echoed(accuracy, prompt, completion, answer, other):
    assert accuracy(answer, completion, prompt=prompt) + accuracy(other, completion, prompt=prompt) == [1, 0]


def test_an_answer_that_is_one_golds_very_text_suits_no_other(score):
    rows = [{"prompt": GERMAN, "completion": "Antwort: 3.141", "answer": gold} for gold in ("3.141", "3141", "2.5")]
    assert [result.reward for result in score({"accuracy": 1}, *rows)] == [1, 0, 0]


def test_the_column_shows_whether_a_comma_is_a_decimal_mark(accuracy):
    answers = ["3.5", "3, 5", "5, 3"]
    assert accuracy("3,5", *answers, column=["12,25", "0,5", "7"]) == [1, 0, 0]
    assert accuracy("3,5", *answers, column=["12.25", "\\pi"]) == [0, 1, 1]
    assert accuracy("3,5", *answers) == [0, 1, 0]


def test_the_column_shows_whether_letters_are_variables(accuracy):
    assert accuracy("ab", "\\boxed{ba}", column=["bca", "cc", "abca"]) == [0]
    assert accuracy("ab", "\\boxed{ba}", column=["x^2", "3", "2a"]) == [1]


def test_a_closed_set_of_labels_is_read_as_a_verifier_reads_it(accuracy):
    completions = ["The customer wants to cancel the order.", "They want a refund, or to cancel."]
    assert accuracy("cancel", *completions, column=["cancel", "refund", "tracking"] * 10) == [1, 0]
