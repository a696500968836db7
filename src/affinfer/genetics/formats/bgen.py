"""BGEN files of genotype probabilities, with their `.sample` files."""

import os
import sqlite3
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from affinfer.arrays import Indices, Matrix, Vector
from affinfer.errors import InputError, counted, import_extra
from affinfer.files import PathLike, refuse_pipe
from affinfer.genetics.formats.calls import DOSAGE_STEPS, Calls, expected_copies
from affinfer.genetics.formats.samples import Samples, read_samples
from affinfer.genetics.formats.variants import Variants

_READING = threading.Lock()
"""Threads take turns with one reader. The library holds the GIL throughout, so a reader each would gain nothing."""


@dataclass(frozen=True, eq=False)
class BgenCalls(Calls):
    path: Path
    offsets: Indices
    """Where each record starts in the file."""
    record: Indices
    allele: Indices
    """Each variant's effect allele, by its number among its record's alleles."""
    _readers: dict[int, Any] = field(default_factory=dict)
    """By process, since a forked one must not move its parent's place in the file."""

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_readers": {}}

    def read(self, variants: Indices, people: Indices) -> Matrix:
        counts = np.empty((len(variants), len(people)))
        with _READING, _explained(self.path):
            for out, variant in zip(counts, variants, strict=True):
                out[:] = _dosages(self._record(self.record[variant]), self.allele[variant]).take(people)
        counts *= DOSAGE_STEPS
        np.rint(counts, out=counts)
        counts /= DOSAGE_STEPS
        return counts

    def _record(self, number: int) -> Any:
        if os.getpid() not in self._readers:
            self._readers[os.getpid()] = _open(self.path)
        record = self._readers[os.getpid()][number]
        if record.fileoffset != self.offsets[number]:
            raise ValueError(f"record {number + 1:,} is not in its place")
        return record


def _dosages(record: Any, allele: int) -> Vector:
    """Return everyone's expected copies of one allele, from 0 to 2 whatever their ploidy."""
    ploidy, n_alleles = record.ploidy, len(record.alleles)
    if n_alleles == 2:
        copies = ploidy - record.alt_dosage
    elif record.is_phased:  # A person's row has each haplotype's probabilities in turn.
        haplotypes = record.probabilities[:, allele::n_alleles]
        copies = np.where(np.isnan(haplotypes[:, 0]), np.nan, np.nansum(haplotypes, axis=1))
    else:
        copies = expected_copies(record.probabilities, ploidy, n_alleles)[:, allele]
    if ploidy.min() == ploidy.max() == 2:
        return np.asarray(copies)
    return np.where(ploidy > 0, 2 * copies / np.maximum(ploidy, 1), np.nan)


def _open(path: Path) -> Any:
    return import_extra("bgen", "bgen", "A BGEN file").BgenReader(str(path), delay_parsing=True)


@contextmanager
def _explained(path: Path) -> Iterator[None]:
    try:
        yield
    except InputError:
        raise
    except (ValueError, IndexError, RuntimeError, OSError, OverflowError, sqlite3.Error) as error:
        index = f", or remove {path.name}.bgi if it was made for another file" * Path(f"{path}.bgi").exists()
        raise InputError(f"Cannot read {path} as a whole BGEN file ({error}). Copy it again{index}.") from error


def open_bgen(name: PathLike, sample: PathLike | None = None) -> tuple[Calls, Variants, Samples]:
    """The effect allele is the first of two, as in REGENIE and BOLT-LMM, and as PLINK writes A1.

    A record with more alleles is one variant for each after the first, like the VCF that it came from.
    """
    refuse_pipe(name)
    if not (path := Path(name).absolute()).is_file():
        raise InputError(f"There is no file {name}. Give --bgen the whole name of a BGEN file.")
    offsets, sites = [], []
    with _explained(path), _open(path) as reader:
        samples = _people(reader, path, sample)
        for number, record in enumerate(reader):
            offsets.append(record.fileoffset)
            alleles, label = record.alleles, record.rsid if record.rsid not in ("", ".", "NA") else record.varid
            for own, other in [(0, 1)] if len(alleles) == 2 else [(k, 0) for k in range(1, len(alleles))]:
                sites.append((number, own, label, record.chrom, record.pos, alleles[own], alleles[other]))
    if not sites:
        raise InputError(f"{name} has no variants. Copy or export it again.")
    records, allele, *columns = zip(*sites, strict=True)
    calls = BgenCalls(path, np.array(offsets), np.array(records), np.array(allele))
    calls.read(np.array([len(sites) - 1]), np.arange(1))  # A cut file or a stale index fails here, before any work.
    keys = "id", "chromosome", "position", "effect_allele", "other_allele"
    return calls, Variants.from_columns(dict(zip(keys, columns, strict=True))), samples


def _people(reader: Any, path: Path, sample: PathLike | None) -> Samples:
    """A `.sample` file lists the people in order. Where the BGEN file has the same IDs, those settle the order."""
    own = Samples.of(None, reader.samples) if reader.header.has_sample_ids else None
    given, sample = sample is not None, sample or path.with_suffix(".sample")
    if not (given or Path(sample).exists()):
        if own is None:
            raise InputError(f"{path} does not name its samples. Give its .sample file with --sample.")
        return own.check_distinct(path)
    listed, n = read_samples(sample).check_distinct(sample), reader.header.nsamples
    if len(listed) != n:
        raise InputError(
            f"{sample} lists {counted(len(listed), 'sample')}, but {path} has {n:,}. Give --sample the file that "
            "came with it, and choose people with --keep."
        )
    if own is None or len(set(own.individual)) < n or np.array_equal(own.individual, listed.individual):
        return listed
    rows = own.find_in(listed, sample)
    if (rows >= 0).all():
        return listed.take(rows)
    if ((rows >= 0) & (rows != np.arange(n))).any():
        raise InputError(
            f"{sample} has only some of the IDs in {path}, and in other places. Give --sample the file that came "
            "with it."
        )
    return listed
