"""Outputs appear whole or not at all."""

import os
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from pathlib import Path
from uuid import uuid4

from affinfer.errors import InputError

PathLike = str | os.PathLike[str]


@contextmanager
def replacing(path: PathLike) -> Iterator[Path]:
    """Yield a scratch path beside `path`, which takes its place only if the block succeeds."""
    target = Path(path).resolve()
    scratch = target.with_name(f".{uuid4().hex[:12]}.partial")
    try:
        if target.exists() and not target.is_file():
            raise InputError(f"Cannot write {path}: it is not an ordinary file. Choose another name.")
        target.parent.mkdir(parents=True, exist_ok=True)
        try:
            yield scratch
            with scratch.open("r+b") as written:
                os.fsync(written.fileno())
            scratch.replace(target)
        finally:
            scratch.unlink(missing_ok=True)
    except OSError as error:
        raise InputError(
            f"Cannot write {path}: {error.strerror or error}. Choose a writable place with free space."
        ) from error


def write_files(contents: Mapping[Path, bytes | str]) -> None:
    """Write several files. None is replaced until all have been written in full."""
    with ExitStack() as stack:
        for path, content in contents.items():
            scratch = stack.enter_context(replacing(path))
            scratch.write_bytes(content.encode() if isinstance(content, str) else content)
