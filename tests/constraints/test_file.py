import copy
import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import affinfer as af

STORED = Path(__file__).with_name("version_1.json")
DOCUMENT = json.loads(STORED.read_bytes())


def test_a_version_1_file_still_opens():
    read = af.Constraints.read(STORED)
    assert read.A.tolist() == [[1, -0.25], [0, 2]]
    assert read.c.tolist() == [0.5, -1e-5]
    assert read.covariance.tolist() == [[0.04, 0.01], [0.01, 0.09]]
    assert read.ld.tolist() == [[0.375, -0.1], [-0.1, 0.5]]
    assert (read.terms, read.labels) == (("rs1", "2:500:C:T"), ("größe", "weight"))
    assert (read.variants[0].effect_allele, read.variants[0].traits) == ("A", ("größe",))
    assert read.variants[1].frequency is None


def test_a_file_from_the_first_release_of_constrain_opens_and_is_protected():
    path = STORED.with_name("constrain_0_1_0.json")  # Written by 0.1.0, from its demo's simulated cohort.
    read, document = af.Constraints.read(path), json.loads(path.read_bytes())
    assert read.A.tolist() == [row["A"] for row in document["constraints"]]
    rng = np.random.default_rng(0)
    columns = {name: rng.binomial(2, 0.3, 200) for name in read.terms} | {"y": rng.normal(size=200)}
    table = af.fit("y ~ .", pd.DataFrame(columns), read).coefficients()
    assert table.estimate == pytest.approx(table.alone.estimate)
    assert np.all(table.pooled.std_error[1:] < table.std_error[1:])


def test_the_layout_is_the_stored_one(tmp_path):
    af.Constraints.read(STORED).write(tmp_path / "again.json")
    assert (tmp_path / "again.json").read_bytes() == STORED.read_bytes().replace(b"0.1.0", af.__version__.encode())


@pytest.mark.parametrize("terms", [None, ["__import__('os')", '"\n', "=1+1"]])
@pytest.mark.parametrize("covariance", [None, 0, "random"])
@pytest.mark.parametrize("q", [0, 2])
def test_every_bit_survives(tmp_path, terms, covariance, q):
    rng = np.random.default_rng(0)
    root = rng.normal(size=(q, q))
    covariance = root @ root.T if covariance == "random" else covariance
    written = af.Constraints(
        rng.normal(size=(q, 3)), rng.normal(size=q), terms, covariance=covariance, standardised=True
    )
    written.write(tmp_path / "c.json")
    np.testing.assert_equal(vars(af.Constraints.read(tmp_path / "c.json")), vars(written))


def test_a_byte_order_mark_and_crlf_change_nothing(tmp_path):
    (tmp_path / "c.json").write_bytes(b"\xef\xbb\xbf" + STORED.read_bytes().replace(b"\n", b"\r\n"))
    np.testing.assert_equal(vars(af.Constraints.read(tmp_path / "c.json")), vars(af.Constraints.read(STORED)))


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ('"version": 1', '"version": 2', "Upgrade"),
        ('"covariance"', '"covarience"', "Did you mean 'covariance'"),
        ('"notes": []', '"notes": [], "notes": []', "twice"),
        ("[0.01, 0.09]", "[0.1, 0.09]", "positive semi-definite"),
        ("[0.0, 2.0]", "[2.0]", "'A' of constraint 2"),
        ("[0.0, 2.0]", "[true, 2.0]", "'A' of constraint 2"),
        ('"c": 0.5', '"c": NaN', "not a finite number"),
        ('"c": 0.5', '"c": "0,5"', "'c' of constraint 1"),
        ('"frequency": 0.25', '"frequency": 25', "term 1"),
        ('"name": "2:500:C:T"', '"name": "rs1"', "repeat a name"),
        ("0.5]\n  ]\n}", "0.", "not whole JSON"),
    ],
)
def test_a_damaged_file_is_refused_with_the_place(tmp_path, old, new, message):
    (tmp_path / "c.json").write_text(STORED.read_text("utf-8").replace(old, new), "utf-8")
    with pytest.raises(af.InputError, match=rf"c\.json.*{message}"):
        af.Constraints.read(tmp_path / "c.json")


def test_losing_the_covariance_does_not_make_constraints_exact(tmp_path):
    (tmp_path / "c.json").write_text(json.dumps({key: v for key, v in DOCUMENT.items() if key != "covariance"}))
    with pytest.raises(af.InputError, match="no 'covariance'"):
        af.Constraints.read(tmp_path / "c.json")


VALUES = st.recursive(
    st.none() | st.booleans() | st.integers() | st.just(10**400) | st.floats() | st.text(max_size=3),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.sampled_from(["name", "A", "c"]), inner),
    max_leaves=4,
)


@settings(max_examples=400)
@given(st.lists(st.integers(0, 20), min_size=1, max_size=4), VALUES, st.booleans())
def test_only_input_errors_come_out(tmp_path_factory, steps, value, delete):
    document = node = copy.deepcopy(DOCUMENT)
    for step in steps:
        if isinstance(node, dict | list) and node:
            parent, key = node, list(node)[step % len(node)] if isinstance(node, dict) else step % len(node)
            node = parent[key]
    if delete:
        del parent[key]
    else:
        parent[key] = value
    path = tmp_path_factory.getbasetemp() / "fuzzed.json"
    path.write_text(json.dumps(document))
    try:
        read = af.Constraints.read(path)
    except af.InputError as error:
        assert "fuzzed.json" in str(error)
    else:
        assert np.isfinite(read.A).all()
