import errno
from pathlib import Path

import numpy as np
import pytest

import affinfer as af
from affinfer.files import write_files
from affinfer.limits import require_memory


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


def test_a_job_beyond_memory_is_refused_with_its_size():
    with pytest.raises(af.InputError, match=r"needs about 1,048,576\.0 GiB.*Use less"):
        require_memory(2**50, "This job", "Use less.")
    with pytest.raises(af.InputError, match="GiB"):
        af.fit("y ~ C(a):C(b):C(c)", {name: np.arange(2000.0) for name in "yabc"})
