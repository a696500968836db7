"""PLINK 1 filesets: `.bed`, `.bim` and `.fam`."""

import mmap
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv

from affinfer.arrays import Indices, Matrix, Singles, Vector, batches
from affinfer.errors import InputError, counted
from affinfer.files import PathLike, refuse_pipe, replacing
from affinfer.genetics.formats.calls import Calls, Tally
from affinfer.genetics.formats.samples import Samples, read_samples
from affinfer.genetics.formats.variants import Variants
from affinfer.inputs.tables import Table
from affinfer.inputs.tables_values import Grid
from affinfer.kernels.bit_calls import COPIES, Bytes, centred_values, count_codes, selection_bits, unpack

_MAGIC = b"\x6c\x1b\x01"  # How a variant-major .bed file starts.
_PADDING_CHECKED = 256  # The variants whose unused last bits are checked for people missing from the .fam file.


@dataclass(frozen=True)
class BedCalls(Calls):
    path: Path
    n_variants: int
    n_people: int

    @property
    def row_bytes(self) -> int:
        return -(-self.n_people // 4)

    @property
    def packed_people(self) -> int:
        return self.n_people

    def codes(self, variants: Indices, columns: slice) -> Bytes:
        return self.packed()[variants, columns]

    def packed(self) -> Bytes:
        """Map the file afresh, so that the pages which were read are released with the array."""
        try:
            with self.path.open("rb", buffering=0) as file:
                mapped = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
            return np.frombuffer(mapped, np.uint8, self.n_variants * self.row_bytes, 3).reshape(-1, self.row_bytes)
        except (OSError, ValueError) as error:
            raise InputError(
                f"Cannot read {self.path} ({error}). It must stay in place, for every worker too."
            ) from error

    def read(self, variants: Indices, people: Indices) -> Matrix:
        return self.filled(variants, people, np.full(len(variants), np.nan))

    def filled(self, variants: Indices, people: Indices, fill: Vector | None = None) -> Matrix:
        values = np.tile(COPIES, (len(variants), 1))
        values[:, 1] = self.tally(variants, people).mean if fill is None else fill
        counts = np.empty((len(variants), len(people)))
        unpack(self.packed(), variants, people, values, counts)
        return counts

    def centred(self, variants: Indices, people: Indices) -> tuple[Singles, Tally]:
        packed, rows = self.packed(), np.empty((len(variants), len(people)), np.float32)
        tally = _tally(packed, variants, people)
        unpack(packed, variants, people, centred_values(tally.mean).astype(np.float32), rows)
        return rows, tally

    def tally(self, variants: Indices, people: Indices) -> Tally:
        return _tally(self.packed(), variants, people)


def _tally(packed: Bytes, variants: Indices, people: Indices) -> Tally:
    twos, _, ones, zeros = count_codes(packed, variants, selection_bits(people, -(-packed.shape[1] // 8))).T
    called, total = twos + ones + zeros, 2 * twos + ones
    divisor = np.maximum(called, 1)
    variance = (called * (4 * twos + ones) - total**2) / divisor**2
    return Tally.diploid(called, total / divisor, variance, np.zeros(len(variants), dtype=bool))


def fileset(prefix: PathLike, *suffixes: str) -> list[Path]:
    """Return a fileset's files. The prefix may itself end in one of their suffixes."""
    path = Path(prefix)
    if path.suffix in suffixes and not Path(f"{path}{suffixes[0]}").exists():
        path = path.with_suffix("")
    return [Path(f"{path}{suffix}") for suffix in suffixes]


def open_bed(prefix: PathLike) -> tuple[Calls, Variants, Samples]:
    bed, bim, fam = fileset(prefix, ".bed", ".bim", ".fam")
    refuse_pipe(bed)
    try:
        with bed.open("rb") as file:
            magic, size = file.read(3), file.seek(0, 2)
    except OSError as error:
        raise InputError(
            f"Cannot read {bed}: {error.strerror}. Give the prefix that the .bed, .bim and .fam files share."
        ) from error
    if magic != _MAGIC:
        raise InputError(f"{bed} is not a variant-major PLINK .bed file. Rewrite it with `plink --make-bed`.")
    records = read_variant_file(bim)
    variants, samples = Variants.from_grid(records, *records.numbers("position")), read_samples(fam).check_distinct(fam)
    calls = BedCalls(bed.resolve(), len(variants), len(samples))
    if size != (expected := 3 + len(variants) * calls.row_bytes):
        raise InputError(
            f"{bed} has {size:,} bytes, but {counted(len(variants), 'variant')} and "
            f"{counted(len(samples), 'sample')} take {expected:,}. It is truncated, or the .bim or .fam file "
            "was edited or belongs to another fileset. Copy all three again."
        )
    # Up to three lost people leave the size as it was, but their calls show in the bits that pad each variant.
    if spare := len(samples) % 4:
        padding = calls.packed()[:: len(variants) // _PADDING_CHECKED + 1, -1] >> 2 * spare
        if len(np.unique(padding)) > 1 or padding[0] not in (0, 0x55 >> 2 * spare, 0xFF >> 2 * spare):
            raise InputError(
                f"{bed} has calls for more people than the {len(samples):,} in {fam}, so IDs would get other "
                "people's genotypes. Restore the .fam file's lost lines, and choose people with --keep."
            )
    return calls, variants, samples


def read_variant_file(path: PathLike) -> Grid:
    """Read a `.bim` or a `.pvar`. Without a header both have A1 (ALT), then REF, as their last columns."""
    refuse_pipe(path)
    table = Table(path, separator=" " if str(path).endswith(".bim") else None)
    if "#CHROM" in (cells := table.names):
        headings = {"chromosome": "#CHROM", "id": "ID", "position": "POS"}
        headings |= {"effect_allele": "ALT", "other_allele": "REF"}
        if absent := [heading for heading in headings.values() if heading not in cells]:
            raise InputError(f"{path} has no {absent[0]} column. Write it again with `plink2 --make-pgen`.")
        columns = {k: cells.index(v) for k, v in (headings | {"info": "INFO"}).items() if v in cells}
    elif len(cells := table.without_header()) >= 5:  # The column of centimorgans is optional.
        last = min(len(cells), 6) - 1
        columns = {"chromosome": 0, "id": 1, "position": last - 2, "effect_allele": last - 1}
        columns["other_allele"] = last
    else:
        raise InputError(
            f"{path} must have six columns, separated by tabs or spaces: chromosome, ID, centimorgans, "
            "position and two alleles. Write it again with `plink --make-bed`."
        )
    return table.read(columns)


def write_bed(prefix: PathLike, counts: Matrix, variants: Variants, samples: Samples) -> None:
    """Write a fileset. `counts` is people × variants: 0, 1 or 2 copies of the effect allele, or NaN."""
    n, m = len(samples), len(variants)
    if counts.shape != (n, m):
        raise InputError(f"The counts must be {n:,} people × {m:,} variants, but have shape {counts.shape}.")
    with replacing(fileset(prefix, ".bed", ".bim", ".fam")) as (bed, bim, fam):
        with bed.open("wb") as file:
            file.write(_MAGIC)
            for part in batches(m, 2**22 // max(n, 1) + 1):
                file.write(_pack(counts[:, part].T).tobytes())
        unknown = {"chromosome": "0", "id": ".", "effect_allele": "0", "other_allele": "0"}
        own = variants.columns
        words = [pc.if_else(pc.equal(own[name], ""), mark, own[name]) for name, mark in unknown.items()]
        records = pa.table([*words[:2], np.zeros(m, int), own["position"], *words[2:]], list("123456"))
        csv.write_csv(records, bim, csv.WriteOptions(include_header=False, delimiter="\t", quoting_style="none"))
        people = zip(samples.family, samples.individual, np.nan_to_num(samples.sex), strict=True)
        fam.write_bytes("".join(f"{fid}\t{iid}\t0\t0\t{sex:.0f}\t-9\n" for fid, iid, sex in people).encode())


def _pack(counts: Matrix) -> Bytes:
    codes = np.zeros((len(counts), 4 * -(-counts.shape[1] // 4)), np.uint8)
    choices = [counts == 2, np.isnan(counts), counts == 1, counts == 0]
    codes[:, : counts.shape[1]] = np.select(choices, np.arange(4, dtype=np.uint8), np.uint8(4))
    if (codes == 4).any():
        raise InputError("A .bed file holds only the counts 0, 1 and 2, and NaN. Round the dosages first.")
    packed: Bytes = codes[:, 0::4] | codes[:, 1::4] << 2 | codes[:, 2::4] << 4 | codes[:, 3::4] << 6
    return packed
