"""Each public layout of summary statistics, against its own columns as `layouts.json` names them."""

import io
import json
import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

from affinfer.errors import InputError
from affinfer.genetics.formats.alleles import match_variants
from affinfer.genetics.formats.gwas import read_gwas
from affinfer.genetics.formats.variants import Variants

INCONSISTENT = (
    "catalog_harmonised_z_score_v119", "catalog_harmonised_Z", "catalog_ebmd_2019", "gwaslab_harmonised", "twosamplemr",
)  # fmt: skip


def by_hand(path: Path, columns: dict[str, str]) -> pd.DataFrame:
    """Return the columns under the names of their roles."""
    text = "".join(line for line in path.read_text().splitlines(keepends=True) if not line.startswith("##"))
    separator = next((mark for mark in "\t," if mark in text.partition("\n")[0]), r"\s+")
    file = pd.read_csv(io.StringIO(text), sep=separator, dtype=str)
    if "FORMAT" in file:
        fields = [dict(zip(*(cell.split(":") for cell in row), strict=False)) for row in file.iloc[:, 8:].to_numpy()]
        file = file.join(pd.DataFrame(fields).add_prefix("FORMAT/"))
        columns = columns | {"freq": "FORMAT/AF"}
    own = pd.DataFrame({role: file[name] for role, name in columns.items() if name in file})
    if columns["effect_allele"].startswith("("):
        own[["other_allele", "effect_allele"]] = own.id.str.extract("([ACGT]+)[:/]([ACGT]+)")
    if columns.get("other_allele") == "REF/ALT":
        own["other_allele"] = file.ALT.where(own.effect_allele == file.REF, file.REF)
    if "+" in columns.get("n", ""):
        own["n"] = file[columns["n"].split("+")].astype(float).sum(axis=1)
    if columns.get("n") == "headings":
        own["n"] = sum(map(int, re.findall(r"FRQ_._(\d+)", text)))
    if path.stem == "magic_dgi":
        own = own.replace({name: dict(zip("1234", "ACGT", strict=True)) for name in ("effect_allele", "other_allele")})
    own = own[file.TEST == "ADD"] if "TEST" in file else own
    return own.dropna(subset=["signed", "effect_allele"]).drop_duplicates()


def check(folder: Path, layout: dict) -> None:
    columns, path = layout["columns"], folder / layout["file"]
    own = by_hand(path, columns)
    target = Variants.of(
        id=own.get("id", own.signed).fillna("") if "pos" not in own else None,
        chromosome=own.get("chr"),
        position=own.get("pos"),
        effect_allele=own.effect_allele,
        other_allele=own.get("other_allele"),
    )
    gwas = read_gwas(path, target)
    own = own[~(own.get("info", own.signed.map(lambda _: 1)).astype(float) < 0.3)]
    assert len(gwas.z) == len(own)
    assert list(gwas.variants.effect_allele) == list(own.effect_allele.str.upper())
    if "other_allele" in own:
        assert list(gwas.variants.other_allele) == list(own.other_allele.str.upper())
    signed, kind = own.signed.astype(float), columns["signed"].lower()
    effect = np.log(signed) if kind == "or" else signed
    assert_allclose(gwas.z if kind in ("z", "zscore", "mtag_z") else gwas.effect, effect)
    assert_allclose(np.sign(gwas.z), np.sign(effect))
    doubts = [note for note in gwas.notes if not note.startswith("Left out")]
    assert len(doubts) == (path.stem in INCONSISTENT)
    if "freq" in own:
        assert_allclose(gwas.variants.frequency, own.freq.astype(float))
    if "n" in own:
        assert_allclose(gwas.n, own.n.astype(float))
    if "wrong_n" in own:
        assert np.isnan(gwas.n).all()
    assert (match_variants(gwas.variants, target).sign == 1).all()


def test_every_public_layout(shared, subtests, tmp_path):
    folder = shared / "formats/layouts"
    layouts = json.loads((folder / "layouts.json").read_text())
    assert len(layouts) == 73
    for layout in layouts:
        with subtests.test(layout["file"]):
            if layout["effect_allele"] is None:
                with pytest.raises(InputError, match=r"effect allele.*--gwas-columns"):
                    read_gwas(folder / layout["file"], Variants.of(id=["rs1"]))
            elif layout["file"] == "eqtl_catalogue.txt":
                with pytest.raises(InputError, match="several traits"):
                    check(folder, layout)
                lines = (folder / layout["file"]).read_text().splitlines(keepends=True)
                (tmp_path / layout["file"]).write_text("".join([lines[0], *lines[1::10]]))
                check(tmp_path, layout)
            else:
                check(folder, layout)
