"""What every genotype format provides."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, fields
from functools import cache
from itertools import combinations_with_replacement

import numpy as np

from affinfer.arrays import Indices, Mask, Matrix, Singles, Vector
from affinfer.kernels.bit_calls import Bytes
from affinfer.kernels.dosages import centre
from affinfer.kernels.linalg import nonzero

DOSAGE_STEPS = 2**14
"""Dosages are rounded to multiples of one over this, as in a `.pgen` file, so that all formats give one answer."""


@dataclass(frozen=True)
class Tally:
    """Each variant's calls, summarised over the people who have one."""

    called: Indices
    mean: Vector
    """Zero where nobody has a call."""
    variance: Vector
    imputed: Mask
    """Whether any dosage is not a whole number."""
    haploid: Indices
    """The number of males' calls on X, which count 0 or 2 but come from one chromosome."""
    haploid_mean: Vector

    @classmethod
    def diploid(cls, called: Indices, mean: Vector, variance: Vector, imputed: Mask) -> "Tally":
        return cls(called, mean, variance, imputed, np.zeros_like(called), np.zeros_like(mean))

    @classmethod
    def joined(cls, parts: Sequence["Tally"], order: Indices | None = None) -> "Tally":
        columns = (np.concatenate([getattr(part, field.name) for part in parts]) for field in fields(cls))
        return cls(*(column if order is None else column[order] for column in columns))

    @property
    def chromosomes(self) -> Indices:
        """The number of chromosomes that were called."""
        return 2 * self.called - self.haploid

    @property
    def frequency(self) -> Vector:
        """The effect allele's share of those chromosomes, or NaN."""
        excess = self.haploid * (self.mean - self.haploid_mean) / nonzero(self.chromosomes.astype(float))
        return np.where(self.called > 0, (self.mean + excess) / 2, np.nan)

    @property
    def expected_variance(self) -> Vector:
        """The variance of true genotypes under random mating: 2f(1 − f), and twice that for a male on X."""
        return self.mean * (1 - self.mean / 2) * (1 + self.haploid / np.maximum(self.called, 1))


class Calls(ABC):
    """A file's allele counts. It holds no open handle when pickled. A new format needs only `read`."""

    @property
    def packed_people(self) -> int:
        """The people in a row of `codes`, or 0 if the calls are not stored in that way."""
        return 0

    def codes(self, variants: Indices, columns: slice) -> Bytes:
        """Return these bytes of each variant's row, with four calls in each as in a `.bed` file."""
        raise NotImplementedError

    @abstractmethod
    def read(self, variants: Indices, people: Indices) -> Matrix:
        """Return variants × people: copies of the effect allele, or NaN. No person is repeated."""

    def filled(self, variants: Indices, people: Indices, fill: Vector | None = None) -> Matrix:
        """Read with each variant's `fill`, by default its mean, in place of NaN."""
        counts = self.read(variants, people)
        missing = np.isnan(counts)
        if missing.any():
            np.copyto(counts, (centre(counts.copy())[1] if fill is None else fill)[:, None], where=missing)
        return counts

    def centred(self, variants: Indices, people: Indices) -> tuple[Singles, Tally]:
        """Return the calls less each variant's mean, with 0 for a missing one; and their tally."""
        counts = np.ascontiguousarray(self.read(variants, people))
        tally = Tally.diploid(*centre(counts))
        return counts.astype(np.float32), tally

    def tally(self, variants: Indices, people: Indices) -> Tally:
        return Tally.diploid(*centre(np.ascontiguousarray(self.read(variants, people))))


def expected_copies(probabilities: Matrix, ploidy: Indices, n_alleles: int) -> Matrix:
    """Return people × alleles from people × unphased genotypes. Where the probabilities are all 0, it is NaN."""
    copies = np.full((len(ploidy), n_alleles), np.nan)
    for own in np.flatnonzero(np.bincount(ploidy)[1:]) + 1:
        genotypes, people = _genotypes(n_alleles, int(own)), ploidy == own
        weights = probabilities[people, : len(genotypes)]
        total = weights @ np.ones((len(genotypes), 1))
        copies[people] = weights @ genotypes / np.where(total > 0, total, np.nan)
    return copies


@cache
def _genotypes(n_alleles: int, ploidy: int) -> Matrix:
    """Return each genotype's copies of each allele, in the order of VCF and BGEN: AA, AB, BB, AC, BC, CC."""
    genotypes = sorted(combinations_with_replacement(range(n_alleles), ploidy), key=lambda alleles: alleles[::-1])
    return np.array([np.bincount(alleles, minlength=n_alleles) for alleles in genotypes], dtype=float)
