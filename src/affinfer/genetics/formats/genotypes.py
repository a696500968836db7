"""A cohort's genotypes behind one interface, whatever their format, read in blocks and never whole."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import cycle
from pathlib import Path

import numpy as np

from affinfer.arrays import Indices, Mask, Matrix, Singles, batches
from affinfer.errors import InputError, counted, listing
from affinfer.files import PathLike
from affinfer.genetics.formats.bed import open_bed
from affinfer.genetics.formats.bgen import open_bgen
from affinfer.genetics.formats.calls import Calls, Tally
from affinfer.genetics.formats.joined import Fileset, join
from affinfer.genetics.formats.patterns import Names, named
from affinfer.genetics.formats.pgen import open_pgen
from affinfer.genetics.formats.samples import MALE, Samples, read_samples
from affinfer.genetics.formats.variants import Variants, release_text
from affinfer.genetics.formats.vcf import open_vcf
from affinfer.inputs.tables_bytes import lines
from affinfer.limits import require_memory
from affinfer.parallel import distribute, local_map
from affinfer.progress import track

Selection = Indices | Mask | slice

_BLOCK_CALLS = 2**22  # The calls in a block: 32 MiB as floats.
_EVERY = slice(None)
_OPENERS = {"bfile": open_bed, "pfile": open_pgen, "vcf": open_vcf}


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
    """Sentences on the people who were asked for and are not in the file."""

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
        for _, line in lines(path):
            # An ID may itself hold a comma or a semicolon.
            wanted += [word.strip("\"',;") for word in {*line.split(), *re.split(r"[\s,;]+", line)}]
            firsts += [line.strip().strip("\"',;")] if len(line.split()) == 1 else []
        listed = list(filter(None, wanted))
        kept = self.variants.among(listed, "id") | self.variants.among(listed)
        if not kept.any():
            raise InputError(
                f"{path} lists none of the variants in {self.path}, whose IDs look like "
                f"{listing(self.variants.take(slice(3)).name)}. List such IDs, one on each line."
            )
        view = self.select(variants=kept)
        found = {*view.variants.id, *view.variants.name}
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

    def centred(self, variants: Selection = _EVERY) -> tuple[Singles, Tally]:
        """Return variants × people, centred, with 0 for a missing call; and a tally that takes everyone as diploid."""
        return self.calls.centred(self._rows(variants), self.sample_rows)

    def blocks(self) -> list[slice]:
        """Cut the variants into blocks of a size that suits `read`."""
        width = min(max(_BLOCK_CALLS // max(self.n, 1), 32), 4096)
        return batches(self.m, width)

    def tally(self) -> Tally:
        """Summarise every variant, in one pass, and the males' calls on X in another."""
        whole = self._diploid_tally()
        if (on_x := self.variants.on_x()).any() and (male := self.samples.sex == MALE).any():
            males = self.select(male, on_x)._diploid_tally()
            whole.haploid[on_x], whole.haploid_mean[on_x] = males.called, males.mean
        return whole

    def _diploid_tally(self) -> Tally:
        return Tally.joined(distribute(self._tally, self.blocks() or [slice(0)], "Counting alleles"))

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
    bfile: Names = None,
    pfile: Names = None,
    vcf: Names = None,
    bgen: Names = None,
    sample: Names = None,
    keep: PathLike | None = None,
) -> Genotypes:
    """Open a cohort's genotypes, and check that the files are whole.

    Parameters
    ----------
    bfile, pfile, vcf, bgen
        The prefix of a PLINK 1 or PLINK 2 fileset; a VCF or BCF file; a BGEN file. Each may be a list, or a pattern
        such as `"chr{1..22}"` or `"chr*"`. Several filesets, in any formats, are other variants of the same people.
    sample
        The `.sample` file of all the BGEN files, or of each. By default it is the one beside each, if there is one.
    keep
        A file that lists the people to use.
    """
    given = {"bfile": bfile, "pfile": pfile, "vcf": vcf, "bgen": bgen}
    files = [each for kind, names in given.items() for each in named(names, kind)]
    if not files:
        raise InputError("Give the genotypes with --bfile, --pfile, --vcf or --bgen.")
    return _opened(files, [name for _, name in named(sample, "sample")], keep)


def open_any(name: PathLike) -> Genotypes:
    """Open a fileset, or a pattern of them, in whichever format it is."""
    files = named(name, "bfile", "pfile", "bgen", "vcf")
    for kind, path in files:
        if kind == "vcf" and not Path(path).exists():
            raise InputError(
                f"There is no {path}.bed, {path}.pgen or file {path}. Give the prefix of a PLINK fileset, or a VCF, "
                "BCF or BGEN file."
            )
    return _opened(files, [], None)


def _opened(files: Sequence[tuple[str, PathLike]], sample: Sequence[PathLike], keep: PathLike | None) -> Genotypes:
    bgens = [path for kind, path in files if kind == "bgen"]
    if len(sample) > len(bgens) or 1 < len(sample) < len(bgens):
        raise InputError("--sample names the people of a --bgen. Give one for all the BGEN files, or one for each.")
    sample_of = dict(zip(bgens, cycle(sample)))
    listed = None if keep is None else read_samples(keep).distinct()

    def fileset(file: tuple[str, PathLike]) -> Fileset:
        kind, path = file
        calls, variants, samples = open_bgen(path, sample_of.get(path)) if kind == "bgen" else _OPENERS[kind](path)
        rows = np.arange(len(samples)) if listed is None else np.flatnonzero(samples.rows_in(listed, str(keep)) >= 0)
        return Fileset(str(path), calls, variants, samples.take(rows), rows)

    if len(files) == 1:
        whole = fileset(files[0])
    else:
        whole = join(list(track(local_map(fileset, files), "Opening genotypes", len(files))))
    notes: tuple[str, ...] = ()
    if listed is not None:
        rows = whole.samples.rows_in(listed, str(keep))
        if len(absent := np.delete(np.where(listed.individual == "", listed.family, listed.individual), rows)):
            notes = (f"The genotypes lack {counted(len(absent), 'sample')} that --keep lists: {listing(absent)}.",)
    variants = whole.variants.with_x_marked()
    release_text()
    return Genotypes(
        whole.path, variants, whole.samples, whole.calls, np.arange(len(variants)), whole.sample_rows, notes
    )
