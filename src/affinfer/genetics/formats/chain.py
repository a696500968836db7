"""Lift a file's sites to another genome build, by a UCSC chain file."""

from operator import getitem

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from affinfer.arrays import Mask
from affinfer.files import PathLike, refuse_pipe
from affinfer.genetics.formats.headings import numbers
from affinfer.genetics.formats.variants import Variants, chromosome_key
from affinfer.inputs.tables_bytes import explained
from affinfer.inputs.tables_values import Grid

_COMPLEMENT = dict(zip("ACGTacgt", "TGCATGCA", strict=True)) | {"": ""}


class Chain:
    def __init__(self, path: PathLike, target: Variants) -> None:
        from liftover import ChainFile, PyTarget

        refuse_pipe(path)
        self._wanted, self._ids = np.sort(target.position), target.columns["id"]
        with explained(path):
            open(path).close()  # noqa: PTH123  For the system's own words on a file that is not there.
            self._file = ChainFile(str(path), one_based=True)
            self._nowhere = PyTarget()
            self._contigs = {chromosome_key(name): contig for name, contig in self._file.items()}
            if not self._contigs:
                raise ValueError("it holds no chain")

    def onto_target(self, grid: Grid, kept: Mask) -> Grid:
        """Return the rows that land on one of the target's positions or have its ID, and those `kept` in any case.

        A site that maps to no place or to several loses its position, as does an indel that changes strand.
        """
        spelt = pc.dictionary_encode(grid["chromosome"].combine_chunks())
        contigs = [self._contigs.get(chromosome_key(name), self._nowhere) for name in spelt.dictionary.to_pylist()]
        position = numbers(grid, "position", "beta")[0]  # The effects show what a point or comma means.
        position = np.where((position > 0) & (position < 2**31), position, 2**31 - 1).astype(int)
        sites = spelt.indices.to_numpy().tolist(), position.tolist()
        places = map(getitem, map(contigs.__getitem__, sites[0]), sites[1])
        moved = np.array([own[0][1] if len(own) == 1 else 0 for own in places], dtype=int)
        kept = kept | (moved > 0) & (self._wanted.take(np.searchsorted(self._wanted, moved), mode="clip") == moved)
        kept[pc.index_in(self._ids, grid["id"].combine_chunks()).drop_null().to_numpy()] = True
        grid, moved = grid.take(kept), moved[kept]
        chromosome, alleles = [], {name: grid[name].to_pylist() for name in ("effect_allele", "other_allele")}
        for row, own in enumerate(contigs[sites[0][at]][sites[1][at]] for at in np.flatnonzero(kept)):
            chromosome.append(own[0][0] if moved[row] else "")
            if moved[row] and own[0][2] == "-":
                turned = [_COMPLEMENT.get(column[row]) for column in alleles.values()]
                if None in turned:
                    moved[row] = 0
                else:
                    alleles["effect_allele"][row], alleles["other_allele"][row] = turned
        # An ID such as 1:1200:A:G is of the old build.
        ids = pc.if_else(pc.match_substring_regex(grid["id"], r"^\w{1,5}[:_]\d"), "", grid["id"])
        columns = {"chromosome": chromosome, "position": moved, **alleles}
        return grid.assign(id=ids, **{name: pa.array(own).cast(pa.string()) for name, own in columns.items()})
