"""A cohort's genotypes behind one interface, whatever their format, read in blocks and never whole."""

import re
from dataclasses import dataclass, fields, replace

import numpy as np
import polars as pl

from affinfer.arrays import Indices, Mask, Matrix
from affinfer.errors import InputError, counted, listing
from affinfer.files import PathLike
from affinfer.genetics.formats import text
from affinfer.genetics.formats.bed import open_bed
from affinfer.genetics.formats.calls import Calls, Tally
from affinfer.genetics.formats.pgen import open_pgen
from affinfer.genetics.formats.samples import Samples, read_samples
from affinfer.genetics.formats.variants import Variants
from affinfer.genetics.formats.vcf import open_vcf
from affinfer.genetics.polars_threads import refuse_after_fork
from affinfer.limits import require_memory
from affinfer.parallel import spread

Selection = Indices | Mask | slice

_BLOCK_CALLS = 2**22
_EVERY = slice(None)


@dataclass(frozen=True, eq=False)
class Genotypes:
    """A view of some of a file's people and variants, which counts each variant's effect allele.

    Nothing is read until it is asked for, and the view pickles. `open_genotypes` makes one.
    """

    path: str
    variants: Variants
    samples: Samples
    calls: Calls
    variant_rows: Indices
    """Where the variants are in the file."""
    sample_rows: Indices
    notes: tuple[str, ...] = ()
    """On the people who were asked for and are not in the file."""

    @property
    def n(self) -> int:
        return len(self.sample_rows)

    @property
    def m(self) -> int:
        return len(self.variant_rows)

    def select(self, people: Selection | None = None, variants: Selection | None = None) -> "Genotypes":
        """Return a view of these positions, in this order. Frequencies stay as they were."""
        view = self
        if people is not None:
            kept = _positions(people, self.n)
            view = replace(view, samples=self.samples.take(kept), sample_rows=self.sample_rows[kept])
        if variants is not None:
            kept = _positions(variants, self.m)
            view = replace(view, variants=self.variants.take(kept), variant_rows=self.variant_rows[kept])
        return view

    def extract(self, path: PathLike) -> tuple["Genotypes", tuple[str, ...]]:
        """Return a view of the variants whose IDs a file lists, and a note of those that are not here."""
        wanted: list[str] = []
        firsts: list[str] = []
        for _, line in text.lines(path):
            # An ID may itself hold a comma or a semicolon.
            wanted += [word.strip("\"',;") for word in {*line.split(), *re.split(r"[\s,;]+", line)}]
            firsts += [line.strip().strip("\"',;")] if len(line.split()) == 1 else []
        listed = pl.Series(wanted, dtype=pl.String).replace("", None).drop_nulls().implode()
        kept = self.variants.table["id"].is_in(listed) | self.variants.table["name"].is_in(listed)
        if not kept.any():
            raise InputError(
                f"{path} lists none of the variants in {self.path}, whose IDs look like "
                f"{listing(self.variants.take(slice(3)).name)}. List such IDs, one on each line."
            )
        view = self.select(variants=kept.to_numpy())
        found = {*view.variants.table["id"], *view.variants.name}
        absent = [
            word for word in dict.fromkeys(firsts) if word not in found and found.isdisjoint(re.split("[,;]", word))
        ]
        note = f"The genotypes lack {counted(len(absent), 'variant')} that --extract lists: {listing(absent)}."
        return view, (note,) if absent else ()

    def read(self, variants: Selection = _EVERY) -> Matrix:
        """Return people × variants, with NaN for a missing call."""
        return self.calls.read(self._rows(variants), self.sample_rows).T

    def filled(self, variants: Selection = _EVERY) -> Matrix:
        """Return people × variants, with the variant's mean among these people for a missing call."""
        return self.calls.filled(self._rows(variants), self.sample_rows).T

    def blocks(self) -> list[slice]:
        """Cut the variants into blocks of a size that suits `read`."""
        width = min(max(_BLOCK_CALLS // max(self.n, 1), 32), 4096)
        return [slice(start, min(start + width, self.m)) for start in range(0, self.m, width)]

    def tally(self) -> Tally:
        """Summarise every variant, in one pass."""
        parts = spread(self._tally, self.blocks() or [slice(0)], "Counting alleles")
        return Tally(*(np.concatenate([getattr(p, field.name) for p in parts]) for field in fields(Tally)))

    def _tally(self, block: slice) -> Tally:
        return self.calls.tally(self.variant_rows[block], self.sample_rows)

    def _rows(self, variants: Selection) -> Indices:
        rows = np.ascontiguousarray(self.variant_rows[variants])
        job = f"Holding {len(rows):,} variants of {self.n:,} people"
        require_memory(10 * self.n * len(rows), job, "Choose fewer variants with --extract.")
        return rows


def _positions(selection: Selection, size: int) -> Indices:
    return np.arange(size)[selection]


def open_genotypes(
    *,
    bfile: PathLike | None = None,
    pfile: PathLike | None = None,
    vcf: PathLike | None = None,
    keep: PathLike | None = None,
) -> Genotypes:
    """Open a cohort's genotypes, and check that the files are whole.

    Parameters
    ----------
    bfile, pfile, vcf
        Exactly one: the prefix of a PLINK 1 or PLINK 2 fileset, or a VCF or BCF file.
    keep
        A file that lists the people to use.
    """
    refuse_after_fork()
    formats = (bfile, open_bed), (pfile, open_pgen), (vcf, open_vcf)
    given = [(path, opener) for path, opener in formats if path is not None]
    if len(given) != 1:
        raise InputError("Give the genotypes as exactly one of --bfile, --pfile and --vcf.")
    path, opener = given[0]
    calls, variants, samples = opener(path)
    whole = Genotypes(str(path), variants, samples, calls, np.arange(len(variants)), np.arange(len(samples)))
    if keep is None:
        return whole
    listed = read_samples(keep).distinct()
    rows = samples.rows_in(listed, keep)
    absent = np.delete(listed.individual, rows[rows >= 0])
    note = f"The genotypes lack {counted(len(absent), 'sample')} that --keep lists: {listing(absent)}."
    return replace(whole.select(people=rows >= 0), notes=(note,) if len(absent) else ())
