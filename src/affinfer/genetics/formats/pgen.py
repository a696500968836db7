"""PLINK 2 filesets: `.pgen` with its dosages, `.pvar` and `.psam`."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from affinfer.arrays import Indices, Matrix
from affinfer.errors import InputError, import_extra
from affinfer.files import PathLike
from affinfer.genetics.formats.bed import fileset, read_variant_file
from affinfer.genetics.formats.calls import Calls
from affinfer.genetics.formats.samples import Samples, read_samples
from affinfer.genetics.formats.variants import Variants
from affinfer.inputs.tables_values import Grid

_MISSING = -9  # pgenlib's dosage for a missing call.


@dataclass(frozen=True, eq=False)
class PgenCalls(Calls):
    """A record with several ALT alleles is one variant for each."""

    path: Path
    n_people: int
    record: Indices
    allele: Indices
    """Each variant's number among its record's alleles, where REF is 0."""
    allele_offsets: NDArray[np.uintp]
    _idle: list[Any] = field(default_factory=list)

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_idle": []}

    def read(self, variants: Indices, people: Indices) -> Matrix:
        counts = np.empty((len(variants), len(people)))
        if not counts.size:
            return counts
        order = np.argsort(people)  # pgenlib wants the people in the file's order.
        with self._reader(people[order]) as reader:
            for out, variant in zip(counts, variants, strict=True):
                reader.read_dosages(self.record[variant], out, self.allele[variant])
        counts[counts == _MISSING] = np.nan
        return counts if (np.diff(people) > 0).all() else counts.take(np.argsort(order), axis=1)

    @contextmanager
    def _reader(self, people: Indices) -> Iterator[Any]:
        """Lend a reader. Opening one reads the whole file's index, so each is kept for the next block."""
        pgenlib = import_extra("pgenlib", "pgen", "A .pgen file")
        n_records = len(self.allele_offsets) - 1
        offsets = self.allele_offsets if len(self.record) > n_records else None
        try:
            try:
                reader = self._idle.pop()
            except IndexError:
                reader = pgenlib.PgenReader(os.fsencode(self.path), self.n_people, n_records, None, offsets)
            reader.change_sample_subset(people.astype(np.uint32))
            yield reader
            self._idle.append(reader)
        except RuntimeError as error:
            reason = error.args[0].decode(errors="replace") if isinstance(error.args[0], bytes) else error
            raise InputError(
                f"Cannot read {self.path} ({str(reason).strip()}). If it is truncated, or the .pvar or .psam "
                "file belongs to another fileset, copy all three again."
            ) from error


def open_pgen(prefix: PathLike) -> tuple[Calls, Variants, Samples]:
    pgen, pvar, psam = fileset(os.fspath(prefix).removesuffix(".pvar.zst"), ".pgen", ".pvar", ".psam")
    if not pgen.is_file():
        raise InputError(f"There is no {pgen}. Give the prefix that the .pgen, .pvar and .psam files share.")
    compressed = Path(f"{pvar}.zst")
    records = read_variant_file(compressed if compressed.exists() and not pvar.exists() else pvar)
    samples = read_samples(psam).check_distinct(psam)
    variants, n_alternatives = _split_alternatives(records)
    ends = np.cumsum(n_alternatives)
    record = np.repeat(np.arange(len(ends)), n_alternatives)
    allele = np.arange(len(record)) - (ends - n_alternatives)[record] + 1
    offsets = np.append(0, np.cumsum(n_alternatives + 1)).astype(np.uintp)
    calls = PgenCalls(pgen.resolve(), len(samples), record, allele, offsets)
    calls.read(np.array([len(record) - 1]), np.arange(1))  # A truncated file fails here, before any work.
    return calls, variants, samples


def _split_alternatives(records: Grid) -> tuple[Variants, Indices]:
    """Return a variant for each ALT allele, with the imputation quality in `info`; and each record's count."""
    stated = pc.extract_regex(
        records["info"], r"(?:^|;)(?:R2|DR2|INFO)=(?P<r2>(?:\d+\.?\d*|\.\d+)(?:[eE]-?\d+)?)(?:;|$)"
    )
    alleles = pc.split_pattern(records["effect_allele"], ",")
    counts = pc.list_value_length(alleles).to_numpy().astype(np.intp)
    shared = {name: records[name] for name in ("id", "chromosome", "other_allele")}
    shared |= {"position": records.numbers("position")[0], "quality": pc.struct_field(stated, "r2")}
    table = pa.table(shared).take(np.repeat(np.arange(len(counts)), counts))
    return Variants.from_columns(
        {name: table[name] for name in shared} | {"effect_allele": pc.list_flatten(alleles)}
    ), counts
