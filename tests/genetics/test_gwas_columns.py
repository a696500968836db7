"""A GWAS whose columns are mislabelled, rescaled or missing gives what the clean file gives."""

import gzip
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import affinfer as af
from affinfer.cli import main
from affinfer.genetics import OutsideStudy
from affinfer.genetics.formats.bed import write_bed
from affinfer.genetics.formats.filters import with_frequencies
from affinfer.genetics.formats.samples import Samples
from affinfer.genetics.formats.variants import Variants
from affinfer.genetics.other_studies.alignment import Scale, align

M, N = 200, 100_000
rng = np.random.default_rng(0)
F = rng.uniform(0.1, 0.9, M)
SD = np.sqrt(2 * F * (1 - F))
ALLELES = np.array([list(pair) for pair in rng.choice(["AG", "TC", "GA", "CA", "AT", "CG"], M)])
SITES = pd.DataFrame(
    {
        "SNP": [f"rs{j}" for j in range(M)],
        "CHR": 1,
        "BP": np.sort(rng.choice(20_000, M, replace=False)) + 1001,
        "A1": ALLELES[:, 0],
        "A2": ALLELES[:, 1],
    }
)
Z = rng.normal(0, 8, M)


def study(spread=1.0, z=Z):
    """A GWAS of a trait with this standard deviation."""
    error = spread / (SD * np.sqrt(N + z**2))
    return SITES.assign(FRQ=F, BETA=z * error, SE=error, P=2 * stats.norm.sf(np.abs(z)), N=N)


CLEAN = study()


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder, rng = tmp_path_factory.mktemp("columns"), np.random.default_rng(1)
    counts, ids = rng.binomial(2, F, (1000, M)).astype(float), [f"p{i}" for i in range(1000)]
    keys = ("id", "chromosome", "position", "effect_allele", "other_allele")
    write_bed(folder / "c", counts, Variants.of(**dict(zip(keys, SITES.T.values, strict=True))), Samples.of(None, ids))
    pd.DataFrame({"IID": ids, "y": counts @ CLEAN.BETA + rng.normal(0, 0.93, 1000)}).to_csv(folder / "y.csv")
    return folder


@pytest.fixture(scope="module")
def aligned(folder):
    cohort = af.genetics.load_cohort(bfile=folder / "c", pheno=folder / "y.csv", trait="y")
    cohort = replace(cohort, genotypes=with_frequencies(cohort.genotypes))

    def read(table, disease=False, sd=1.0, changes=(), **keywords):
        table.to_csv(folder / "gwas.tsv", sep="\t", index=False)
        own = replace(cohort, binary=disease, **dict(changes))
        return align(OutsideStudy(folder / "gwas.tsv", **keywords), "gwas", own, F, Scale(sd, 1.0, disease))

    return read


def effects(gwas):
    return gwas.z * gwas.unit * gwas.trait_sd


ODDS = study(2.5).assign(OR=lambda table: np.exp(table.BETA)).drop(columns="BETA")
FAULTS = {
    "Z left unflipped": (CLEAN.assign(Z=np.abs(Z)), "z-scores contradict"),
    "Z left unflipped, and no SE": (CLEAN.assign(Z=np.abs(Z)).drop(columns="SE"), "z-scores contradict"),
    "SE is the interval's half width": (CLEAN.assign(SE=1.96 * CLEAN.SE), "multiplied by 0.51"),
    "SE disagrees with Z": (CLEAN.assign(SE=CLEAN.SE / 2, Z=Z).drop(columns="P"), "multiplied by 2"),
    "P is of another test": (CLEAN.assign(P=rng.random(M)), "do not follow"),
    "P alone is under genomic control": (CLEAN.assign(P=2 * stats.norm.sf(np.abs(Z) / 1.94**0.5)), "do not follow"),
    "P is a bound": (CLEAN.assign(P=CLEAN.P.astype(object).mask(CLEAN.P < 0.001, "<0.001")), ""),
    "the frequency is a percentage": (CLEAN.assign(FRQ=100 * F), ""),
    "N counts studies": (CLEAN.assign(N=rng.integers(2, 9, M)), "cannot be numbers of people"),
    "the minor allele's frequency": (CLEAN.assign(FRQ=np.minimum(F, 1 - F)), "minor allele"),
    "A2 is the effect allele": (CLEAN.assign(A1=CLEAN.A2, A2=CLEAN.A1), "signs were reversed"),
    "only the frequency is A2's": (CLEAN.assign(FRQ=1 - F), "as they stand"),
    "only the frequency is the other allele's": (CLEAN.assign(FRQ=1 - F).rename(columns={"A1": "EA"}), "other allele"),
}


@pytest.mark.parametrize("fault", FAULTS)
def test_the_columns_that_agree_are_trusted(aligned, fault):
    table, cause = FAULTS[fault]
    gwas = aligned(table)
    assert_allclose(gwas.test_z, Z, rtol=1e-3)
    assert_allclose([gwas.beta, effects(gwas)], [CLEAN.BETA] * 2, rtol=1e-3)
    assert_allclose([gwas.size, gwas.minor_frequency], [np.full(M, N), np.minimum(F, 1 - F)], rtol=0.01)
    assert_allclose(gwas.frequency, F * np.nan if "minor" in fault else F)
    assert cause in " ".join(gwas.notes)


def test_a_clean_file_has_no_notes_and_says_which_columns_were_used(aligned):
    rounded = CLEAN.assign(**{name: CLEAN[name].map("{:.2g}".format) for name in ("BETA", "SE", "P")})
    positive = CLEAN[Z > 0].assign(BETA=lambda table: 25 * table.BETA, SE=lambda table: 25 * table.SE)
    for table in (CLEAN, rounded, positive, CLEAN[F < 0.5], CLEAN.assign(P=np.where(F < 0.2, CLEAN.P**0.7, CLEAN.P))):
        gwas = aligned(table)
        assert not gwas.notes
    assert "effect_allele=A1, beta=BETA, standard_error=SE, frequency=FRQ, n=N" in gwas.description


def test_the_p_values_make_up_for_three_decimals(aligned):
    gwas = aligned(CLEAN.round({"BETA": 3, "SE": 3}))
    assert_allclose(gwas.test_z, Z, atol=0.1)
    assert_allclose(effects(gwas), CLEAN.BETA, rtol=0.03, atol=5e-4)
    assert not gwas.notes


def test_risk_alleles_without_standard_errors(aligned):
    def risks(table):
        turned = table.assign(A1=table.A2, A2=table.A1, FRQ=1 - F, BETA=-table.BETA)
        return table.mask(table.BETA < 0, turned)[np.abs(Z) > 4].drop(columns="SE")

    around_one = risks(study(1 / risks(CLEAN).BETA.median()))
    assert_allclose(aligned(around_one).test_z[around_one.index], Z[around_one.index])
    odds = risks(study(2.5)).assign(BETA=lambda table: np.exp(table.BETA))
    assert_allclose(aligned(odds, disease=True).beta[odds.index], study(2.5).BETA[odds.index])


def test_a_study_without_a_size_is_in_the_cohorts_units_or_standardised(aligned):
    for spread in (7, 1):
        assert_allclose(aligned(study(spread).drop(columns="N"), sd=7.0).size, N, rtol=0.01)
    with pytest.raises(af.InputError, match="--gwas-n"):
        aligned(study(7).drop(columns="N"), sd=700.0)


def test_an_effective_size_above_the_people_sets_the_scale(aligned):
    gwas = aligned(CLEAN.assign(N=N / 2, n_eff=N))
    assert_allclose(gwas.z * gwas.unit, CLEAN.BETA)
    assert "50,000 people" in gwas.description
    assert_allclose(aligned(CLEAN.assign(n_eff=N / 2)).size, N)
    assert_allclose(aligned(CLEAN.assign(n_eff=2 * N), n=N).size, N)


def test_the_trait_never_chooses_between_two_signs_by_chance(aligned, folder):
    """Under A1 the frequencies are A2's, but not the effects. A stronger trait goes from one sign to the other."""
    y, noise = pd.read_csv(folder / "y.csv").y.to_numpy(), np.random.default_rng(2).normal(size=1000)
    signs = []
    for share in (0, 0.35, 0.45, 0.6, 1000):
        try:
            signs.append(np.sign(aligned(CLEAN.assign(FRQ=1 - F), changes={"y": share * y + noise}).z @ Z))
        except af.InputError as error:
            assert "--gwas-columns effect_allele" in str(error)
            signs.append(0)
    assert signs == [-1, 0, 0, 0, 1]


@pytest.mark.parametrize("floor", [0, 1e-300, 5e-324, 1e-200])
def test_p_values_too_small_to_write(aligned, floor):
    table = study(z=3 * Z).drop(columns="SE")
    assert (table.P == 0).sum() > 10
    assert_allclose(aligned(table.assign(P=np.maximum(table.P, floor))).test_z, 3 * Z, rtol=0.01)


DISEASES = {
    "odds ratios": ODDS,
    "odds ratios under BETA": ODDS.rename(columns={"OR": "BETA"}),
    "odds ratios under BETA, and no SE": ODDS.rename(columns={"OR": "BETA"}).drop(columns="SE"),
    "the SE of the odds ratio": ODDS.assign(SE=ODDS.SE * ODDS.OR),
    "no SE": ODDS.drop(columns="SE"),
    "no N": ODDS.drop(columns="N"),
    "N counts many studies": ODDS.assign(N=120),
    "z, cases and controls": SITES.assign(FRQ=F, Z=Z, N_CASES=0.2 * N, N_CONTROLS=0.8 * N),
    "z and the effective size": SITES.assign(FRQ=F, Z=Z, NEFF=0.64 * N),
    "a linear model of the risk": study(0.4),
    "a standardised trait, and cases": CLEAN.assign(N_CASES=0.2 * N),
}


@pytest.mark.parametrize("given", DISEASES)
def test_a_disease_with_a_fifth_as_cases_gives_its_own_log_odds(aligned, given):
    assert_allclose(effects(aligned(DISEASES[given], disease=True)), np.log(ODDS.OR), rtol=0.005)


def test_a_flag_overrides_the_file(aligned):
    assert_allclose(aligned(CLEAN.assign(N=5), n=N).size, N, rtol=1e-6)
    assert np.nanmax(aligned(CLEAN, n=5000).size) == 5000
    assert_allclose(aligned(CLEAN.assign(Z=-Z / 2), columns="z=Z, se=").test_z, -Z / 2)
    assert_allclose(aligned(CLEAN.assign(SE=2 * CLEAN.SE), columns={"se": "SE"}).test_z, Z / 2)
    assert_allclose(aligned(CLEAN, columns="effect_allele=A2").beta, -CLEAN.BETA)
    with pytest.raises(af.InputError, match=r"counts studies.*--gwas-n"):
        aligned(CLEAN.assign(N=120))


def test_ref_and_alt_need_the_flag(aligned):
    table = CLEAN.rename(columns={"A1": "ALT", "A2": "REF", "BETA": "slope"})
    with pytest.raises(af.InputError, match="--gwas-columns effect_allele=NAME"):
        aligned(table)
    assert_allclose(aligned(table, columns="effect_allele=ALT,beta=slope").beta, CLEAN.BETA)
    for columns, cause in (("ALT", "takes pairs"), ("betta=slope", "'beta'"), ("beta=slop", "Did you mean 'slope'")):
        with pytest.raises(af.InputError, match=cause):
            aligned(table, columns=columns)


# The old build has 1,000 bases more at the start, and has the cohort's bases from 12,001 to 22,000 the other way round.
CHAIN = """chain 9 chr1 30000 + 2000 13000 chr1 30000 + 1000 12000 1
11000

chain 9 chr1 30000 + 13000 23000 chr1 30000 - 8000 18000 2
10000

"""
TURNED = (SITES.BP > 12_000).to_numpy()
OLD = CLEAN.assign(
    SNP="1:" + SITES.BP.astype(str).str[::-1],
    BP=np.where(TURNED, 35_001 - SITES.BP, SITES.BP + 1000),
    **{k: SITES[k].where(~TURNED, SITES[k].map(dict(zip("ACGT", "TGCA", strict=True)))) for k in ("A1", "A2")},
)


def test_another_build_is_named_or_lifted(aligned, folder):
    with pytest.raises(af.InputError, match=r"different genome builds.*--chain"):
        aligned(OLD)
    by_id = aligned(OLD.assign(SNP=SITES.SNP))
    assert by_id.match.other_build
    assert "--chain" in by_id.notes[0]
    (folder / "chain.gz").write_bytes(gzip.compress(CHAIN.encode()))
    lifted = aligned(OLD, chain=folder / "chain.gz")
    assert_allclose(lifted.beta, CLEAN.BETA)
    assert lifted.match.counts["same"] == M


def test_a_chain_loses_no_row_that_has_an_id_and_a_needless_one_is_refused(aligned, folder):
    (folder / "chain").write_text(CHAIN)
    others = pd.concat([CLEAN.assign(SNP=SITES.SNP + f"x{k}", CHR=2) for k in range(6)])
    deep = pd.concat([others, CLEAN])
    assert_allclose(aligned(deep.drop(columns=["CHR", "BP"]), chain=folder / "chain").beta, CLEAN.BETA)
    with pytest.raises(af.InputError, match="--chain none"):
        aligned(deep, chain=folder / "chain")


@pytest.mark.parametrize("content", [None, "", "not a chain\n", CHAIN[:70], CHAIN.replace("11000", "x")])
def test_a_bad_chain_file_is_refused(aligned, tmp_path, content):
    if content is not None:
        (tmp_path / "chain").write_text(content)
    with pytest.raises(af.InputError, match="chain: "):
        aligned(OLD, chain=tmp_path / "chain")


def test_the_flags_of_the_command_line(folder, capsys):
    (folder / "chain").write_text(CHAIN)
    CLEAN.to_csv(folder / "clean.csv")
    OLD.rename(columns={"A1": "ALT", "A2": "REF"}).assign(N=3).to_csv(folder / "old.csv")
    cohort = ["--bfile", folder / "c", "--pheno", folder / "y.csv", "--pheno-name", "y", "--format", "csv"]
    flags = ["--chain", folder / "chain", "--gwas-columns", "effect_allele=ALT", "--gwas-n", N]
    tables = []
    for more in ([folder / "clean.csv"], [folder / "old.csv", *flags]):
        with pytest.raises(SystemExit, match="0"):
            main(list(map(str, ["associate", *cohort, "--gwas", *more])))
        tables.append(capsys.readouterr().out)
    assert tables[0] == tables[1]
    assert tables[0].count("\n") > 50
