"""A folder of results holds one run's. Its fit.json lists the files, to tell them from a user's."""

import json
import os
from collections.abc import Collection, Iterable, Mapping
from hashlib import sha256
from itertools import product
from pathlib import Path

from affinfer.errors import InputError, listing

RECORD = "fit.json"


def digest(content: bytes | str) -> str:
    return sha256(content.encode() if isinstance(content, str) else content).hexdigest()


def earlier_results(folder: Path, names: Iterable[str] = (RECORD, "report.html")) -> Mapping[str, str]:
    """Return the digest of each file of the last run. Refuse the folder if any of these names is another file's."""
    try:
        listed = dict(json.loads((folder / RECORD).read_bytes())["files"] if (folder / RECORD).is_file() else ())
    except (OSError, ValueError, LookupError, TypeError):
        listed = {}
    own = {*listed, RECORD} if listed else ()
    if others := [name for name in names if name not in own and (folder / name).exists()]:
        raise InputError(
            f"{folder} holds {listing(others)}, which affinfer has no record of writing and will not replace. "
            "Choose another --out, or move them away."
        )
    return listed


def superseded(folder: Path, names: Collection[str], inputs: Collection[Path]) -> list[str]:
    """Return the last run's files that these do not replace. One that the user has since changed or used is theirs."""
    for name, source in product(names, inputs):
        if _same(folder / name, source):
            raise InputError(f"Writing {folder / name} would replace the input {source}. Choose another --out.")
    listed = earlier_results(folder, names)
    return [
        path.name
        for path in folder.iterdir()
        if path.name in listed.keys() - names and path.is_file()
        if digest(path.read_bytes()) == listed[path.name] and not any(_same(path, source) for source in inputs)
    ]


def _same(one: Path, other: Path) -> bool:
    # Path.exists would raise on a long pattern of genotype files.
    return os.path.exists(one) and os.path.exists(other) and one.samefile(other)  # noqa: PTH110
