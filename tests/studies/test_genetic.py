import pytest

from affinfer.genetics import open_genotypes
from affinfer.studies import run_study
from affinfer.studies.runner import UserData


@pytest.fixture(scope="module")
def mice(shared):
    return UserData(open_genotypes(bfile=shared / "mice" / "mice").select(variants=slice(None, None, 6)))


def test_the_curve_runs_from_no_harm_to_a_large_gain(mice):
    outcome = run_study("shared-effects", 20, cohort=mice)
    unrelated, shared = (next(row for row in outcome.table if row["effect_correlation"] == value) for value in (0, 1))
    assert (unrelated["share_used"], unrelated["error_ratio"]) == (0, 1)
    assert shared["error_ratio"] < 0.3
    assert shared["coverage"] > 0.92
    assert outcome.png().startswith(b"\x89PNG")


def test_genome_wide_covariances_taken_at_their_word_fail_where_the_defaults_cover(mice):
    reference, scores, taken_at_their_word = run_study("reference", 4, cohort=mice).table[:3]
    assert min(reference["coverage"], scores["coverage"]) > 0.85
    assert taken_at_their_word["coverage"] < 0.7
