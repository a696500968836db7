"""Switch off one hand-set constant at a time, and print what each study measures with it and without.

uv run python benchmarks/ablation.py [AREA [PATTERN]]

Each `constants_AREA.py` has a list `SWITCHES`. A constant's own docstring quotes the figures that justify it.
"""

import re
import sys
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cache
from importlib import import_module
from pathlib import Path
from unittest.mock import patch

Study = Callable[[], Mapping[str, float]]


@dataclass(frozen=True)
class Switch:
    constant: str
    """Its path below the package, such as `estimators.sparse.linear._LARGE`."""
    off: object
    """A value at which it has no effect."""
    study: Study
    """It is seeded, so that both runs meet the same data."""


@cache
def _as_shipped(study: Study) -> Mapping[str, float]:
    return study()


def report(switch: Switch) -> str:
    on = _as_shipped(switch.study)
    with patch(f"affinfer.{switch.constant}", switch.off):
        off = switch.study()
    return f"{switch.constant}: " + "; ".join(f"{name} {on[name]:.3f} -> {off[name]:.3f}" for name in on)


def main(area: str = "*", pattern: str = "") -> None:
    for path in sorted(Path(__file__).parent.glob(f"constants_{area}.py")):
        for switch in import_module(path.stem).SWITCHES:
            if re.search(pattern, switch.constant):
                print(report(switch), flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
