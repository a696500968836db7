"""VCF and BCF files, with hard calls (`GT`) or dosages (`DS`)."""

import tempfile
import threading
import weakref
from collections.abc import Iterator
from pathlib import Path
from typing import IO, Any

import numpy as np
import polars as pl
from numpy.typing import NDArray

from affinfer.arrays import Indices, Matrix
from affinfer.errors import InputError, import_extra
from affinfer.files import PathLike, refuse_pipe
from affinfer.genetics.formats.calls import Calls
from affinfer.genetics.formats.pgen import split_alternatives
from affinfer.genetics.formats.samples import Samples
from affinfer.genetics.formats.variants import Variants
from affinfer.progress import track

_STEPS = 2**14
"""In one copy of an allele. Dosages are rounded as in a `.pgen` file, so that the two give one answer."""
_MISSING = 2**16 - 1
_SCHEMA: dict[str, Any] = {"position": pl.Int64}
_SCHEMA |= dict.fromkeys(["chromosome", "id", "other_allele", "effect_allele", "info"], pl.String)
_BGZF_END = bytes.fromhex("1f8b08040000000000ff0600424302001b0003000000000000000000")
_SPOOLING = threading.Lock()


class VcfCalls(Calls):
    """These formats can only be read from the start, so each process parses the file once.

    The dosages go to a temporary file without a name, which vanishes however the process ends.
    """

    def __init__(self, path: Path) -> None:
        self.path = path
        self._spool: IO[bytes] | None = None
        self._shape = (0, 0)

    def __reduce__(self) -> tuple[type["VcfCalls"], tuple[Path]]:
        return VcfCalls, (self.path,)

    def read(self, variants: Indices, people: Indices) -> Matrix:
        with _SPOOLING:
            if self._spool is None:
                self.parse()
            assert self._spool is not None
            spool = np.asarray(np.memmap(self._spool, np.uint16, "r", shape=self._shape))
        steps = np.empty((len(variants), len(people)), np.uint16)
        for out, variant in zip(steps, variants, strict=True):
            spool[variant].take(people, out=out, mode="clip")
        counts = steps / _STEPS
        counts[steps == _MISSING] = np.nan
        return counts

    def parse(self) -> tuple[Variants, Samples]:
        reader = _open(self.path)
        samples = Samples.of(None, reader.samples)
        frames, sites = [], []
        try:
            spool = tempfile.TemporaryFile()  # noqa: SIM115  It lives as long as this object.
            weakref.finalize(self, spool.close)
            for site, steps in track(_records(reader, self.path), "Reading genotypes"):
                spool.write(steps.tobytes())
                sites.append(site)
                if len(sites) == 2**16:
                    frames.append(pl.DataFrame(sites, _SCHEMA, orient="row"))
                    sites = []
            spool.flush()
        except OSError as error:
            raise InputError(
                f"Cannot keep a working copy of {self.path} in {tempfile.gettempdir()}: {error.strerror}. "
                "Set TMPDIR to a roomier folder, or convert the file with `plink2 --make-pgen`."
            ) from error
        finally:
            reader.close()
        frame, _ = split_alternatives(pl.concat([*frames, pl.DataFrame(sites, _SCHEMA, orient="row")]))
        if not len(frame):
            raise InputError(f"{self.path} has no variants. Copy or export it again.")
        self._spool, self._shape = spool, (len(frame), len(samples))
        return Variants.from_frame(frame), samples


def open_vcf(path: PathLike) -> tuple[Calls, Variants, Samples]:
    refuse_pipe(path)
    calls = VcfCalls(Path(path).resolve())
    return calls, *calls.parse()


def _open(path: Path) -> Any:
    cyvcf2 = import_extra("cyvcf2.cyvcf2", "vcf", "A VCF or BCF file")
    cyvcf2.set_htslib_log_level(0)
    try:
        with path.open("rb") as file:
            start = file.read(16)
            file.seek(max(0, file.seek(0, 2) - len(_BGZF_END)))
            end = file.read()
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}. Check its name and folder.") from error
    # A file of compressed blocks that is cut between two of them would otherwise seem whole.
    if start[:4] == _BGZF_END[:4] and start[12:14] == b"BC" and end != _BGZF_END:
        raise InputError(f"{path} is cut short: its end-of-file marker is missing. Copy it again.")
    try:
        reader = cyvcf2.VCF(str(path))
        n = len(reader.samples)
    except Exception as error:  # cyvcf2 raises plain Exceptions.
        raise InputError(
            f"{path} is not a VCF or BCF file, or its header is damaged. It must start with ##fileformat, "
            "and its #CHROM line must be separated by tabs and name each sample once."
        ) from error
    if not n:
        raise InputError(f"{path} lists sites but no samples. Use the file that holds the genotypes.")
    return reader


def _records(reader: Any, path: Path) -> Iterator[tuple[tuple[Any, ...], NDArray[np.uint16]]]:
    """Yield each record's row of the variant table, and its dosages (ALT alleles × people)."""
    done, n = 0, len(reader.samples)
    try:
        for record in reader:
            if not record.CHROM and not record.FORMAT:
                continue  # A blank line.
            steps = _dosages(record, n)  # First, since cyvcf2 crashes if asked for the alleles of a cut line.
            quality = next((q for key in ("R2", "DR2", "INFO") if (q := record.INFO.get(key)) is not None), "")
            site = record.POS, record.CHROM, record.ID, record.REF, ",".join(record.ALT), f"R2={quality}"
            yield site, steps
            done += 1
    except Exception as error:
        raise InputError(
            f"{path}: record {done + 1:,} is damaged or cut short ({error}). Correct or copy the file."
        ) from error


def _dosages(record: Any, n: int) -> NDArray[np.uint16]:
    """Use `DS` where a person has it, and otherwise `GT`. One haploid copy counts as two, as in PLINK."""
    fields = record.FORMAT
    if "GT" not in fields and "DS" not in fields:
        raise ValueError("it has neither GT nor DS")
    n_alleles = max(len(record.ALT), 1)
    steps = np.full((n_alleles, n), _MISSING, np.uint16)
    ploidy = np.full(n, 2)
    if "GT" in fields:
        # The last column is the phase; −1 is a missing allele, and −2 pads a call that has fewer.
        alleles = np.ascontiguousarray(record.genotype.array()[:, :-1].T)
        if alleles.max() > len(record.ALT):
            raise ValueError("a call names an allele that ALT does not list")
        called = ~(alleles == -1).any(axis=0) & (alleles[0] >= 0)
        ploidy = np.where(called, (alleles >= 0).sum(axis=0), 2)
        for k in range(n_alleles):
            steps[k] = np.where(called, (alleles == k + 1).sum(axis=0) * (2 * _STEPS) // ploidy, _MISSING)
    if "DS" in fields:
        stated = record.format("DS")
        if stated.dtype.kind not in "fi":
            raise ValueError("the header does not declare DS as a number")
        present = (~np.isnan(stated) & (stated > -(2**31) + 8)).T  # Missing integers are the most negative.
        if present.any():
            if len(present) != n_alleles:
                raise ValueError("DS must have one value for each ALT allele")
            dosages = np.where(present, stated.T, 0.0).astype(float)
            # Some programs write a haploid dosage from 0 to 1, and others from 0 to 2.
            if dosages[:, ploidy == 1].max(initial=0) <= 1:
                dosages *= 2 / ploidy
            if dosages.min() < 0 or dosages.max() > 2.01:
                raise ValueError("a dosage is not between 0 and 2")
            steps[present] = np.rint(np.minimum(dosages[present], 2) * _STEPS)
    return steps
