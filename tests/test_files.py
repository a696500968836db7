import errno
import os
import shutil
import stat
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

import pytest

import affinfer as af
from affinfer.files import write_file, write_files


@pytest.mark.parametrize("fault", [OSError(errno.ENOSPC, "No space left on device"), KeyboardInterrupt()])
def test_a_failed_write_leaves_earlier_results(tmp_path, monkeypatch, fault):
    paths = [tmp_path / "a", tmp_path / "b"]
    write_files(dict.fromkeys(paths, "old"))
    write_bytes = Path.write_bytes

    def fail_on_the_second(path, content):
        write_bytes(path, content[:3])
        if content == b"second":
            raise fault

    monkeypatch.setattr(Path, "write_bytes", fail_on_the_second)
    with pytest.raises((af.InputError, KeyboardInterrupt)):
        write_files({paths[0]: "first", paths[1]: "second"})
    assert {path.name: path.read_text() for path in tmp_path.iterdir()} == {"a": "old", "b": "old"}


OLD, NEW = {"a": "old", "b": "old", "c": "old", "mine": "kept"}, {"a": "new", "b": "new", "d": "new", "mine": "kept"}


def shown(folder):
    return {path.name: path.read_text() for path in folder.glob("[!.]*") if path.exists()}


def rerun(folder):
    write_files({folder / name: "new" for name in "abd"}, lambda: ["c"])


def assert_tidy(folder, expected):
    assert {path.name: path.is_symlink() or path.read_text() for path in folder.iterdir()} == expected


@pytest.fixture
def folder(tmp_path):
    write_files({tmp_path / "out" / name: text for name, text in OLD.items()})
    return tmp_path / "out"


def test_a_kill_after_any_rename_leaves_one_whole_set_that_the_next_write_tidies(folder, monkeypatch):
    copies, rename = [], Path.replace

    def rename_and_copy(source, target):
        rename(source, target)
        copies.append(shutil.copytree(folder, folder.with_name(str(len(copies))), symlinks=True))

    with monkeypatch.context() as patch:
        patch.setattr(Path, "replace", rename_and_copy)
        rerun(folder)
    seen = [shown(copy) for copy in copies]
    assert OLD in seen and NEW in seen and all(each in (OLD, NEW) for each in seen)
    for copy in copies:
        rerun(copy)
        assert_tidy(copy, NEW)


@pytest.mark.parametrize("links", [True, False])
@pytest.mark.parametrize("step", range(8))
def test_ctrl_c_after_any_rename_leaves_one_whole_set(folder, monkeypatch, links, step):
    renames, rename = iter(range(100)), Path.replace

    def rename_and_interrupt(source, target):
        rename(source, target)
        if next(renames) == step:
            raise KeyboardInterrupt

    def unsupported(*_):
        raise OSError(errno.EPERM, "Operation not permitted")

    monkeypatch.setattr(Path, "replace", rename_and_interrupt)
    if not links:
        monkeypatch.setattr(Path, "symlink_to", unsupported)
    with suppress(KeyboardInterrupt):
        rerun(folder)
    assert_tidy(folder, OLD if shown(folder)["a"] == "old" else NEW)


def test_writers_take_turns(folder):
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda run: write_files({folder / name: str(run) for name in "abc"}), range(20)))
    assert len({(folder / name).read_text() for name in "abc"}) == 1


def test_permissions_are_kept(folder):
    modes = {"a": 0o600, "b": 0o440, "mine": 0o660}
    for name, mode in modes.items():
        (folder / name).chmod(mode)
        os.utime(folder / name, (0, 0))
    rerun(folder)
    write_file(folder / "mine", "again")
    found = {name: (folder / name).stat() for name in modes}
    assert {name: stat.S_IMODE(each.st_mode) for name, each in found.items()} == modes
    assert all(each.st_mtime > 0 for each in found.values())


def test_constraints_replace_only_constraints(tmp_path):
    (tmp_path / "cohort.bim").write_text("mine")
    (tmp_path / "link.json").symlink_to("cohort.bim")
    for name in ("cohort.bim", "link.json"):
        with pytest.raises(af.InputError, match="not a constraints file"):
            af.Constraints([[1.0]], [1]).write(tmp_path / name)
    assert (tmp_path / "cohort.bim").read_text() == "mine"
    for value in (1, 2):
        af.Constraints([[1.0]], [value]).write(tmp_path / "c.json")
    assert af.Constraints.read(tmp_path / "c.json").c == [2]
