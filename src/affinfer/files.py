"""Outputs appear whole or not at all, and keep the permissions of the files that they replace.

No system call renames several files at once. So each name first becomes a link through one switch, which points
at the old files, and one rename turns the switch to the new ones. Then the links give way to the files themselves.
Wherever the process is killed, the names show one set, whole; the next write tidies up.
"""

import os
import shutil
import sys
import zlib
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from uuid import uuid4

from affinfer.errors import InputError

PathLike = str | os.PathLike[str]


def refuse_pipe(path: PathLike) -> None:
    """Refuse a pipe where a file is read more than once. Opening it could wait for ever."""
    if Path(path).is_fifo():
        raise InputError(f"{path} is a pipe, which can be read only once. Save it as a file.")


def refuse_other_kind(path: PathLike, mark: str, kind: str) -> None:
    """Refuse to write over anything but an empty file, or one of this `kind`, which has `mark` near its start."""
    with _explained(path):
        if not Path(path).is_file():
            return
        with Path(path).open("rb") as file:
            start = file.read(4096)
    with suppress(zlib.error):
        start = zlib.decompressobj(wbits=31).decompress(start, 4096) or start  # It may be gzipped.
    if start and mark.encode() not in start:
        raise InputError(f"Writing {path} would replace a file that is not {kind}. Choose another name, or remove it.")


def write_file(path: PathLike, content: bytes | str) -> None:
    """Write one file, through a link if its name is one."""
    target = Path(os.path.realpath(path))
    scratch = target.with_name(f".{uuid4().hex[:12]}.partial")
    with _explained(path):
        target.parent.mkdir(parents=True, exist_ok=True)
        try:
            with _standing_in(scratch, target):
                scratch.write_bytes(_encoded(content))
            scratch.replace(target)
        finally:
            scratch.unlink(missing_ok=True)


def write_files(contents: Mapping[Path, bytes | str], stale: Callable[[], Iterable[str]] = tuple) -> None:
    """Write several files of one folder, as `replacing` does."""
    with replacing(list(contents), stale) as scratches:
        for scratch, content in zip(scratches, contents.values(), strict=True):
            scratch.write_bytes(_encoded(content))


@contextmanager
def replacing(paths: Sequence[Path], stale: Callable[[], Iterable[str]] = tuple) -> Iterator[list[Path]]:
    """Yield a scratch file for each path in one folder. If the block succeeds, they all take their places at once.

    `stale` is called once no other process is writing there, and names the files that go at the same instant.
    """
    folder, names = paths[0].parent, [path.name for path in paths]
    stage = folder / f".{names[0]}.partial"
    with _explained(folder):
        folder.mkdir(parents=True, exist_ok=True)
        with _locked(folder):
            _settle(stage)
            every = [*names, *stale()]
            try:
                for side in ("old", "new"):
                    (stage / side).mkdir(parents=True)
                with ExitStack() as stack:
                    yield [stack.enter_context(_standing_in(stage / "new" / name, folder / name)) for name in names]
                if _prepare_links(stage, every):
                    for name in every:
                        (stage / "links" / name).replace(folder / name)
                    (stage / "next").replace(stage / "switch")
                else:
                    _move_in_turn(stage, every, names)
            finally:
                try:
                    _settle(stage)
                finally:  # Again, in case Ctrl-C came just then.
                    _settle(stage)


def _encoded(content: bytes | str) -> bytes:
    return content.encode() if isinstance(content, str) else content


@contextmanager
def _explained(path: PathLike) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise InputError(
            f"Cannot write {path}: {error.strerror or error}. Choose a writable place with free space."
        ) from error


@contextmanager
def _standing_in(scratch: Path, target: Path) -> Iterator[Path]:
    """Yield `scratch` to be written, private until it takes the owner, mode and access lists of any old `target`."""
    old = target.stat() if target.exists() else None
    if old and not target.is_file():
        raise InputError(f"Cannot write {target}: it is not an ordinary file. Choose another name.")
    scratch.touch(0o600 if old else 0o666)
    yield scratch
    with scratch.open("r+b") as written:
        os.fsync(written.fileno())
    if old:
        with suppress(OSError):  # Some file systems have no modes.
            shutil.copystat(target, scratch)
            os.utime(scratch)
            if sys.platform != "win32":  # Anyone may keep a group that they are in, but only root another owner.
                os.chown(scratch, old.st_uid if os.geteuid() == 0 else -1, old.st_gid)


@contextmanager
def _locked(folder: Path) -> Iterator[None]:
    """Wait for any other writer in the folder, where the file system has such locks."""
    with ExitStack() as stack:
        if sys.platform != "win32":
            import fcntl

            with suppress(OSError):
                handle = os.open(folder, os.O_RDONLY)
                stack.callback(os.close, handle)
                fcntl.flock(handle, fcntl.LOCK_EX)
        yield


def _prepare_links(stage: Path, names: Sequence[str]) -> bool:
    """Make the switch and a link through it for each name, in the stage. Return whether the file system allows it."""
    if sys.platform == "win32":  # It cannot rename over a link to a folder.
        return False
    try:
        (stage / "switch").symlink_to("old")
        (stage / "next").symlink_to("new")
        (stage / "links").mkdir()
        for name in names:
            (stage / "links" / name).symlink_to(Path(stage.name, "switch", name))
            if (current := stage.parent / name).exists():
                (stage / "old" / name).hardlink_to(current.resolve())
    except OSError:
        return False
    return True


def _move_in_turn(stage: Path, old: Sequence[str], new: Sequence[str]) -> None:
    """Without links, move every old file out before any new one comes in, and undo it all on a failure."""
    folder, aside = stage.parent, stage / "aside"
    aside.mkdir()
    # The first file is the last to go and the first to come, as it may list the others.
    moves = [(folder / name, aside / name) for name in reversed(old) if os.path.lexists(folder / name)]
    moves += [(stage / "new" / name, folder / name) for name in new]
    begun = []
    try:
        for source, place in moves:
            begun.append((source, place))
            source.replace(place)
    except BaseException:
        for source, place in reversed(begun):
            if not os.path.lexists(source):
                place.replace(source)
        raise


def _settle(stage: Path) -> None:
    """Put in each link's place the file that it shows, old or new, and remove the stage."""
    if not stage.exists():
        return
    for path in list(stage.parent.iterdir()):
        if path.is_symlink() and path.readlink() == Path(stage.name, "switch", path.name):
            if (shown := stage / "switch" / path.name).exists():
                shown.replace(path)
            else:
                path.unlink()
    shutil.rmtree(stage)
