"""Try to work out one individual's values from the files that `constrain` writes."""

from dataclasses import replace

import numpy as np
import pytest

import affinfer as af
from affinfer.genetics.constraint_matching import match_constraints
from affinfer.genetics.privacy import without_private


@pytest.fixture
def from_scores(saved, tmp_path):
    """Return the file for scores with these weights (scores × variants), and which variants it kept."""

    def build(genotypes, weights, covariances=None):
        v, files = genotypes.variants, []
        for k, own in enumerate(weights):
            rows = (" ".join(map(str, row)) for row in zip(v.id, v.effect_allele, v.other_allele, own, strict=True))
            files.append(saved("\n".join(["rsID effect_allele other_allele effect_weight", *rows]), f"s{k}.txt"))
        c = [0.05] * len(weights) if covariances is None else covariances
        table = saved("score cov se\n" + "".join(f"s{k} {value} 0.01\n" for k, value in enumerate(c)))
        af.genetics.constrain_from_scores(genotypes, files, table).write(tmp_path / "c.json")
        read = af.Constraints.read(tmp_path / "c.json")
        return read, np.isin(v.name, read.terms)

    return build


def correlation(guesses, truths):
    return abs(np.corrcoef(np.ravel(guesses), np.ravel(truths))[0, 1])


def test_variants_that_differ_in_one_mouse_do_not_give_its_scores_or_genotypes(stock_mice, from_scores):
    mice = stock_mice.genotypes.select(variants=slice(900))
    weights = np.random.default_rng(0).normal(0, 0.03, (10, mice.m))
    file, kept = from_scores(mice, weights)
    X = mice.filled()[:, kept]
    centred, scores, genotypes = X - X.mean(axis=0), [], []
    for j in range(X.shape[1] - 1):
        for sign in (1, -1):
            gap = X[:, j] - sign * X[:, j + 1]
            gap -= np.median(gap)
            if len(odd := np.flatnonzero(np.abs(gap) > 1e-9)) == 1:
                A, ld = ((each[:, j] - sign * each[:, j + 1]) * mice.n / gap[odd] for each in (file.A, file.ld))
                scores.append((A, weights[:, kept] @ centred[odd[0]]))
                genotypes.append((ld, centred[odd[0]]))
    assert len(scores) > 15
    assert correlation(*zip(*scores, strict=True)) < 0.25
    assert correlation(*zip(*genotypes, strict=True)) < 0.1


def test_two_files_one_mouse_apart_do_not_give_its_genotypes(stock_mice, from_scores):
    mice = stock_mice.genotypes.select(variants=slice(0, 1800, 8))
    weights = np.random.default_rng(1).normal(0, 0.03, (5, mice.m))
    mice = mice.select(variants=np.abs(mice.filled().mean(axis=0) - 1) < 0.75)
    (whole, kept), found = from_scores(mice, weights[:, : mice.m]), []
    X = mice.filled()[:, kept]
    sd, first = X.std(axis=0), np.array([v.chromosome == "1" for v in whole.variants])
    for mouse in range(0, mice.n, 60):
        fewer, _ = from_scores(mice.select(people=np.arange(mice.n) != mouse), weights[:, : mice.m])
        if fewer.terms == whole.terms:
            truth = (X[mouse] - X.mean(axis=0)) / sd
            frequencies = [a.frequency - b.frequency for a, b in zip(whole.variants, fewer.variants, strict=True)]
            A, ld = (whole.A - fewer.A) / sd, ((whole.ld - fewer.ld) / sd / sd[:, None])[np.ix_(first, first)]
            found.append(
                [
                    correlation(frequencies / sd, truth),
                    correlation(np.linalg.svd(A)[2][0], truth),
                    correlation(np.linalg.eigh(ld)[1][:, -1], truth[first]),
                ]
            )
    assert len(found) >= 5
    assert np.mean(found, axis=0).max() < 0.2


def test_a_rare_variant_that_is_in_one_file_only_is_seldom_the_newcomers(as_genotypes):
    rng = np.random.default_rng(2)
    counts = rng.binomial(1, rng.uniform(0, 0.04, 3000), (300, 3000)).astype(float)
    genotypes = as_genotypes(counts)
    whole, fewer = (without_private(genotypes.select(people))[0].variant_rows for people in (slice(300), slice(299)))
    assert counts[:, whole].sum(axis=0).min() == 5
    assert np.isin(np.flatnonzero(counts.sum(axis=0) >= 10), whole).all()
    assert counts[-1, np.setdiff1d(whole, fewer)].mean() < 0.15


def test_masked_ld_keeps_constraints_true_without_lost_variants(stock_mice, from_scores, shared):
    mice = stock_mice.genotypes.select(variants=slice(0, 1500, 25))
    cohort = af.genetics.load_cohort(bfile=mice.path, pheno=shared / "mice/mice.pheno.tsv", trait="bmi")
    rng, X, squares = np.random.default_rng(3), mice.filled(), []
    X, ld = X - X.mean(axis=0), np.cov(X.T)
    listed = from_scores(mice, np.ones((1, mice.m)))[1]
    for _ in range(20):
        weights, beta = rng.normal(0, 0.15, (5, mice.m)) * listed, rng.normal(0, 0.1, mice.m) * listed
        file, kept = from_scores(mice, weights, weights @ ld @ beta + rng.normal(0, 0.01, 5))
        kept &= rng.random(mice.m) > 0.05
        target = replace(cohort, genotypes=mice.select(variants=kept), y=X @ beta + rng.normal(size=mice.n))
        moved = match_constraints(file, target, None).constraints
        here = np.isin(mice.variants.name, moved.terms)
        gap = moved.c - moved.A @ np.linalg.lstsq(X[:, here], X @ beta)[0]
        squares.append(gap @ np.linalg.solve(moved.covariance, gap) / len(gap))
    assert 0.3 < np.mean(squares) < 1.1


def test_the_source_names_no_level_of_a_covariate(as_genotypes, draw_counts, saved, tmp_path):
    rng, counts = np.random.default_rng(4), draw_counts(300, 20)
    traits = "".join(f"f{i} p{i} {rng.normal()} {counts[i, 0] + rng.normal()}\n" for i in range(300))
    sites = "".join(f"f{i} p{i} {'zz[patient]17' if i == 17 else 'ab'[i % 2]}\n" for i in range(300))
    cohort = af.genetics.load_cohort(
        bfile=as_genotypes(counts).path,
        pheno=saved("FID IID y protein\n" + traits),
        covar=saved("FID IID site\n" + sites, "covar.txt"),
        trait="y",
    )
    learned = af.genetics.constrain(replace(cohort, notes=("The patient p17 is odd.",)), ["protein"])
    learned.write(tmp_path / "c.json")
    assert learned.source["covariates"] == ["site"]
    assert "patient" not in (tmp_path / "c.json").read_text("utf-8")
    np.testing.assert_array_equal(af.Constraints.read(tmp_path / "c.json").A, learned.A)
