"""What every genotype format provides."""

from abc import ABC, abstractmethod
from dataclasses import dataclass

import numpy as np

from affinfer.arrays import Indices, Mask, Matrix, Vector


@dataclass(frozen=True)
class Tally:
    """Each variant's calls, summarised over the people who have one."""

    called: Indices
    mean: Vector
    """Zero where nobody has a call."""
    variance: Vector
    imputed: Mask
    """Some dosage is not a whole number."""


class Calls(ABC):
    """A file's allele counts. It holds no open handle when pickled. A new format needs only `read`."""

    @abstractmethod
    def read(self, variants: Indices, people: Indices) -> Matrix:
        """Return variants × people: copies of the effect allele, or NaN. No person is repeated."""

    def filled(self, variants: Indices, people: Indices, fill: Vector | None = None) -> Matrix:
        """Read with each variant's `fill`, by default its mean, in place of NaN."""
        counts = self.read(variants, people)
        missing = np.isnan(counts)
        if missing.any():
            fill = _means(counts, ~missing) if fill is None else fill
            np.copyto(counts, fill[:, None], where=missing)
        return counts

    def tally(self, variants: Indices, people: Indices) -> Tally:
        counts = self.read(variants, people)
        present = ~np.isnan(counts)
        called, mean = present.sum(axis=1), _means(counts, present)
        imputed = (counts != np.rint(counts)).any(axis=1, where=present)
        counts -= mean[:, None]
        return Tally(called, mean, _means(counts * counts, present), np.asarray(imputed))


def _means(values: Matrix, present: Mask) -> Vector:
    means: Vector = values.sum(axis=1, where=present) / np.maximum(present.sum(axis=1), 1)
    return means
