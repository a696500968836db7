"""`associate` with a GWAS or scores, on the project's own two ancestries."""

import os
import pickle
import re
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose
from scipy import stats

import affinfer as af
from affinfer.genetics import OutsideStudy
from affinfer.genetics.formats.bed import write_bed
from affinfer.genetics.loci.replication import _difference
from affinfer.genetics.other_studies import posterior
from affinfer.parallel import cluster
from affinfer.studies.genetic_example import PROTEINS, two_ancestries


def load(prefix):
    return af.genetics.load_cohort(
        bfile=prefix, pheno=f"{prefix}.pheno.tsv", covar=f"{prefix}.covar.tsv", trait="glucose"
    )


@pytest.fixture(scope="module")
def world(tmp_path_factory):
    folder, rng = tmp_path_factory.mktemp("gwas"), np.random.default_rng(0)
    own, theirs = two_ancestries(rng, blocks=100)
    own.write_cohort(folder / "target", 1000, rng)
    theirs.write_cohort(folder / "panel", 1000, rng, proteins=True)
    theirs.write_gwas(folder / "gwas.tsv", 50_000, rng)
    cohort = load(folder / "target")
    return SimpleNamespace(own=own, theirs=theirs, folder=folder, cohort=cohort, X=cohort.genotypes.filled())


@pytest.fixture
def gwas(world):
    return pd.read_csv(world.folder / "gwas.tsv", sep="\t")


@pytest.fixture
def associate(world, tmp_path):
    def run(*tables, cohort=None, study=None, **keywords):
        for number, table in enumerate(tables):
            table.to_csv(tmp_path / f"{number}.tsv", sep="\t", index=False)
        studies = [OutsideStudy(tmp_path / f"{number}.tsv", **study or {}) for number in range(len(tables))]
        keywords = {"ld_panel": world.folder / "panel" if tables else None, "relatedness": "none"} | keywords
        return af.genetics.associate(cohort or world.cohort, gwas=studies, **keywords)

    return run


def listed(cohort, names):
    return replace(cohort, extracted=cohort.genotypes.select(variants=np.isin(cohort.genotypes.variants.name, names)))


def words(result):
    return " ".join(str(result.summary()).split())


@pytest.mark.parametrize("vcov", ["classical", "HC3", "clusters"])
def test_each_locus_is_least_squares_with_the_other_chromosomes_score(world, gwas, associate, vcov):
    clusters = np.arange(1000) // 5 if vcov == "clusters" else None
    cohort = listed(replace(world.cohort, clusters=clusters), ["snp3", "snp9", "snp15", "snp405", "snp1500"])
    result = associate(gwas, cohort=cohort, vcov=vcov.replace("clusters", "classical"))
    assert result.loci.tolist() == [0, 0, 0, 1, 2]
    options = {"classical": {}, "HC3": {"cov_type": "HC3"}}.get(
        vcov, {"cov_type": "cluster", "cov_kwds": {"groups": clusters}}
    )
    found, score = result.variant_effects(), world.X[:, 100:] @ result.scores.weights[100:]
    for ours, more in ((found.alone, []), (found, [score])):
        X = sm.add_constant(np.column_stack([world.X[:, [2, 8, 14]], cohort.covariates, *more]))
        expected = sm.OLS(cohort.y, X).fit(**options)
        assert_allclose(ours.estimate[:3], expected.params[1:4], rtol=1e-7)
        assert_allclose(ours.std_error[:3], expected.bse[1:4], rtol=1e-7)
    R = np.eye(X.shape[1])[1:4]
    assert result.fit.test("snp3 = snp9 = snp15 = 0").statistic == pytest.approx(
        float(expected.f_test(R).fvalue), rel=1e-6
    )
    contrast = result.fit.linear("snp3 - snp9 + snp405")
    assert contrast.std_error[0] == pytest.approx(np.hypot(expected.t_test(R[0] - R[1]).sd.item(), found.std_error[3]))
    assert_allclose(result.fit.coef[:5], found.pooled.estimate)
    assert np.mean(
        cohort.y - np.hstack([result.model.variants.filled(), cohort.covariates]) @ result.fit.coef
    ) == pytest.approx(result.fit.intercept)


@pytest.mark.parametrize(("correlation", "silent"), [(1, 0), (0.7, 0.3), (-1, 0), (1, 1)])
def test_intervals_cover_whatever_the_gwas_says(correlation, silent, tmp_path, assert_rate):
    rng, frames = np.random.default_rng([1, int(10 * silent), correlation > 0]), []
    for _ in range(10):
        own, theirs = two_ancestries(rng, 200, correlation, silent)
        own.write_cohort(tmp_path / "target", 800, rng)
        theirs.write_gwas(tmp_path / "gwas.tsv", 200_000, rng)
        result = af.genetics.associate(load(tmp_path / "target"), gwas=tmp_path / "gwas.tsv", relatedness="none")
        frames.append(result.to_pandas().assign(truth=own.joint_effects(result.variants.name)))
        assert result.fit.verdicts[0].reversed == (correlation < 0)
    found = pd.concat(frames)
    assert_rate((found.conf_low <= found.truth) & (found.truth <= found.conf_high), 0.95)
    assert 0.7 < ((found.conf_high - found.conf_low) / (3.92 * found.std_error_alone)).mean() < 0.88
    errors = [((found[name] - found.truth) ** 2).sum() for name in ("estimate_pooled", "estimate_alone")]
    assert errors[0] < (0.6 if correlation == 0.7 else 0.3) * errors[1]
    assert ("look reversed" in words(result)) == (correlation < 0)


def test_formats_units_seeds_and_panels_give_one_answer(world, gwas, associate):
    expected = associate(gwas).to_pandas()
    g = gwas.sample(frac=1, random_state=0)
    # These count the other allele, in other units.
    a1, a2, frequency = g.other_allele, g.effect_allele, 1 - g.effect_allele_frequency
    effects = {"BETA": -16 * g.beta, "SE": 16 * g.standard_error}
    tables = [
        {"SNP": g.rsid, "A1": a1, "A2": a2, "freq": frequency, **effects, "N": g.n},
        {"CHROM": g.chromosome, "GENPOS": g.base_pair_location, "ID": g.rsid, "ALLELE0": a2, "ALLELE1": a1}
        | {"A1FREQ": frequency, "N": g.n, "TEST": "ADD", **effects},
    ]
    panel = af.genetics.open_genotypes(bfile=world.folder / "panel").select(
        np.arange(1000)[::-1], np.arange(2000)[::-1]
    )
    for seed, table in enumerate(tables):
        found = associate(pd.DataFrame(table), rng=seed, ld_panel=panel).to_pandas()
        pd.testing.assert_frame_equal(found.assign(beta_gwas=found.beta_gwas / 16), expected, rtol=1e-6)
    ldsc = associate(pd.DataFrame({"SNP": g.rsid, "A1": a1, "A2": a2, "Z": -g.beta / g.standard_error, "N": g.n}))
    assert np.all(np.abs(ldsc.variant_effects().estimate - expected.estimate) < 0.3 * expected.std_error)


def test_the_rows_owe_nothing_to_the_trait_and_follow_the_thresholds(world, gwas, associate):
    result = associate(gwas)
    shuffled = associate(gwas, cohort=replace(world.cohort, y=world.cohort.y[::-1]))
    assert list(shuffled.variants.name) == list(result.variants.name)
    z = (gwas.beta / gwas.standard_error).abs()
    for p in (5e-8, 1e-30):
        significant = {(int(name[3:]) - 1) // 20 for name in gwas.rsid[z > stats.norm.isf(p / 2)]}
        blocks = [(int(name[3:]) - 1) // 20 for name in associate(gwas, study={"p_threshold": p}).variants.name]
        assert set(blocks) == significant
        assert len(blocks) < 1.2 * len(significant)
    assert len(associate(gwas, study={"r2": 1e-4, "kb": 50_000}).variants) < len(result.variants)
    with pytest.raises(af.InputError, match="Raise --clump-p"):
        associate(gwas.assign(beta=gwas.beta / 100))


def test_the_gwas_columns_are_its_own_effects(world, gwas, associate):
    result = associate(gwas)
    found = result.to_pandas().drop_duplicates("locus", keep=False).merge(gwas, left_on="term", right_on="rsid")
    trait_sd = sm.OLS(world.cohort.y, sm.add_constant(world.cohort.covariates)).fit().scale ** 0.5
    assert_allclose(found.estimate_gwas, found.beta * trait_sd, rtol=0.01)
    assert_allclose(found.frequency_gwas, found.effect_allele_frequency)
    assert_allclose(found.frequency, world.X.mean(axis=0)[[int(name[3:]) - 1 for name in found.term]] / 2)
    pair = listed(world.cohort, ["snp3", "snp9"])
    both = associate(gwas, cohort=pair).replications[0]
    assert np.all(np.abs(both.estimate - world.theirs.joint_effects(["snp3", "snp9"])) < 3.5 * both.std_error)


def test_the_test_of_difference_is_free_of_the_winners_curse(assert_rate):
    rng = np.random.default_rng(2)
    b, x = rng.normal(4, 1, (2, 60_000))
    x, b = x[b > 5.45], b[b > 5.45]
    assert_rate(np.exp(_difference(x, np.ones(len(b)), b, np.ones(len(b)), 5.45, np.inf)) < 0.05, 0.05)
    assert np.mean(np.abs(x - b) > 1.96 * np.sqrt(2)) > 0.15
    far = _difference(np.array([-50.0, 150.0]), np.ones(2), np.full(2, 50.0), np.ones(2), 0, np.inf)
    assert_allclose(far, np.log(2) + stats.norm.logsf(100 / np.sqrt(2)))


def test_the_weights_are_a_score_that_can_be_read_back(world, gwas, associate, tmp_path):
    result = associate(gwas)
    result.write_weights(tmp_path / "weights.txt")
    table = pd.read_csv(tmp_path / "weights.txt", sep="\t")
    assert list(table) == ["rsID", "chr_name", "chr_position", "effect_allele", "other_allele", "effect_weight"]
    score = world.X[:, [int(name[3:]) - 1 for name in table.rsID]] @ table.effect_weight
    bare, full = (
        sm.OLS(world.cohort.y, sm.add_constant(X)).fit()
        for X in (world.cohort.covariates, np.c_[world.cohort.covariates, score])
    )
    assert result.scores.r_squared == pytest.approx(1 - full.ssr / bare.ssr, rel=1e-5)
    again = associate(cohort=listed(world.cohort, result.variants.name), score=tmp_path / "weights.txt")
    assert_allclose(again.variant_effects().estimate, result.variant_effects().estimate, atol=1e-6)
    assert len(associate(score=tmp_path / "weights.txt").variants) > 100
    errors = result.cross_validate()
    assert errors.with_constraints < errors.without_constraints < errors.covariates_alone


def test_a_sample_size_is_implied_or_asked_for(gwas, associate):
    size = re.search(r"imply ([\d,]+) people", words(associate(gwas.drop(columns="n"))))[1]
    assert int(size.replace(",", "")) == pytest.approx(50_000, rel=0.2)
    with pytest.raises(af.InputError, match="--gwas-n"):
        associate(gwas.assign(z=gwas.beta / gwas.standard_error).drop(columns=["n", "standard_error", "beta"]))
    assert_allclose(associate(gwas.drop(columns="n"), study={"n": 50_000}).fit.coef, associate(gwas).fit.coef)


def test_odds_ratios_give_their_z_scores_with_a_note(gwas, associate):
    result = associate(gwas.assign(odds_ratio=np.exp(gwas.beta)).drop(columns="beta"))
    assert_allclose(result.fit.coef, associate(gwas).fit.coef, atol=1e-7)
    assert "odds ratios" in words(result)


def test_a_wrong_allele_is_named_and_no_weight_blows_up(world, gwas, associate):
    clean = associate(gwas)
    assert "contradicts" not in words(clean)
    R = np.corrcoef(
        af.genetics.open_genotypes(bfile=world.folder / "panel").filled([int(name[3:]) - 1 for name in gwas.rsid]).T
    )
    wrong = ((gwas.beta / gwas.standard_error).abs() * ((R**2 > 0.8).sum(axis=1) > 3)).idxmax()
    gwas.loc[wrong, "beta"] *= -1
    result = associate(gwas)
    assert f"sign): {gwas.rsid[wrong]}." in words(result)
    assert np.abs(result.scores.weights).max() < 1.5 * np.abs(clean.scores.weights).max()


@pytest.mark.parametrize("with_panel", [True, False])
def test_a_signal_that_does_not_vary_here_is_a_result(world, gwas, associate, tmp_path, with_panel):
    """PLINK 1 does not even name the missing allele."""
    top = int(gwas.rsid[(gwas.beta / gwas.standard_error).abs().idxmax()][3:]) - 1
    X, block = world.X.copy(), np.arange(2000) // 20 == top // 20
    X[:, block] = 0
    variants = world.cohort.genotypes.variants
    variants = variants.of(
        id=variants.id,
        chromosome=variants.chromosome,
        position=variants.position,
        effect_allele=np.where(block, "0", variants.effect_allele),
        other_allele=variants.other_allele,
    )
    write_bed(tmp_path / "flat", X, variants, world.cohort.genotypes.samples)
    cohort = replace(world.cohort, genotypes=af.genetics.open_genotypes(bfile=tmp_path / "flat"))
    result = associate(gwas, cohort=cohort, **{} if with_panel else {"ld_panel": None})
    found = result.to_pandas().set_index("term")
    row = found[found.frequency == 0]
    assert f"snp{top + 1}" in row.index
    assert row[["estimate", "p_value", "estimate_pooled"]].isna().all(axis=None)
    assert row.estimate_gwas.notna().all() and found.estimate.isna().sum() == len(row)
    assert "no variation in this cohort" in words(result)


def test_listed_variants_may_outnumber_the_people(world, gwas, associate, assert_rate):
    names = [f"snp{j + 1}" for j in range(2000) if j % 20 in (2, 17)]
    found = associate(gwas, cohort=listed(world.cohort.take(np.arange(150)), names)).variant_effects()
    truth = world.own.joint_effects(found.terms)
    assert_rate((found.conf_low < truth) & (truth < found.conf_high), 0.95)


def test_several_studies_scores_and_constraints_work_together(world, gwas, associate, tmp_path):
    world.own.write_gwas(tmp_path / "alike.tsv", 20_000, np.random.default_rng(3))
    turned = pd.read_csv(tmp_path / "alike.tsv", sep="\t").assign(beta=lambda table: -table.beta)
    noise = gwas[["rsid", "effect_allele", "other_allele"]].assign(effect_weight=np.cos(np.arange(len(gwas))))
    noise.to_csv(tmp_path / "noise.txt", sep="\t", index=False)
    learned = af.genetics.constrain(
        load(world.folder / "panel"), PROTEINS, relatedness="none", pruning=af.genetics.Pruning(1e-4)
    )
    panels = [world.folder / "panel", world.folder / "target", world.folder / "panel"]
    result = associate(gwas, turned, gwas, ld_panel=panels, score=tmp_path / "noise.txt", constraints=learned)
    assert [verdict.reversed for verdict in result.fit.verdicts] == [False, True, False]
    assert "2.tsv repeats 0.tsv" in words(result)
    first, second, useless, proteins = (score.r_squared for score in result.scores.each)
    assert useless < 0.01 < proteins < first < second < result.scores.r_squared + 0.005
    found = result.to_pandas()
    assert np.corrcoef(found.estimate, found.estimate_gwas_2)[0, 1] < -0.8
    alone = associate(gwas, cohort=listed(world.cohort, found.term)).variant_effects()
    assert np.mean(found.std_error / alone.std_error) < 0.98


def test_two_files_of_constraints_are_fitted_jointly(world):
    reference = load(world.folder / "panel")
    halves = zip((np.arange(500), np.arange(500, 1000)), (PROTEINS[:5], PROTEINS[3:]), strict=True)
    options = {"relatedness": "none", "pruning": af.genetics.Pruning(1e-4)}
    files = [af.genetics.constrain(reference.take(people), traits, **options) for people, traits in halves]
    result = af.genetics.associate(world.cohort, files, relatedness="none")
    assert set(result.variants.name) == {*files[0].terms, *files[1].terms}
    assert [verdict.name for verdict in result.fit.verdicts] == ["constraints 1", "constraints 2"]


def test_rows_with_fewer_people_are_known_by_their_errors(world, gwas, associate, tmp_path):
    """A meta-analysis states one total size, although a fifth of its rows had a quarter of the people."""
    rng = np.random.default_rng(5)
    world.theirs.write_gwas(tmp_path / "part.tsv", 12_500, rng)
    fewer = rng.random(len(gwas)) < 0.2
    gwas[fewer] = pd.read_csv(tmp_path / "part.tsv", sep="\t")[fewer]
    stated, unstated = associate(gwas), associate(gwas.assign(n=50_000))
    assert list(unstated.variants.name) == list(stated.variants.name)
    assert unstated.scores.r_squared == pytest.approx(stated.scores.r_squared, abs=0.005)


def test_a_covariate_that_is_a_variant_does_not_disturb_the_gwas(world, gwas, associate):
    top = int(gwas.rsid[(gwas.beta / gwas.standard_error).abs().idxmax()][3:]) - 1
    covariates, names = np.c_[world.cohort.covariates, world.X[:, top]], (*world.cohort.covariate_names, "top")
    given = associate(gwas, cohort=replace(world.cohort, covariates=covariates, covariate_names=names), ld_panel=None)
    plain = associate(gwas, ld_panel=None)
    assert list(given.variants.name) == list(plain.variants.name)
    assert np.corrcoef(given.scores.weights, plain.scores.weights)[0, 1] > 0.9999


def test_few_clusters_make_no_false_differences(assert_rate):
    rng = np.random.default_rng(6)
    error = np.sqrt(rng.chisquare(4, 20_000) / 4)
    log_p = _difference(1 + rng.normal(size=20_000), error, np.ones(20_000), np.full(20_000, 1e-3), 0, 4)
    assert_rate(np.exp(log_p) < 0.01, 0.01)


def test_explicit_policies_put_the_pooled_result_first(gwas, associate):
    default = associate(gwas).to_pandas()
    assert_allclose(associate(gwas, on_conflict="drop").to_pandas().estimate, default.estimate_pooled)
    weights = 1 / default[["std_error", "std_error_gwas"]].to_numpy() ** 2
    expected = np.average(default[["estimate", "estimate_gwas"]], axis=1, weights=weights)
    assert_allclose(associate(gwas, on_conflict="ignore").to_pandas().estimate, expected)


def test_an_overlap_is_found_and_taken_out(world, associate, tmp_path):
    rng = np.random.default_rng(4)
    world.own.write_gwas(tmp_path / "others.tsv", 2000, rng)
    others = pd.read_csv(tmp_path / "others.tsv", sep="\t")
    residual = sm.OLS(world.cohort.y, sm.add_constant(world.cohort.covariates)).fit().resid
    own = np.corrcoef(world.X.T, residual)[-1, :-1]
    r = (lambda z: z / np.sqrt(2000 + z**2))(others.beta / others.standard_error)

    def table(r, n):
        return others[["rsid", "effect_allele", "other_allele", "effect_allele_frequency"]].assign(
            z=r * np.sqrt(n / (1 - r**2)), n=n
        )

    options = {"ld_panel": None, "cohort": listed(world.cohort, others.rsid[::40])}
    apart, together = table(r, 2000), table((2 * r + own) / 3, 3000)
    clean, found = associate(apart, **options), associate(together, **options)
    assert clean.replications[0].study.overlap.people == 0
    assert found.replications[0].study.overlap.people == pytest.approx(1000, abs=150)
    declared = associate(together, study={"overlap": 1000}, **options)
    assert_allclose(declared.replications[0].estimate, clean.replications[0].estimate, atol=0.002)
    assert found.scores.r_squared == pytest.approx(clean.scores.r_squared, abs=0.015)
    assert associate(together, study={"overlap": 0}, **options).scores.r_squared > clean.scores.r_squared + 0.03
    with pytest.raises(af.InputError, match="these very people"):
        associate(table(own, 1000), **options)


def test_the_fit_is_the_same_when_a_worker_dies_in_it(world, gwas, associate, scheduler, tmp_path, monkeypatch):
    here, mark, fit_piece = associate(gwas), tmp_path / "died", posterior._fit_piece

    def dying(*arguments):
        try:
            mark.touch(exist_ok=False)
        except FileExistsError:
            return pickle.loads(healthy)(*arguments)
        os._exit(1)

    healthy = pickle.dumps(fit_piece)
    monkeypatch.setattr(posterior, "_fit_piece", dying)
    with cluster(scheduler):
        there = associate(gwas)
    assert mark.exists()
    pd.testing.assert_frame_equal(here.to_pandas(), there.to_pandas(), rtol=1e-6)


def test_an_error_names_the_keyword_for_its_flag(gwas, associate):
    with pytest.raises(af.InputError, match=r"In Python, --clump-p is OutsideStudy\(p_threshold=\), --extract is"):
        associate(gwas.assign(beta=gwas.beta / 100, p_value=np.nan))
