"""One record of a VCF or BCF file as dosages: `DS` where a person has it, or else `GP`, or else `GT`."""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from affinfer.arrays import Indices, Matrix, Vector
from affinfer.genetics.formats.calls import DOSAGE_STEPS, expected_copies

Codes = NDArray[np.uint16]

_MISSING = 2**16 - 1  # The code of a missing call.
_HAPLOID = 2 * DOSAGE_STEPS + 1
"""Codes below this are dosages, in steps. Those from here on are haploid `DS` of at most 1, whose scale is not known
until the whole file has been read: Minimac writes them from 0 to 1, and other programs from 0 to 2."""
_DIPLOID_CODES = np.full((4, 4), _MISSING, np.uint16)
"""For the last two bits of a call's alleles: REF, ALT, the padding of a haploid call, or missing."""
_DIPLOID_CODES[:2, :3] = DOSAGE_STEPS * np.array([[0, 1, 0], [1, 2, 2]])
_ROUNDING = 0.01  # How far a written dosage or probability may stray outside its range.
_X = ("X", "23")
_HAPLOID_CHROMOSOMES = (*_X, "Y", "24", "M", "MT", "26")


def code_values(haploid_scale: int) -> Vector:
    """Return the dosage that each code stands for."""
    values = np.full(_MISSING + 1, np.nan)
    values[:_HAPLOID] = np.arange(_HAPLOID) / DOSAGE_STEPS
    values[_HAPLOID : _HAPLOID + DOSAGE_STEPS + 1] = values[: DOSAGE_STEPS + 1] * haploid_scale
    return values


class Decoder:
    """Turns a file's records into codes, and learns from them what holds for the whole file."""

    def __init__(self, n: int) -> None:
        self.n = n
        self.has_calls = False
        self.haploid_scale = 2
        """What turns a haploid `DS` into a count from 0 to 2."""
        self._haploid_lead = np.zeros(n, np.intp)
        """Each person's haploid calls less their diploid ones, over the records of X where someone is haploid."""

    def sex(self) -> Vector:
        return np.select([self._haploid_lead > 0, self._haploid_lead < 0], [1.0, 2.0], np.nan)

    def codes(self, record: Any) -> Codes:
        """Return ALT alleles × people. One haploid copy counts as two, as in PLINK."""
        fields = record.FORMAT
        # cyvcf2 crashes if it is asked for the alleles of a line that was cut before its samples.
        if not fields and str(record).count("\t") < 8 + self.n:
            raise ValueError("it has no columns for the samples")
        n_alts, chromosome = len(record.ALT), record.CHROM.upper().removeprefix("CHR")
        codes = np.full((max(n_alts, 1), self.n), _MISSING, np.uint16)
        # The last column is the phase; −1 is a missing allele, and −2 pads a call that has fewer.
        alleles = np.ascontiguousarray(record.genotype.array()[:, :-1].T) if "GT" in fields else None
        if alleles is not None and alleles.max() > n_alts > 0:
            raise ValueError("a call names an allele that ALT does not list")
        self.has_calls |= not {"GT", "DS", "GP"}.isdisjoint(fields)

        dosages = _numbers(record, "DS") if "DS" in fields else None
        if dosages is not None and dosages.shape[1] != len(codes):
            if alleles is None and "GP" not in fields and not np.isnan(dosages).all():
                raise ValueError("DS must have one value for each ALT allele")
            dosages = None
        if dosages is None or np.isnan(dosages).any():
            if alleles is not None:
                _put_calls(alleles, n_alts, codes)
            if "GP" in fields and n_alts:
                _put_probabilities(_numbers(record, "GP"), codes)
        if dosages is None and chromosome not in _X:
            return codes
        ploidy = _ploidy(record, alleles, self.n)
        if chromosome in _X and (ploidy == 1).any():
            self._haploid_lead += np.subtract(ploidy == 1, ploidy == 2, dtype=np.intp)
        if dosages is not None:
            # A lone dot is a missing call of any ploidy, so only the chromosome can say that it is haploid.
            haploid = (ploidy == 1) | (ploidy == 0) & (chromosome in _HAPLOID_CHROMOSOMES and alleles is not None)
            self._put_dosages(dosages.T, ploidy, haploid, codes)
        return codes

    def _put_dosages(self, dosages: Matrix, ploidy: Indices, haploid: Any, codes: Codes) -> None:
        if ploidy.max() > 2:
            dosages = dosages * (2 / np.maximum(ploidy, 2))
        if np.fmin.reduce(dosages, axis=None) < -_ROUNDING or np.fmax.reduce(dosages, axis=None) > 2 + _ROUNDING:
            raise ValueError("a dosage is not between 0 and 2")
        steps = np.rint(dosages.clip(0, 2) * DOSAGE_STEPS)
        if haploid.any():
            if (dosages[:, ploidy == 1] > 1 + _ROUNDING).any():
                self.haploid_scale = 1
            undecided = haploid & (dosages <= 1 + _ROUNDING)
            steps[undecided] = np.minimum(steps[undecided], DOSAGE_STEPS) + _HAPLOID
        np.copyto(codes, steps, "unsafe", where=~np.isnan(steps))


def _numbers(record: Any, key: str) -> Matrix:
    """Return people × values, with NaN for those that are missing."""
    stated = record.format(key)
    if stated.dtype.kind == "i":  # Missing integers are the most negative.
        return np.where(stated > -(2**31) + 8, stated, np.nan)
    if stated.dtype.kind != "f":
        raise ValueError(f"the header must declare {key} with Type=Float")
    return np.asarray(stated)


def _ploidy(record: Any, alleles: Any, n: int) -> Indices:
    """Return each person's ploidy, or 0 where the record does not show it."""
    if alleles is not None:
        counts = (alleles != -2).sum(axis=0, dtype=np.int16)
        return np.asarray(counts * ((counts > 1) | (alleles[0] >= 0)))
    if "HDS" in record.FORMAT:
        return np.asarray(np.sum(~np.isnan(_numbers(record, "HDS")), axis=1) // max(len(record.ALT), 1))
    if "GP" in record.FORMAT:
        return _ploidy_of(_numbers(record, "GP"), len(record.ALT) + 1)
    return np.zeros(n, np.intp)


def _ploidy_of(probabilities: Matrix, n_alleles: int) -> Indices:
    """Tell the ploidy from the number of genotypes."""
    counts = np.sum(~np.isnan(probabilities), axis=1)
    return np.select([counts == math.comb(n_alleles + k - 1, k) for k in (2, 1, 3, 4)], [2, 1, 3, 4], 0)


def _put_calls(alleles: Any, n_alts: int, codes: Codes) -> None:
    if len(alleles) == 2 and n_alts == 1:  # Nearly every record.
        _DIPLOID_CODES.take(4 * (alleles[0] & 3) + (alleles[1] & 3), out=codes[0])
        return
    called = (alleles != -1).all(axis=0) & (alleles[0] >= 0) & (alleles.max(axis=0) <= n_alts)
    copy = 2 * DOSAGE_STEPS / np.maximum((alleles >= 0).sum(axis=0, dtype=np.int16), 1)
    for k, out in enumerate(codes):
        np.copyto(out, np.rint((alleles == k + 1).sum(axis=0, dtype=np.int16) * copy), "unsafe", where=called)


def _put_probabilities(probabilities: Matrix, codes: Codes) -> None:
    if np.fmin.reduce(probabilities, axis=None) < 0:
        raise ValueError("GP has a negative probability")
    if np.fmax.reduce(probabilities, axis=None) > 1 + _ROUNDING:  # Before version 4.3, the format had them in Phred.
        probabilities = 10 ** (probabilities / -10)
    ploidy = _ploidy_of(probabilities, len(codes) + 1)
    copies = expected_copies(probabilities, ploidy, len(codes) + 1)[:, 1:].T
    steps = np.rint(copies * (2 * DOSAGE_STEPS / np.maximum(ploidy, 1)))
    np.copyto(codes, steps, "unsafe", where=~np.isnan(steps))
