"""Run the benchmarks beside their peers, and print a table for each area.

uv run --group benchmarks python benchmarks/run.py [AREA ...]
"""

import os
import sys
from importlib import import_module
from pathlib import Path

from timing import Result


def duration(seconds: float) -> str:
    return f"{seconds * 1000:.3g} ms" if seconds < 0.9995 else f"{seconds:.3g} s"


def ratio(value: float) -> str:
    """Return `12× faster`, or for a yardstick that cannot be beaten, `2.5× its time`."""
    size = max(value, 1 / value)
    return f"{size:,.0f}×" * (size >= 20) + f"{size:.1f}×" * (size < 20) + (" faster" if value >= 1 else " its time")


def row(result: Result) -> str:
    reached = result.peer_seconds / result.seconds
    goal = "" if result.goal is None else ratio(result.goal) + ("" if reached >= result.goal else ", **missed**")
    work = result.work + (f" ({result.remark})" if result.remark else "")
    cells = (work, duration(result.seconds), result.peer, duration(result.peer_seconds), ratio(reached), goal)
    return "| " + " | ".join(cells) + " |"


def main(areas: list[str]) -> None:
    for area in areas or sorted(path.stem.removeprefix("bench_") for path in Path(__file__).parent.glob("bench_*.py")):
        module = import_module(f"bench_{area}")
        print(f"\n## {area.replace('_', ' ').capitalize()}\n")
        print("| Work | affinfer | Peer | Its time | Ratio | Goal |\n|---|--:|---|--:|--:|---|")
        for result in module.run():
            print(row(result), flush=True)


if __name__ == "__main__":
    # These pin OpenBLAS to older instructions, for us and for the peers alike. It reads them when it loads.
    for name in ("OPENBLAS_CORETYPE", "OPENBLAS_L2_SIZE"):
        os.environ.pop(name, None)
    main(sys.argv[1:])
