"""Normalize the many ways of writing mathematics into one plain form of LaTeX, which is called tidied."""

import re
import unicodedata
from collections.abc import Callable

from rewardsmith.answers.values import FUNCTIONS, PLAIN_NUMBER

_SYMBOLS = str.maketrans(
    {
        symbol: f"\\{command} "
        for symbols, command in {
            "×✕": "times", "·⋅∙": "cdot", "÷": "div", "±": "pm", "∓": "mp", "≤⩽≦": "le", "≥⩾≧": "ge", "≠": "ne",
            "≈": "approx", "∞": "infty", "∪": "cup", "∩": "cap", "∈": "in", "∅": "emptyset", "√": "sqrt",
            "∀": "forall", "∃": "exists", "π": "pi", "α": "alpha", "β": "beta", "γ": "gamma", "δ": "delta",
            "θ": "theta", "λ": "lambda", "μ": "mu", "σ": "sigma", "φ": "phi", "ω": "omega",
        }.items()
        for symbol in symbols
    }
    | {"−": "-", "–": "-", "⁄": "/", "°": "^\\circ ", "、": ",", "。": ".", "∣": "|", "~": " ", "或": " or "}
    | {circled: f"{number}, " for number, circled in enumerate("①②③④⑤⑥⑦⑧⑨", start=1)}
    | {"ℝ": "\\mathbb{R}", "ℤ": "\\mathbb{Z}", "ℕ": "\\mathbb{N}"}
)  # fmt: skip

# A backslash that nobody escaped in JSON turns "\frac" into a form feed followed by "rac".
_SWALLOWED_BACKSLASH = re.compile(r"\f(?=rac)|\t(?=ext|imes|heta|an\b|frac)|\x08(?=oxed|egin|inom|eta)|\r(?=ight)")

Rewrites = list[tuple[str, str | Callable[[re.Match[str]], str]]]
_REWRITES: Rewrites = [
    # Layout that carries no meaning.
    (r"^\*\*(.*)\*\*$", r"\1"),
    (r"(?<!\\)\\\\(?=(?:frac|sqrt|pi|left|right|big|text|times|cdot|infty))", r"\\"),
    (r"(?<=\d)(?:\{,\}|,\\!\s*|\\,|['’])(?=\d{3}(?!\d))", ""),
    (r"(?<=\d)\{,\}(?=\d)", "."),
    (r"\\?\$|(?<!\\)\\[()\[\]]|\\(?:left|right|[bB]igg?[lr]?|displaystyle|rm|bf)(?![a-zA-Z])|\*\*(?!\s?[\d(])", ""),
    (r"(?<!\\)\\[,;:! ]|\\q?quad", " "),
    (r"\\color\s*\{\w+\}|\\(?:[lL]arge|small|[hH]uge)\b|(?<=\\\\)\[[\d.]+(?:pt|mm|e[mx])\]", ""),
    (r"\\begin\{align\w*\*?\}(.*?)\\end\{align\w*\*?\}", lambda m: _join_rows(m[1]).replace(", =", " =")),
    (r"\\[dtc](frac|binom)", r"\\\1"),
    (r"\\(?:textbf|textit|textrm|textnormal|mathrm|mbox|operatorname)\b\s*", r"\\text"),
    (r"\\(?:mathbf|boldsymbol|mathit|underline|boxed)\s*\{([^{}]*)\}", r"\1"),
    (r"\\text\s*\{\s*([-\d.,/%\s]*|[ei]|[a-z]\s*=[^{}]*|\d+:\d\d[^{}]*|\(?[A-Za-z]\)?(?=\}\s*[-+^(=]))\s*\}", r"\1"),
    (r"\\text\s*\{(,?)\s*(or|and)\s*\}", r"\1 \2 "),
    (r"\\text\s*\{([^{}^]*)\^\{?(-?\d)\}?\s*\}", r"\\text{\1}^{\2}"),
    # One name for each thing.
    (r"(?<=[\d}])\s*(?:\\Omega|Ω)$", r" ohm"),
    (r"(?i)^(?:\\\{\s*\\\}|(?:\\text\s*\{)?no (?:real )?solutions?\.?\}?)$", r"\\emptyset"),
    (r"<=", r"\\le "),
    (r">=", r"\\ge "),
    (r"\\neq|(?<= )!=", r"\\ne "),
    (r"\\?%", r"\\%"),
    (r"\^\s*(?:\{\s*\\circ\s*\}|\\circ)|\\degree", r"^\\circ"),
    # Mathematics typed as plain text.
    (r"<sup>([^<]*)</sup>", r"^{\1}"),
    (r"<sub>([^<]*)</sub>", r"_{\1}"),
    (rf"\\text\s*\{{\s*({FUNCTIONS})\s*\}}|(?<![\\a-zA-Z])({FUNCTIONS})(?![a-z])", lambda m: f"\\{m[1] or m[2]} "),
    (r"\*\*", "^"),
    (r"^([2-9])e([-+]1)$", r"\1 e \2"),  # Euler's number: nobody writes 0.2 as 2e-1.
    (r"(?<=\d)\s+x\s+(?=\d)|(?<=\d)x(?=10\^)", r" \\times "),
    (r"\^\s*(?:\(([^()]*)\)|(-\d+|\d{2,}))", lambda m: f"^{{{m[1] or m[2]}}}"),
    (r"\\sqrt\s*(?:\(([^()]*)\)|(\d+(?:\.\d+)?|[a-z]))", lambda m: f"\\sqrt{{{m[1] or m[2]}}}"),
    (r"\\frac\s*(\w)\s*(\w)", r"\\frac{\1}{\2}"),
    (r"(?<=\d)\s*\\ldots|\.(?=\s*[\])])", ""),
]
_SYNONYMS_IN_FORMULAS: Rewrites = [
    (r"(?:[(\[]\s*)?\\begin\{array\}\{[lcr]*\}(.*?)\\end\{array\}(?:\s*[)\]])?", r"\\begin{pmatrix}\1\\end{pmatrix}"),
    (r"^(?:\\\{)?\\begin\{(cases|pmatrix)\}([^&]*=[^&]*)\\end\{\1\}", lambda m: _join_rows(m[2])),
    (r"\{([^{}]+)\\choose([^{}]+)\}", r"\\binom{\1}{\2}"),
    (r"\\lg(?![a-z])", r"\\log_{10}"),
    (r"\\(le|ge)q(?:slant|q)?(?![a-z])", r"\\\1 "),
    (r"\\lt(?![a-z])", "<"),
    (r"\\gt(?![a-z])", ">"),
    (r"\\mid(?![a-z])", "|"),
    (r"\\varnothing", r"\\emptyset"),
    (r"(?<![A-Za-z])C(?=_\{?\d\}?(?!\^))", "c"),
    (r"\\backslash", r"\\setminus"),
    (r"(?<![\\a-z])inf(?:inity)?\b", r"\\infty"),
    (r"\+\s*\\infty", r"\\infty"),
]


def _join_rows(body: str) -> str:
    return ", ".join(row.strip() for row in body.replace("&", "").split("\\\\"))


def restore_backslashes(text: str) -> str:
    return _SWALLOWED_BACKSLASH.sub(lambda match: {"\f": "\\f", "\t": "\\t", "\b": "\\b", "\r": "\\r"}[match[0]], text)


def without_text_commands(latex: str) -> str:
    return " ".join(re.sub(r"\\text\s*\{([^{}]*)\}", r"\1", latex).split())


def tidy(text: str) -> str:
    """Rewrite Unicode symbols, plain-text functions and LaTeX synonyms. The meaning stays the same."""
    if PLAIN_NUMBER.fullmatch(text):
        return text
    if not text.isascii():
        text = re.sub(r"[⁰¹²³⁴-⁹⁺⁻ⁿ]+", r"^{\g<0>}", text)
        text = re.sub(r"[₀-₉ₙ]+", r"_{\g<0>}", text)
        text = re.sub(r"[¼-¾⅐-⅞]", r" \g<0>", text)
        text = re.sub(r"\d", lambda digit: str(int(digit[0])), text)
        text = unicodedata.normalize("NFKC", text.translate(_SYMBOLS)).translate(_SYMBOLS)
    text = " ".join(text.replace("~", " ").split())
    for pattern, replacement in _REWRITES:
        text = re.sub(pattern, replacement, text)
    return " ".join(text.split()).rstrip(".,; ")


def tidy_formula(latex: str) -> str:
    """Finish the work of `tidy` for notation that only formulas have: matrices, relations and sets."""
    for pattern, replacement in _SYNONYMS_IN_FORMULAS:
        latex = re.sub(pattern, replacement, latex)
    return " ".join(latex.split())
