"""Write summary statistics as GWAS-SSF, the GWAS Catalog's format (Hayhurst and others, 2022)."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from affinfer.arrays import Vector, batches
from affinfer.genetics.formats.variants import Variants

START = "chromosome\tbase_pair_location\teffect_allele\tother_allele"

_ROWS_AT_ONCE = 2**18
_SMALLEST = -30
"""The log₁₀ of a p-value that is safely within a 32-bit float, whose seven digits are those that get written."""


def variant_columns(variants: Variants) -> dict[str, Any]:
    """Return the first four columns. The format numbers X, Y and the mitochondria 23, 24 and 25."""
    chromosome, autosomal = np.empty(len(variants), dtype=object), variants.autosomal()
    for key, own in variants.by_chromosome().items():
        chromosome[own] = key if autosomal[own[0]] else {"25": "23", "26": "25"}.get(key, key)
    columns = chromosome, variants.position, variants.effect_allele, variants.other_allele
    return dict(zip(START.split(), columns, strict=True))


def write_gwas_ssf(path: Path, columns: Mapping[str, Any], log10_p: Vector, *, compressed: bool) -> None:
    """The column `p_value` is written from `log10_p`, so that none is too small."""
    with pa.output_stream(path, compression="gzip" if compressed else None) as file:
        file.write(("\t".join(columns) + "\n").encode())
        for rows in batches(len(log10_p), _ROWS_AT_ONCE):
            cells = [_p_values(log10_p[rows]) if name == "p_value" else _text(columns[name][rows]) for name in columns]
            lines = pc.binary_join_element_wise(pc.binary_join_element_wise(*cells, "\t"), "", "\n")
            file.write(pc.binary_join(pa.ListArray.from_arrays([0, len(lines)], lines), "")[0].as_buffer())


def _text(values: Any) -> Any:
    values = values.astype(np.float32) if values.dtype == float else values
    text = pa.array(values, from_pandas=True).cast(pa.string())
    return pc.if_else(pc.equal(text, ""), "#NA", text).fill_null("#NA")


def _p_values(log10_p: Vector) -> Any:
    tiny = log10_p < _SMALLEST
    exponent = np.floor(log10_p[tiny])
    spelt = [f"{10**rest:.6f}e{power:.0f}" for rest, power in zip(log10_p[tiny] - exponent, exponent, strict=True)]
    return pc.replace_with_mask(
        _text(10 ** np.maximum(log10_p, _SMALLEST)), pa.array(tiny), pa.array(spelt, pa.string())
    )
