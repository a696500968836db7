"""The simulated files that the tutorials and `affinfer demo` use."""

from collections.abc import Callable, Mapping
from pathlib import Path
from tempfile import TemporaryDirectory

from affinfer.errors import InputError, check_choice, listing
from affinfer.files import PathLike, write_files
from affinfer.studies.genetic_example import write_genetics
from affinfer.studies.table_examples import write_econometrics, write_trial

_WRITERS: dict[str, Callable[[Path], None]] = {
    "genetics": write_genetics,
    "econometrics": write_econometrics,
    "trial": write_trial,
}


def write_example(name: str, folder: PathLike = ".") -> list[Path]:
    """Write a tutorial's simulated data files in `folder`, and return their paths.

    `name` is `"genetics"`, `"econometrics"` or `"trial"`. The files are the same every time. If the folder already
    holds a different file under one of their names, nothing is written.
    """
    return write_new(example_files(name), Path(folder))


def example_files(name: str) -> dict[str, bytes]:
    check_choice("The example", name, _WRITERS)
    with TemporaryDirectory() as scratch:
        _WRITERS[name](Path(scratch))
        return {path.name: path.read_bytes() for path in sorted(Path(scratch).iterdir())}


def write_new(files: Mapping[str, bytes], folder: Path) -> list[Path]:
    """Write the files, unless that would change one that is already there, which may be the user's own data."""
    contents = {folder / name: content for name, content in files.items()}
    if taken := [path.name for path, content in contents.items() if path.is_file() and path.read_bytes() != content]:
        raise InputError(f"{folder.absolute()} already holds {listing(taken)}. Choose another folder for the example.")
    write_files(contents)
    return list(contents)
