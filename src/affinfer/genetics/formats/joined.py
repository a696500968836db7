"""Several files' variants of the same people, such as one file for each chromosome, read as if they were merged."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from affinfer.arrays import Indices, Matrix, Singles, Vector
from affinfer.errors import InputError, counted, listing
from affinfer.genetics.formats.calls import Calls, Tally
from affinfer.genetics.formats.patterns import natural
from affinfer.genetics.formats.samples import Samples
from affinfer.genetics.formats.variants import Variants
from affinfer.kernels.bit_calls import Bytes


@dataclass(frozen=True, eq=False)
class Fileset:
    path: str
    calls: Calls
    variants: Variants
    samples: Samples
    """Those who are to be used."""
    sample_rows: Indices
    """Where they are in the file."""


@dataclass(frozen=True, eq=False)
class JoinedCalls(Calls):
    """The calls of several files. People are numbered by their rows in one of them."""

    files: tuple[Calls, ...]
    sample_rows: tuple[Indices | None, ...]
    """For each file, each person's row in it; or None if those rows are the people's own numbers."""
    file: Indices
    """The file of each variant."""
    row: Indices
    """Its row there."""

    @property
    def packed_people(self) -> int:
        counts = {calls.packed_people for calls in self.files}
        return counts.pop() if len(counts) == 1 and all(rows is None for rows in self.sample_rows) else 0

    def read(self, variants: Indices, people: Indices) -> Matrix:
        return self._gathered(variants, lambda k, rows, _: self.files[k].read(rows, self._people(k, people)))

    def filled(self, variants: Indices, people: Indices, fill: Vector | None = None) -> Matrix:
        def of_file(k: int, rows: Indices, at: Indices) -> Matrix:
            return self.files[k].filled(rows, self._people(k, people), None if fill is None else fill[at])

        return self._gathered(variants, of_file)

    def centred(self, variants: Indices, people: Indices) -> tuple[Singles, Tally]:
        (k, rows, _), *others = self._shares(variants)
        return super().centred(variants, people) if others else self.files[k].centred(rows, self._people(k, people))

    def tally(self, variants: Indices, people: Indices) -> Tally:
        shares = self._shares(variants)
        parts = [self.files[k].tally(rows, self._people(k, people)) for k, rows, _ in shares]
        return Tally.joined(parts, np.argsort(np.concatenate([at for _, _, at in shares])))

    def codes(self, variants: Indices, columns: slice) -> Bytes:
        return self._gathered(variants, lambda k, rows, _: self.files[k].codes(rows, columns))

    def _people(self, k: int, people: Indices) -> Indices:
        return people if (rows := self.sample_rows[k]) is None else rows[people]

    def _shares(self, variants: Indices) -> list[tuple[int, Indices, Indices]]:
        """Return each file that has some of the variants, their rows in it, and their places among `variants`."""
        file = self.file[variants]
        places = ((k, np.flatnonzero(file == k)) for k in np.unique(file).tolist() or [0])
        return [(k, self.row[variants[at]], at) for k, at in places]

    def _gathered(self, variants: Indices, of_file: Callable[[int, Indices, Indices], np.ndarray]) -> np.ndarray:
        first, *others = self._shares(variants)
        part = of_file(*first)
        if not others:
            return part
        whole = np.empty((len(variants), part.shape[1]), part.dtype)
        whole[first[2]] = part
        for share in others:
            whole[share[2]] = of_file(*share)
        return whole


def join(filesets: Sequence[Fileset]) -> Fileset:
    """Put the chromosomes in their natural order, and match the people by ID. The files' order has no effect."""
    files = sorted(filesets, key=_start)
    sizes = [len(each.variants) for each in files]
    variants, file = Variants.joined([each.variants for each in files]), np.repeat(np.arange(len(files)), sizes)
    groups = variants.by_chromosome()
    order = np.concatenate([_merged(groups[key], variants, file, files) for key in sorted(groups, key=natural)])

    lead = next((each for each in files if each.samples.has_families()), files[0])
    places = [_same_people(lead, each) for each in files]
    sex = np.full(len(lead.samples), np.nan)
    # Where files disagree on sex, one with the X chromosome decides, since its males' calls were coded by it.
    for each, at in sorted(zip(files, places, strict=True), key=lambda pair: bool(pair[0].variants.on_x().any())):
        sex = np.where(np.isnan(each.samples.sex[at]), sex, each.samples.sex[at])
    rows = tuple(_renumbering(lead.sample_rows, each.sample_rows[at]) for each, at in zip(files, places, strict=True))
    row = np.concatenate([np.arange(size) for size in sizes])
    calls = JoinedCalls(tuple(each.calls for each in files), rows, file[order], row[order])
    name = f"{files[0].path} and {counted(len(files) - 1, 'more fileset')}"
    return Fileset(name, calls, variants.take(order), lead.samples.with_sex(sex), lead.sample_rows)


def _start(fileset: Fileset) -> tuple[object, ...]:
    first = fileset.variants.take(slice(1))
    return [natural(key) for key in first.by_chromosome()], first.position.tolist(), natural(fileset.path)


def _merged(own: Indices, variants: Variants, file: Indices, files: Sequence[Fileset]) -> Indices:
    """Order one chromosome's variants: as they are in one file, or by position if they are in several."""
    if file[own[0]] == file[own[-1]]:
        return own
    own = own[np.argsort(variants.position[own], kind="stable")]
    tied = np.diff(variants.position[own]) == 0
    rivals = own[np.append(tied, False) | np.append(False, tied)]
    sites, seen = variants.take(rivals), dict[tuple[object, ...], int]()
    for j, k in enumerate(file[rivals].tolist()):
        site = sites.position[j] or sites.id[j], *sorted([sites.effect_allele[j], sites.other_allele[j]])
        if site[0] and seen.setdefault(site, k) != k:
            raise InputError(
                f"{files[seen[site]].path} and {files[k].path} both have the variant {sites.id[j] or sites.name[j]}. "
                "Each variant must be in one fileset: leave out a copy, or merge files of different people first."
            )
    return own


def _same_people(lead: Fileset, other: Fileset) -> Indices:
    """Return the place of each of one fileset's people among another's."""
    ours, theirs = lead.samples, other.samples
    if np.array_equal(ours.individual, theirs.individual) and np.array_equal(ours.family, theirs.family):
        return np.arange(len(ours))
    at = ours.find_in(theirs, other.path)
    lacking = (other, lead, ours.individual[at < 0]), (lead, other, np.delete(theirs.individual, at[at >= 0]))
    for short, full, absent in lacking:
        if len(absent):
            raise InputError(
                f"{short.path} lacks {counted(len(absent), 'sample')} of {full.path}: {listing(absent)}. Filesets "
                "are matched by ID and must have the same people. Give --keep a list of those who are in them all."
            )
    return at


def _renumbering(numbers: Indices, rows: Indices) -> Indices | None:
    if np.array_equal(numbers, rows):
        return None
    table = np.zeros(numbers.max() + 1, np.intp)
    table[numbers] = rows
    return table
