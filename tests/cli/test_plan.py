import json

import pytest


def test_the_numbers_are_the_exact_ones(affinfer):
    record = json.loads(affinfer("plan", "--n", 200, "--p", 100, "--q", 50, "--format", "json").out)
    assert record["least-squares"]["risk"] == pytest.approx(50 / 149)
    assert record["gain_of_projecting"]["mean"] == pytest.approx(50 / 99)
    assert record["equivalent_rows"] == pytest.approx(399)


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        ("--n 200 --p 100 --q 50", "66.8% less"),
        ("--n 200 --p 300 --q 150", "make least squares possible"),
        ("--n 200 --p 300 --q 5", "too few rows"),
        ("--n 200 --p 300 --q 300", "fix every coefficient"),
        ("--n 3280 --p 280 --q 10 --reference-n 2050", "1.6% less"),
        ("--n 200 --p 500 --sparsity 5 --loading-size 500", "dense loading"),
    ],
)
def test_in_words(affinfer, flags, words):
    assert words in affinfer("plan", *flags.split()).out


@pytest.mark.parametrize("flags", ["--q 11", "--q -1", "--sigma 0", "--sigma nan", "--loading-size 2", "--sparsity 0"])
def test_refusals(affinfer, flags):
    assert affinfer("plan", "--n", 50, "--p", 10, *flags.split(), status=2).err.startswith("Error: ")
