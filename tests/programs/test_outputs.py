import pytest
from hypothesis import given
from hypothesis import strategies as st

from rewardsmith.programs.outputs import first_difference

WORDS = st.one_of(st.integers().map(str), st.sampled_from(["YES", "a-b", "é", "007", "1e5", "1.2.3"])).map(str.encode)
LINES = st.lists(st.lists(WORDS, min_size=1, max_size=4).map(b" ".join), min_size=1, max_size=5)


@pytest.mark.parametrize(
    ("got", "expected"),
    [
        ("1\n2\n", "1 \r\n2\r\n\r\n"),
        ("1  \r\n\n2", "1\n \n2\n"),
        ("0.30000000000000004", "0.3"),
        ("2", "2.000"),
        ("-0.0 1e-12", "0.0 0.000000"),
        ("0.00000025", "2.5e-07"),
        ("1000000000.5", "1000000000.000000"),
        ("1234567.8900000001", "1234567.89"),
        ("1.100000", "1.10"),
        ("3.0", "3.00"),
        ("12", "\n \n12\n"),
        ("\n 12", "12"),
        ("a\n b", "a\nb"),
        ("  *\n ***", "*\n ***"),
        ("Case #1: [0.3333333333, 2]", "Case #1: [0.333333, 2]"),
        ("Area is 3.14159265.", "Area is 3.141593."),
    ],
)
def test_the_same(got, expected):
    assert first_difference(got.encode(), expected.encode(), 1e-6) is None


@pytest.mark.parametrize(
    ("got", "expected"),
    [
        ("1", "1\n2"),
        ("1\n2\n3", "1\n2"),
        ("", "0"),
        ("1 2", "1\n2"),
        ("1\n\n2", "1\n2"),
        ("*\n***", " *\n***"),
        ("yes", "YES"),
        ("1000000000000000001", "1000000000000000000"),
        ("0.5 1000000001", "0.5 1000000000"),
        ("12.0", "12"),
        ("007", "7"),
        ("0.3001", "0.3"),
        ("nan", "0.3"),
        ("1e999", "0.3"),
        ("0.3 0.3", "0.3"),
        ("1.1.2", "1.10.2"),
        ("1.1", "1.10"),
        ("version 2.20", "version 2.2"),
        ("1234567.00", "1234567.89"),
        ("1000000000.5", "1000000000.0"),
        ("*\n***", "*\n ***"),
        ("120e33", "12e34"),
    ],
)
def test_different(got, expected):
    assert first_difference(got.encode(), expected.encode(), 1e-6)


def test_the_first_difference_is_named():
    assert first_difference(b"1\n5\n", b"1\n2\n3\n", 0) == "line 2 is '5', expected '2'"
    assert first_difference(b"1\n", b"1\n2\n", 0) == "line 2 is nothing, expected '2'"


@given(LINES, st.sampled_from([b"\n", b"\r\n", b" \t\n"]), st.sampled_from([b"", b"\n\n", b" "]))
def test_no_kind_of_line_end_makes_a_difference(lines, end, last):
    assert first_difference(end.join(lines) + last, b"\n".join(lines), 1e-6) is None


@given(LINES, LINES)
def test_outputs_without_floats_match_only_when_every_line_does(got, expected):
    for printed in (got, expected + got, expected[:-1], [*expected[:-1], expected[-1] + b"0"]):
        assert (first_difference(b"\n".join(printed), b"\n".join(expected), 0.5) is None) == (printed == expected)


@given(st.floats(-1e9, 1e9), st.sampled_from([-3, -0.5, 0.5, 3]))
def test_a_float_matches_within_the_tolerance_and_not_beyond(value, tolerances):
    printed = value + tolerances * 1e-6 * max(abs(value), 1)
    difference = first_difference(b"x = %.12e" % printed, b"x = %.9f" % value, 1e-6)
    assert (difference is None) == (abs(tolerances) < 1)


@given(st.binary(), st.binary())
def test_any_bytes_can_be_compared(got, expected):
    assert first_difference(got, got, 0) is None
    assert first_difference(got + b"\n?" + expected, got, 1e-6).startswith("line ")
