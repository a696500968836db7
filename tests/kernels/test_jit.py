from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext

import numba
import pytest

from affinfer.kernels.jit import compiled
from affinfer.progress import tracking


def double(x):
    return 2 * x


@pytest.mark.parametrize("suffix", [".nbi", ".nbc"])
@pytest.mark.parametrize("kept", [0, 40])
def test_a_damaged_cache_is_written_afresh(tmp_path, monkeypatch, suffix, kept):
    monkeypatch.setattr(numba.config, "CACHE_DIR", str(tmp_path))
    compiled(double)(1)
    (file,) = tmp_path.rglob(f"*{suffix}")
    file.write_bytes(file.read_bytes()[:kept])
    assert compiled(double)(2) == 4
    again = compiled(double)
    assert again(3) == 6 and again.stats.cache_hits


def test_only_a_compilation_is_announced(tmp_path, monkeypatch):
    monkeypatch.setattr(numba.config, "CACHE_DIR", str(tmp_path))
    labels = []
    with tracking(lambda label, _: nullcontext(labels.append(label))), ThreadPoolExecutor(1) as pool:
        for _ in range(2):
            pool.submit(compiled(double), 1).result()
    assert labels == ["Compiling, on first use only"]
