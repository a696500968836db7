"""A file, pipe or standard input becomes plain bytes, and then lines of UTF-8 text."""

import codecs
import io
import os
import shutil
import sys
import tempfile
import zipfile
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager
from functools import cache
from pathlib import Path
from typing import IO, Any

import numpy as np
from xopen import xopen

from affinfer.errors import InputError, listing
from affinfer.files import PathLike, refuse_pipe

ZIP = b"PK\x03\x04"
_BLOCK, _LONGEST_LINE = 2**22, 2**27  # Bytes: in one read, and in a line before the file is taken for binary.
_ENCODINGS = ("ascii", "utf-8", "utf-8-sig", "cp1252", "utf-16", "utf-16-le", "utf-16-be", "utf-32")
"""The encodings that spreadsheets and shells write. A table has too few words to detect any others reliably."""


@contextmanager
def explained(name: PathLike) -> Iterator[None]:
    """Turn whatever goes wrong in opening, unpacking or cutting a file into a refusal that names it."""
    try:
        yield
    except InputError as error:
        raise InputError(f"{name}: {error}") from error
    except MemoryError:
        raise
    except Exception as error:  # Each compression and format has errors of its own.
        if isinstance(error, OSError) and error.filename:
            raise InputError(f"{name}: {error.strerror}. Check the file's name and folder.") from error
        raise InputError(f"{name}: It is damaged, cut short or locked ({error}). Copy or save it again.") from error


class Source:
    """A file that can be opened again and again. A pipe, or `-` for standard input, is copied to the disk for that."""

    def __init__(self, path: PathLike) -> None:
        self.name = "Standard input" if str(path) == "-" else str(path)
        self._copy = None
        with explained(self.name):
            if str(path) == "-":
                self._copy = _standard_input(sys.stdin)
            elif Path(path).is_fifo():
                with Path(path).open("rb") as pipe:
                    self._copy = _copied(pipe)
        self.path = Path(path) if self._copy is None else Path(self._copy.name, "copy")

    def refusal(self, cause: str) -> InputError:
        return InputError(f"{self.name}: {cause}")

    @contextmanager
    def opened(self) -> Iterator[Any]:
        """Yield the unpacked bytes, and explain whatever goes wrong in reading them."""
        with explained(self.name), ExitStack() as stack:
            # Opened by number, a file has no name by which xopen could judge it.
            stream: Any = stack.enter_context(open(os.dup(stack.enter_context(self.path.open("rb")).fileno()), "rb"))  # noqa: PTH123
            if stream.peek(4).startswith(ZIP):
                archive = zipfile.ZipFile(stream)
                files = [name for name in archive.namelist() if not name.endswith("/") and "__MACOSX" not in name]
                stream.seek(0)
                if not {"[Content_Types].xml", "mimetype"} & set(files):  # A workbook is a zip archive too.
                    if len(files) != 1:
                        raise InputError(f"This zip archive holds {listing(files) or 'nothing'}. Unpack one table.")
                    stream = archive.open(files[0])
            yield stack.enter_context(xopen(stream, "rb", threads=0))

    def blocks(self) -> Iterator[bytes]:
        """Yield the text as UTF-8, in blocks of whole lines that each end in a line feed."""
        rest, split_end = b"", False
        with self.opened() as stream:
            for block in _as_utf8(stream):
                if b"\0" in block or len(rest) > _LONGEST_LINE:
                    raise InputError('It is not text, nor a table of a known kind. Save it as "CSV UTF-8".')
                block, split_end = block.removeprefix(b"\n" * split_end), block.endswith(b"\r")
                if b"\r" in block:
                    block = _with_line_feeds(block)
                if end := block.rfind(b"\n") + 1:
                    yield b"".join([rest, memoryview(block)[:end]])
                rest = block[end:] if end else rest + block
        if rest:
            yield rest + b"\n"


def _as_utf8(stream: IO[bytes]) -> Iterator[bytes]:
    """Yield the stream's blocks as UTF-8. The first block that is not plain ASCII decides the encoding."""
    decoder = None
    while block := stream.read(_BLOCK):
        if decoder is None and (not block.isascii() or b"\0" in block):
            import chardet

            encoding = chardet.detect(block, max_bytes=len(block), include_encodings=_ENCODINGS)["encoding"]
            decoder = codecs.getincrementaldecoder("utf-8" if encoding in (None, "ascii") else str(encoding))()
        try:
            yield block if decoder is None else decoder.decode(block).encode()
        except UnicodeError as error:
            raise InputError('It is not text in one known encoding. Save it as "CSV UTF-8".') from error


def _with_line_feeds(block: bytes) -> bytes:
    codes = np.frombuffer(block, np.uint8)
    paired = np.all(codes.take(np.flatnonzero(codes == 13) + 1, mode="clip") == 10)
    # One byte is found several times faster than two.
    return block.replace(b"\r", b"") if paired else block.replace(b"\r\n", b"\n").replace(b"\r", b"\n")


def numbered_lines(blocks: Iterable[bytes]) -> Iterator[tuple[int, str]]:
    """Yield each line that holds more than separators, with its number."""
    every = (line for block in blocks for line in io.BytesIO(block))
    return ((number, line[:-1].decode()) for number, line in enumerate(every, 1) if line.strip(b" \t\n,;`"))


def lines(path: PathLike) -> Iterator[tuple[int, str]]:
    """Yield the numbered lines of a list or a log. It may be read more than once, so it cannot be a pipe."""
    refuse_pipe(path)
    return numbered_lines(Source(path).blocks())


def _copied(stream: IO[bytes]) -> Any:
    copy = tempfile.TemporaryDirectory()  # It lasts as long as its `Source`.
    with Path(copy.name, "copy").open("wb") as file:
        shutil.copyfileobj(stream, file)
    return copy


@cache
def _standard_input(stdin: Any) -> Any:
    """Copy standard input once, since several flags may name it."""
    return _copied(stdin.buffer)
