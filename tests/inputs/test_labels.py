"""Labels stay what they were, from a file or a frame to the result."""

import io

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose

import affinfer as af
from affinfer.cli import main
from affinfer.inputs.tables import read_table

LONG = [10**17 + k for k in range(6)]
LABELS = {
    "decimals": ["9.5", "250.1", "250.10", "250.2", "250.20", "401"],
    "leading zeros": ["0001", "001", "01", "1", "02", "10"],
    "18 digits": list(map(str, LONG)),
    "exponents": ["10e1", "1e2", "2e2", "1E3", "1e3", "1e4"],
}


@pytest.fixture
def data():
    rng, k = np.random.default_rng(0), np.arange(120) % 6
    return pd.DataFrame({"y": k + rng.normal(size=120), "x": rng.normal(size=120), "k": k})


@pytest.fixture
def run(capsys):
    def table(*words):
        with pytest.raises(SystemExit, match="0"):
            main([*map(str, words), "--format", "csv"])
        return pd.read_csv(io.StringIO(capsys.readouterr().out), dtype={"term": str})

    return table


@pytest.mark.parametrize("kind", LABELS)
@pytest.mark.parametrize("separator", ",;")
def test_categories_clusters_and_new_rows_in_a_file(run, data, tmp_path, kind, separator):
    labels, path = LABELS[kind], tmp_path / "t.csv"
    data.assign(k=np.array(labels)[data.k]).to_csv(path, index=False, sep=separator)
    means = run("fit", path, "--formula", "y ~ C(k) - 1")
    assert means.term.tolist() == [f"C(k)[{label}]" for label in labels]
    assert_allclose(means.estimate, data.groupby("k").y.mean())
    clustered = run("fit", path, "--formula", "y ~ x", "--clusters", "k")
    assert_allclose(clustered.std_error, af.fit("y ~ x", data, clusters="k").coefficients().std_error)
    (tmp_path / "new.csv").write_text(f"k\n{labels[2]}\n")
    predicted = run("fit", path, "--formula", "y ~ C(k)", "--predict", tmp_path / "new.csv")
    assert predicted.estimate.iloc[-1] == pytest.approx(data.y[data.k == 2].mean())


def test_plain_numbers_still_serve_as_numbers(run, data, tmp_path):
    data.assign(k=5 * data.k, dose=(data.k / 2).map("{:.2f}".format)).to_csv(tmp_path / "t.csv", index=False)
    assert run("fit", tmp_path / "t.csv", "--formula", "y ~ C(k, Treatment(10))").term[1].endswith("[T.0]")
    slope = run("fit", tmp_path / "t.csv", "--formula", "y ~ dose", "--clusters", "dose").estimate[1]
    assert slope == pytest.approx(np.polyfit(data.k / 2, data.y, 1)[0])


def test_ids_and_arms_of_a_trial(run, data, tmp_path):
    ids = [f"{1 + i // 60}.{1 + i % 60}" for i in range(120)]
    data.assign(id=ids, arm=np.where(data.k > 2, "1.10", "1.1")).to_csv(tmp_path / "t.csv", index=False)
    flags = ["--formula", "y~1", "--treatment", "arm", "--arms", "1.10", "1.1", "--id", "id"]
    effects = run("effect", tmp_path / "t.csv", *flags)
    assert [term for term in effects.term if term in ids] == ids
    assert_allclose(effects.estimate, data.y[data.k > 2].mean() - data.y[data.k <= 2].mean())


@pytest.mark.parametrize("source", ["Int64", "object", "polars", "parquet"])
def test_long_whole_numbers_with_a_gap(data, tmp_path, source):
    ids = [None, *(LONG[k] for k in data.k[1:])]
    frame = pl.DataFrame({"y": data.y, "x": data.x, "k": ids})
    if source == "parquet":
        frame.write_parquet(tmp_path / "t")
        frame = read_table(tmp_path / "t")
    elif source != "polars":
        frame = data.assign(k=pd.Series(ids, dtype=source))
    assert_allclose(af.fit("y ~ C(k)", frame).coef, af.fit("y ~ C(k)", data[1:]).coef)
    expected = af.fit("y ~ x", data[1:], clusters="k").coefficients().std_error
    for clusters in ("k", frame["k"]):
        assert_allclose(af.fit("y ~ x", frame, clusters=clusters).coefficients().std_error, expected)


def test_long_labels_that_are_already_floats_are_refused(data):
    with pytest.raises(af.InputError, match="15 digits"):
        af.fit("y ~ C(k)", data.assign(k=1e17 + 64 * data.k))
    with pytest.raises(af.InputError, match="15 digits"):
        af.fit(data.x.to_numpy(), data.y, clusters=1e17 + 64 * data.k)


@pytest.mark.parametrize(
    ("content", "kept"),
    [
        ("y,g\n1,EU\n2,NA\n3,APAC\n4,\n", ["EU", "NA", "APAC"]),
        ('"y","g"\n1,"EU"\n2,"NA"\nNA,"AS"\n', ["EU", "NA", "AS"]),
        ('"y","g"\n1,"EU"\n2,NA\n3,"AS"\n', ["EU", "AS"]),
        ("y,g\nNA,CA\n2,NA\n3,NY\n", ["CA", "NY"]),
        ("y,g\n1,AA\n2,NA\n3,AG\n", ["AA", "AG"]),
        ("y,g\n1,male\n2,NA\n3,NONE\n", ["male", "NONE"]),
    ],
)
def test_na_is_a_label_only_among_codes(tmp_path, content, kept):
    (tmp_path / "t").write_text(content)
    assert read_table(tmp_path / "t").g.dropna().tolist() == kept


def test_rows_lost_to_na_among_words_have_their_cause_named(data, tmp_path):
    data.assign(k=np.array(["Asia", "NA", "Europe"])[data.k % 3]).to_csv(tmp_path / "t", index=False)
    assert "(40 in k (written NA))" in str(af.fit("y ~ k", read_table(tmp_path / "t")))


@pytest.mark.parametrize("twin", ["male", "MALE", "Male "])
@pytest.mark.parametrize(("formula", "clusters"), [("y ~ k", None), ("y ~ C(k)", None), ("y ~ x", "k")])
def test_one_level_in_two_spellings_is_refused(data, twin, formula, clusters):
    with pytest.raises(af.InputError, match="holds both"):
        af.fit(formula, data.assign(k=np.array(["Male", "Female", twin])[data.k % 3]), clusters=clusters)


def test_codes_may_differ_only_in_capitals(data):
    fit = af.fit("y ~ C(k) - 1", data.assign(k=np.array(["AA", "Aa", "aa"])[data.k % 3]))
    assert_allclose(fit.coef, data.y.groupby(data.k % 3).mean())
