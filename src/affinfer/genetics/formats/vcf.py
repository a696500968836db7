"""VCF and BCF files. They can only be read from the start, so each is parsed once into a working copy.

The copy has two bytes for each call, then the sites and samples as JSON, then the length of that. It is a temporary
file without a name, which vanishes however the process ends, since genotypes must not be left where nobody put them.
If `AFFINFER_CACHE` names a folder, it is kept there for later runs and for a cluster's workers.
"""

import hashlib
import json
import os
import tempfile
import threading
import weakref
from contextlib import suppress
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import IO, Any

import numpy as np

from affinfer.arrays import Indices, Matrix
from affinfer.errors import InputError, import_extra
from affinfer.files import PathLike, refuse_pipe, replacing
from affinfer.genetics.formats.calls import Calls
from affinfer.genetics.formats.samples import Samples
from affinfer.genetics.formats.variants import Variants
from affinfer.genetics.formats.vcf_records import Decoder, code_values
from affinfer.progress import track

_BGZF_END = bytes.fromhex("1f8b08040000000000ff0600424302001b0003000000000000000000")
"""The empty block that ends every bgzipped file."""
_COLUMNS = "id", "chromosome", "position", "other_allele", "effect_allele", "quality"
_LAYOUT = 1
"""The version of the working copy. Raise it when records would be read differently, so that old copies are remade."""
_PARSING = threading.Lock()


@dataclass(frozen=True)
class _Source:
    path: Path
    size: int
    modified: int

    @classmethod
    def of(cls, path: Path) -> "_Source":
        try:
            status = path.stat()
        except OSError as error:
            raise InputError(f"Cannot read {path}: {error.strerror}. Check its name and folder.") from error
        return cls(path, status.st_size, status.st_mtime_ns)

    @property
    def stamp(self) -> list[int]:
        return [_LAYOUT, self.size, self.modified]


class _Copy:
    def __init__(self, file: IO[bytes], contents: dict[str, Any]) -> None:
        self.file, self.values = file, code_values(contents["haploid_scale"])
        self.shape = len(contents["sites"]["id"]), len(contents["samples"])
        weakref.finalize(self, file.close)


class VcfCalls(Calls):
    def __init__(self, source: _Source, copy: _Copy | None = None) -> None:
        self.source, self._copy = source, copy

    def __reduce__(self) -> tuple[type["VcfCalls"], tuple[_Source]]:
        return VcfCalls, (self.source,)

    def read(self, variants: Indices, people: Indices) -> Matrix:
        with _PARSING:
            copy = self._copy = self._copy or _workers_copy(self.source)
            codes = np.asarray(np.memmap(copy.file, np.uint16, "r", shape=copy.shape))
        counts = np.empty((len(variants), len(people)))
        for out, variant in zip(counts, variants, strict=True):
            copy.values.take(codes[variant].take(people), out=out, mode="clip")
        return counts


@lru_cache(maxsize=64)  # Room for a cohort's chromosomes and a panel's.
def _workers_copy(source: _Source) -> _Copy:
    """Return a worker's working copy. It is cached, since a worker is sent the genotypes afresh at each step."""
    if _Source.of(source.path).size != source.size:
        raise InputError(f"{source.path} has changed since it was opened. Open it again.")
    return _Copy(*_copied(source))


def open_vcf(path: PathLike) -> tuple[Calls, Variants, Samples]:
    refuse_pipe(path)
    source = _Source.of(Path(path).resolve())
    file, contents = _copied(source)
    samples = Samples.of(None, contents["samples"]).with_sex(np.array(contents["sex"]))
    return VcfCalls(source, _Copy(file, contents)), Variants.from_columns(contents["sites"]), samples


def _copied(source: _Source) -> tuple[IO[bytes], dict[str, Any]]:
    """Return the working copy, open, and what it holds beside the calls."""
    if not (folder := os.environ.get("AFFINFER_CACHE")):
        try:
            file = tempfile.TemporaryFile()  # noqa: SIM115  It lives as long as the calls.
            return file, _parse(source, file)
        except OSError as error:
            raise InputError(
                f"Cannot keep a working copy of {source.path} in {tempfile.gettempdir()}: {error.strerror}. "
                "Set TMPDIR to a roomier folder, or convert the file with `plink2 --make-pgen`."
            ) from error
    kept = Path(folder, f"{source.path.name}.{hashlib.sha256(bytes(source.path)).hexdigest()[:16]}.calls")
    with suppress(OSError, ValueError), kept.open("rb") as old:
        old.seek(-8, os.SEEK_END)
        length = int.from_bytes(old.read(), "little")
        old.seek(-8 - length, os.SEEK_END)
        if (contents := json.loads(old.read(length)))["stamp"] == source.stamp:
            return os.fdopen(os.dup(old.fileno()), "rb"), contents
    with replacing([kept]) as (scratch,), scratch.open("wb") as new:
        scratch.chmod(0o600)
        contents = _parse(source, new)
        new.write(described := json.dumps(contents).encode())
        new.write(len(described).to_bytes(8, "little"))
    return kept.open("rb"), contents


def _parse(source: _Source, copy: IO[bytes]) -> dict[str, Any]:
    path, reader = source.path, _open(source.path)
    samples, done = reader.samples, 0
    decoder, sites = Decoder(len(samples)), list[tuple[Any, ...]]()
    try:
        for record in track(reader, "Reading genotypes"):
            if not record.CHROM and not record.FORMAT:
                continue  # A blank line.
            copy.write(decoder.codes(record).data)
            site, alts = (record.ID or "", record.CHROM, record.POS, record.REF), record.ALT or [""]
            sites += [(*site, *own) for own in zip(alts, _qualities(record, len(alts)), strict=True)]
            done += 1
        copy.flush()
    except OSError:
        raise
    except Exception as error:  # cyvcf2 raises plain Exceptions.
        raise InputError(
            f"{path}: record {done + 1:,} is damaged or cut short ({error}). Correct or copy the file."
        ) from error
    finally:
        reader.close()
    if not sites:
        raise InputError(f"{path} has no variants. Copy or export it again.")
    if not decoder.has_calls:
        raise InputError(f"No record of {path} has GT, DS or GP. Use a file with called or imputed genotypes.")
    return {
        "stamp": source.stamp,
        "samples": samples,
        "sex": decoder.sex().tolist(),
        "haploid_scale": decoder.haploid_scale,
        "sites": dict(zip(_COLUMNS, zip(*sites, strict=True), strict=True)),
    }


def _qualities(record: Any, n_alts: int) -> list[float]:
    """Return the imputation quality that is stated for each ALT allele, or NaN."""
    stated = next((q for key in ("R2", "DR2", "INFO") if (q := record.INFO.get(key)) is not None), None)
    with suppress(TypeError, ValueError):
        if stated is not None:
            values = [float(q) for q in (stated if isinstance(stated, tuple) else str(stated).split(","))]
            if len(values) in (1, n_alts):
                return values * (n_alts // len(values))
    return [np.nan] * n_alts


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
    for key in ("DS", "GP", "HDS"):  # A field that is not declared would be read as text. One that is, stays as it is.
        reader.add_to_header(f'##FORMAT=<ID={key},Number=.,Type=Float,Description="">')
    return reader
