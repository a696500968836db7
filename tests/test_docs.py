"""Run the manual's examples: each page's Python blocks and `affinfer` commands, in order."""

import re
import shlex
from pathlib import Path

import matplotlib.pyplot as plt
import pytest

from affinfer.cli import main

ROOT = Path(__file__).resolve().parents[1]
BLOCK = re.compile(r"^```(python|sh)\n(.*?)^```", re.DOTALL | re.MULTILINE)


def steps(page):
    for language, code in BLOCK.findall(page.read_text(encoding="utf-8")):
        if language == "python":
            yield code
        else:
            lines = code.replace("\\\n", " ").splitlines()
            yield from (shlex.split(line, comments=True)[1:] for line in lines if line.startswith("affinfer "))


PAGES = [page for page in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))] if any(steps(page))]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_examples_run(page, request, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    plt.switch_backend("agg")
    if any("data/" in str(step) for step in steps(page)):
        (tmp_path / "data").symlink_to(request.getfixturevalue("shared"))
    names = {}
    for step in steps(page):
        if isinstance(step, str):
            exec(compile(step, page.name, "exec"), names)
        else:
            with pytest.raises(SystemExit) as stop:
                main(step)
            assert not stop.value.code, step
    plt.close("all")
