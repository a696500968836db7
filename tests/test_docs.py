"""Run the manual's examples: each page's Python blocks and `affinfer` commands, in order, in an empty folder.

A block marked `output` quotes lines that the block before it prints.
"""

import re
import shlex
import sys
from pathlib import Path

import matplotlib.pyplot as plt
import pytest

import affinfer as af
from affinfer.cli import main
from affinfer.studies import STUDIES

ROOT = Path(__file__).resolve().parents[1]
BLOCK = re.compile(r"^```(python|sh|output|json)\n(.*?)^```", re.DOTALL | re.MULTILINE)
NUMBER = re.compile(r"-?\b\d+(?:\.\d+)?(?:e-\d+)?\b")
EXTRAS = ("bgen", "cyvcf2", "dask", "distributed", "maketables", "pgenlib", "sklearn")


def blocks(page):
    return BLOCK.findall(page.read_text(encoding="utf-8"))


def run_commands(code):
    for line in code.replace("\\\n", " ").splitlines():
        if line.startswith("affinfer "):
            with pytest.raises(SystemExit) as stop:
                main(shlex.split(line, comments=True)[1:])
            assert not stop.value.code, line


def parsed(line):
    return NUMBER.sub("#", line).split(), [float(number) for number in NUMBER.findall(line)]


def assert_quoted(quotation, printed, tolerance):
    lines = [parsed(line) for line in printed.splitlines()]
    for line in filter(str.strip, quotation.splitlines()):
        words, numbers = parsed(line)
        assert (words, pytest.approx(numbers, rel=tolerance, abs=1e-15)) in lines, f"{line}\nis not in\n{printed}"


PAGES = [page for page in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))] if blocks(page)]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_examples_run_and_print_what_is_quoted(page, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    plt.switch_backend("agg")
    if page.name.startswith(("README", "tutorial")):  # These must need no extra.
        for name in EXTRAS:
            monkeypatch.setitem(sys.modules, name, None)
    names, printed = {}, ""
    for language, code in blocks(page):
        if language == "python":
            exec(compile(code, page.name, "exec"), names)
        elif language == "sh":
            run_commands(code)
        elif language == "json":
            Path("shown.json").write_text(code)
            assert len(af.Constraints.read("shown.json"))
        else:  # The GWAS is fitted by sampling in single precision, which can differ between processors.
            assert_quoted(code, printed, tolerance=0.05 if "genetics" in page.name else 1e-3)
        printed = capsys.readouterr().out
    plt.close("all")


def test_every_call_and_study_in_the_map_of_the_sources_exists():
    page, names = ROOT / "docs" / "experiments.md", {}
    exec(blocks(page)[0][1], names)
    rows = "\n".join(line for line in page.read_text(encoding="utf-8").splitlines() if line.startswith("|"))
    calls, studies = re.findall(r"`((?:af|setting)\.[^`]+)`", rows), re.findall(r"\| \[?`([\w-]+)`[] ]", rows)
    assert min(len(calls), len(studies)) > 10
    assert all(eval(call, names) is not None for call in calls)
    assert set(studies) <= set(STUDIES)
