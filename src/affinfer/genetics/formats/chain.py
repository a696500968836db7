"""Lift a file's sites to another genome build, by a UCSC chain file."""

from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from affinfer.arrays import Vector
from affinfer.files import PathLike, refuse_pipe
from affinfer.genetics.formats.variants import chromosome_key
from affinfer.inputs.tables_bytes import explained
from affinfer.inputs.tables_values import Grid

_COMPLEMENT = dict(zip("ACGTacgt", "TGCATGCA", strict=True)) | {"": ""}


class Chain:
    def __init__(self, path: PathLike) -> None:
        from liftover import ChainFile

        refuse_pipe(path)
        with explained(path):
            open(path).close()  # noqa: PTH123  For the system's own words on a file that is not there.
            self._file = ChainFile(str(path), one_based=True)
            self._contigs = {chromosome_key(name): contig for name, contig in self._file.items()}
            if not self._contigs:
                raise ValueError("it holds no chain")

    def lifted(self, grid: Grid, position: Vector) -> Grid:
        """A site that maps to no place or to several loses its position, as does an indel that changes strand."""
        spelt = pc.dictionary_encode(grid["chromosome"].combine_chunks())
        contigs = [self._contigs.get(chromosome_key(name)) for name in spelt.dictionary.to_pylist()]
        sites = zip(
            spelt.indices.to_numpy().tolist(), np.where(position < 2**31, position, 0).astype(int).tolist(), strict=True
        )
        places: Any = (contigs[k][at] if contigs[k] is not None and at > 0 else [] for k, at in sites)
        unique = [own[0] if len(own) == 1 else ("", 0, "+") for own in places]
        chromosome, moved, strand = ([own[k] for own in unique] for k in range(3))
        alleles = {name: grid[name].to_numpy() for name in ("effect_allele", "other_allele")}
        for row in np.flatnonzero(np.array(strand) == "-"):
            if all(column[row] in _COMPLEMENT for column in alleles.values()):
                for column in alleles.values():
                    column[row] = _COMPLEMENT[column[row]]
            else:
                moved[row] = 0
        # An ID such as 1:1200:A:G is of the old build.
        ids = pc.if_else(pc.match_substring_regex(grid["id"], r"^\w{1,5}[:_]\d"), "", grid["id"])
        columns = {"chromosome": chromosome, "position": moved, **alleles}
        return grid.assign(id=ids, **{name: pa.array(own).cast(pa.string()) for name, own in columns.items()})
