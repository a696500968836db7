import numpy as np
import pytest
from numpy.testing import assert_array_equal

from affinfer.errors import InputError
from affinfer.genetics.formats.genetic_covariances import read_genetic_covariances
from affinfer.genetics.formats.scores import read_score

HARMONISED = """###PGS CATALOG SCORING FILE
#pgs_id=PGS9
#trait_reported=Body mass
chr_name\tchr_position\teffect_allele\teffect_weight\tis_dominant\thm_rsID\thm_chr\thm_pos\thm_inferOtherAllele
1\t5\tA\t0.5\tFalse\trs1\t1\t50\tG
1\t6\tA\t0.7\tTrue\trs2\t1\t60\tG
1\t7\tC\t-1\tFalse\t\t\t\tG/T
1\t8\tC\t2\t\trs4\t1\t80\t
"""
LOG = """Total Observed scale gencov: 0.02 (0.01)
ERROR computing rg for phenotype 3/4, from file b.sumstats.gz.
Total Observed scale gencov: -0.3 (0.2)
Genetic Correlation: nan (nan) (h2 out of bounds)

Summary of Genetic Correlation Results
p1 p2 rg se z p h2_obs h2_obs_se h2_int h2_int_se gcov_int gcov_int_se
y.sumstats.gz in/a.sumstats.gz 0.5 0.1 5 0 0.1 0.1 1 0.1 0.9 0.1
y.sumstats.gz b.sumstats.gz NA NA NA NA NA NA NA NA NA NA
y.sumstats.gz c.sumstats.gz NA NA NA NA -0.1 0.1 1 0.1 0.9 0.1

Analysis finished at Thu Dec 29 21:02:47 2022
"""


@pytest.fixture
def named(saved):
    return lambda *names: [read_score(saved("SNP A1 weight\nrs1 A 1\n", f"{name}.txt")) for name in names]


def test_real_files(shared, named):
    protein = read_score(shared / "formats/omicspred_OPGS017309.txt")
    assert (protein.name, protein.weights[0], protein.variants.position[0]) == (
        "OPGS017309",
        -0.0181768630858936,
        159767493,
    )
    assert "5 of the 697" in protein.notes[0]
    cancer = read_score(shared / "formats/pgs_catalog_PGS000001.txt")
    assert (cancer.variants.id[0], cancer.variants.position[0], cancer.weights[0]) == (
        "rs78540526",
        0,
        0.16220387987485377,
    )
    with pytest.raises(InputError, match="no additive weights"):
        read_score(shared / "formats/pgs_catalog_PGS000802_hmPOS_GRCh37.txt")
    found = read_genetic_covariances(shared / "formats/ldsc_rg.log", named("BBJ_LDLC"))
    assert (found.covariance[0], found.std_error[0], found.standardised) == (0.0121, 0.0106, True)


def test_harmonised_columns_are_preferred_and_dominant_rows_left_out(saved):
    score = read_score(saved(HARMONISED, "mass.txt"))
    assert score.aliases == ("PGS9", "Body mass", "mass")
    variants = score.variants
    assert (*variants.id, *variants.position, *variants.other_allele) == ("rs1", "", "rs4", 50, 0, 80, "G", "", "")
    assert list(score.weights) == [0.5, -1, 2]
    assert score.notes == ("Left out 1 row of PGS9 with a weight that is not additive.",)


def test_a_log_with_failed_pairs(saved, named):
    log = saved(LOG, "rg.log")
    for path in (log, log.parent, [log, log], saved(LOG + LOG, "twice.txt")):
        found = read_genetic_covariances(path, named("c", "b", "a"))
        assert_array_equal([found.covariance, found.std_error], [[-0.3, np.nan, 0.02], [0.2, np.nan, 0.01]])


def test_a_log_whose_intercepts_were_fixed(saved, named):
    log = saved(LOG.replace("1 0.1 0.9 0.1", "1 NA 0 NA"), "rg.log")
    assert_array_equal(read_genetic_covariances(log, named("c", "b", "a")).covariance, [-0.3, np.nan, 0.02])


def test_a_table(saved, named):
    found = read_genetic_covariances(saved("Protein;gencov;SE\nB;0,5;0,1\na;-1;0,25\nz;NA;NA\n"), named("a", "b"))
    assert (list(found.covariance), list(found.std_error), found.standardised) == ([-1, 0.5], [0.25, 0.1], False)
    assert read_genetic_covariances(saved("score covariance\na 1\n"), named("a")).std_error is None


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("score rg se\na 0.5 0.1\n", "is not the covariance"),
        ("score covariance\nb 1\n", "no genetic covariance for the score a"),
        ("score covariance\na 1\na 2\n", "several"),
        ("score covariance se\na 1 -1\n", "negative"),
        (LOG[LOG.index("Summary") :], "whole log"),
        (LOG[: LOG.index("Summary")], "whole log"),
        (LOG.replace("Observed", "Liability"), "liability"),
    ],
)
def test_refusals_name_the_cause(saved, named, content, message):
    with pytest.raises(InputError, match=message):
        read_genetic_covariances(saved(content), named("a"))
