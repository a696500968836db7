import subprocess
import sys

import numpy as np
import pytest

import affinfer as af
from affinfer import limits
from affinfer.limits import require_memory

MIB = 2**20


def test_a_job_beyond_memory_is_refused_with_its_size():
    with pytest.raises(af.InputError, match=r"needs about 1,048,576\.0 GiB.*Use less"):
        require_memory(2**50, "This job", "Use less.")
    with pytest.raises(af.InputError, match="GiB"):
        af.fit("y ~ C(a):C(b):C(c)", {name: np.arange(2000.0) for name in "yabc"})


@pytest.mark.skipif(sys.platform != "linux", reason="Only Linux enforces these limits")
@pytest.mark.parametrize(("limit", "flag"), [("AS", "-v"), ("DATA", "-d")])
def test_ulimit(limit, flag):
    code = f"""
import resource
from affinfer.limits import require_memory
resource.setrlimit(resource.RLIMIT_{limit}, (300 * 2**20, 300 * 2**20))
require_memory(100 * 2**20, "A small job", "")
require_memory(299 * 2**20, "A large job", "")
"""
    error = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True).stderr.splitlines()[-1]
    assert "A large job needs about 299 MiB" in error and f"`ulimit {flag}`" in error


@pytest.mark.parametrize(
    ("membership", "mount", "limit", "use", "cache"),
    [
        ("0::/job/step", "", "memory.max", "memory.current", "inactive_file"),
        ("4:memory:/job/step\n0::/", "memory", "memory.limit_in_bytes", "memory.usage_in_bytes", "total_inactive_file"),
    ],
)
@pytest.mark.parametrize("level", ["job", ""], ids=["a job above its step", "a container's root"])
def test_control_groups(tmp_path, monkeypatch, membership, mount, limit, use, cache, level):
    (tmp_path / "own").write_text(membership)
    for group, most in (("job/step", "max"), (level, 500 * MIB)):
        folder = tmp_path / mount / group
        folder.mkdir(parents=True, exist_ok=True)
        for name, text in {limit: most, use: 450 * MIB, "memory.stat": f"{cache} {100 * MIB}"}.items():
            (folder / name).write_text(f"{text}\n")
    monkeypatch.setattr(limits, "_OWN_GROUPS", tmp_path / "own")
    monkeypatch.setattr(limits, "_GROUPS", tmp_path)
    require_memory(140 * MIB, "This", "")
    with pytest.raises(af.InputError, match="150 MiB is free in this container"):
        require_memory(160 * MIB, "This", "")


@pytest.mark.parametrize("asked", [{"MEM_PER_NODE": "100"}, {"MEM_PER_CPU": "25", "CPUS_ON_NODE": "4"}])
def test_slurm(monkeypatch, asked):
    for name, value in asked.items():
        monkeypatch.setenv(f"SLURM_{name}", value)
    with pytest.raises(af.InputError, match="Slurm"):
        require_memory(101 * MIB, "This", "")
