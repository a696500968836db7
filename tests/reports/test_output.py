import csv
import io
import json
from decimal import Decimal
from pathlib import Path

import numpy as np
import pytest

from affinfer import Inference, InputError
from affinfer.display.summary import Summary
from affinfer.reports.content import Report, ReportTable, Section
from affinfer.reports.formats import csv_text
from affinfer.reports.output import write_report
from affinfer.reports.terminal import report_text

NAMES = ("=1+1", "<script>alert(1)</script>", "$\\x$ {{ 7 * 7 }}", 'größe, "m"', "a\x1b[2J", "long" * 15)
ESTIMATE = np.array([-1 / 3, 40, 1e-200, np.nan, 2, -1.23456e-100])


@pytest.fixture(scope="module")
def report():
    inference = Inference.of(NAMES, ESTIMATE, np.array([1, 1, 1, np.nan, 0, 1.23456e-100]), np.inf)
    section = Section(NAMES[1], NAMES[1], ((NAMES[1], NAMES[1]),), lambda ax: ax.plot([1]), {NAMES[1]: NAMES})
    summary = Summary(NAMES[1], (("Rows", NAMES[1]),), (NAMES[1],))
    return Report(
        summary,
        {"sigma": np.float64("nan"), "n_obs": np.int64(3)},
        (ReportTable("coefficients", inference),),
        (section,),
    )


@pytest.fixture(scope="module")
def folder(report, tmp_path_factory):
    folder = tmp_path_factory.mktemp("report")
    write_report(report.with_origin(NAMES[1], {"table": Path("a.csv")}), folder)
    return folder


def test_csv_is_exact_and_safe_in_a_spreadsheet(folder):
    rows = list(csv.DictReader(io.StringIO((folder / "coefficients.csv").read_text("utf-8"))))
    assert [row["term"] for row in rows] == ["'=1+1", *NAMES[1:4], "a\\x1b[2J", NAMES[5]]
    np.testing.assert_array_equal([float(row["estimate"]) for row in rows], ESTIMATE)
    # 2·Φ(−40), from Mills' ratio.
    assert float(Decimal(rows[1]["p_value"]) / Decimal("7.3118e-350")) == pytest.approx(1, rel=1e-4)


def test_only_text_that_would_run_is_quoted():
    cells = ["-", "-9", "-a + b", "+1+cmd", " @x", -2.5]
    assert csv_text({"x": cells}).split("\n")[1:-1] == ["-", "-9", "'-a + b", "'+1+cmd", "' @x", "-2.5"]


def test_json_is_strict(folder):
    record = json.loads((folder / "fit.json").read_text(), parse_constant=pytest.fail)
    assert (record["sigma"], record["n_obs"], record["options"]) == (None, 3, {"table": "a.csv"})
    assert tuple(row["term"] for row in record["coefficients"]) == NAMES
    assert record["coefficients"][1]["log10_p"] == pytest.approx(-349.136, abs=1e-3)


def test_the_page_is_escaped_and_self_contained(folder):
    page = (folder / "report.html").read_text("utf-8")
    assert "&lt;script&gt;" in page
    assert "<script" not in page
    assert NAMES[2] in page
    assert page.count(" src=") == page.count(' src="data:image/png') == 2
    assert "1 of 4 terms, and 1 after Holm" in page


def test_the_terminal_fits_80_columns(report):
    text = report_text(report)
    assert max(map(len, text.splitlines())) <= 80
    assert "\x1b" not in text
    assert "7.3e-350" in text


def test_a_long_table_shows_its_strongest_terms():
    inference = Inference.of([f"x{j}" for j in range(100)], np.arange(100.0), np.ones(100), np.inf)
    lines = report_text(Report(Summary("Title"), {}, (ReportTable("coefficients", inference),))).splitlines()
    assert [line.split()[0] for line in lines[-20:]] == [f"x{j}" for j in range(99, 79, -1)]


def test_a_failed_write_leaves_earlier_results_intact(report, tmp_path):
    write_report(report, tmp_path)
    (tmp_path / "coefficients.csv").write_text("earlier")
    (tmp_path / "report.html").unlink()
    (tmp_path / "report.html").mkdir()
    before = set(tmp_path.iterdir())
    with pytest.raises(InputError, match=r"report\.html"):
        write_report(report, tmp_path)
    assert (tmp_path / "coefficients.csv").read_text() == "earlier"
    assert set(tmp_path.iterdir()) == before
