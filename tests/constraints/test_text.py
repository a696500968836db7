import contextlib

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose

import affinfer as af
from affinfer.constraints.text import Reader
from affinfer.evidence.knowledge import gather

TERMS = ["a", "b", "c"]


@pytest.mark.parametrize(
    ("text", "rows"),
    [
        ("a = -b", [[1, 1, 0, 0]]),
        ("a = b = c", [[1, -1, 0, 0], [0, 1, -1, 0]]),
        ("2*a - b/2 = 1e-3", [[2, -0.5, 0, 1e-3]]),
        ("a == 1; (b + c) * -2 + 1 = a", [[1, 0, 0, 1], [-1, -2, -2, -1]]),
        ("a − b = .5,\n c = 2", [[1, -1, 0, 0.5], [0, 0, 1, 2]]),
    ],
)
def test_equations(text, rows):
    A, c, _ = Reader(TERMS).equations(text)
    assert_allclose(np.c_[A, c], rows)


@pytest.mark.parametrize("name", ["chr1:123:A:G", "C(g, Sum)[T.b]:x", "a b", "größe", "1st", "lambda", "x.1", "ﬁ"])
def test_odd_names_with_or_without_backticks(name):
    for typed in (f"`{name}`", name):
        assert Reader(["a", name]).equations(f"2*{typed} - a = 0")[0].tolist() == [[-1, 2]]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("aa = 1", "Did you mean 'a'"),
        ("a*b = 1", "not linear"),
        ("1/a = 1", "not linear"),
        ("a != 0", "is not"),
        ("a + b", "equals sign"),
        ("a = ", "nothing on one side"),
        ("a = 0,5", "decimal point"),
        ("a/0 = 1", "divides by zero"),
        ("2a = 1", "Cannot read"),
        ("a = 1e999", "too large"),
        ("a(b) = 1", "Cannot read"),
        ("a - a = 1", "can never hold"),
        ("__import__('os') = 1", "not a term"),
        (["a = 1", "b = 2", "2*a = 3"], r"'2\*a = 3' cannot hold together with 'a = 1'\."),
    ],
)
def test_refusals(text, message):
    with pytest.raises(af.InputError, match=message):
        gather(text, TERMS, False, "gaussian")


def test_a_sum_of_thousands_of_terms():
    names = [f"x{j}" for j in range(5000)]
    assert Reader(names).equations(" + ".join(names) + " = 1")[0].sum() == 5000


@settings(max_examples=500)
@given(st.text("abc`=+-*/(),;.e019 \n\0[]'", max_size=14))
def test_any_text_is_read_or_refused(text):
    with contextlib.suppress(af.InputError):
        exact = gather(text, TERMS, False, "gaussian").exact
        assert exact is None or np.isfinite(exact.A).all()


@pytest.mark.parametrize(
    "value", ["49 +- 5", "49+-5", "49 +/- 5", "49 ± 5", "49 + - 5", "49 +- 2*2.5", "44-54", "44–54"]
)
def test_a_margin_or_a_range_is_not_arithmetic(value):
    with pytest.raises(af.InputError, match="margin of error"):
        Reader(["a", "b"]).equations(f"a = {value}")


@pytest.mark.parametrize("text", ["a+-2*b = 0.5", "a + -2.0*b = 1-0.5", "a+-b+-b = 1 + -0.5", "a+-2e0*`b` = 0.5"])
def test_signs_that_a_program_writes_are_arithmetic(text):
    A, c, _ = Reader(["a", "b"]).equations(text)
    assert (A.tolist(), c.tolist()) == ([[1, -2]], [0.5])
