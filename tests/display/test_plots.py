from dataclasses import replace
from functools import partial

import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure

import affinfer as af
from affinfer import Inference
from affinfer.display.plots import effects_plot, interval_plot, png


def normal(estimate, std_error=1.0, terms=None, **options):
    estimate = np.array(estimate, dtype=float)
    terms = terms or [f"x{j}" for j in range(len(estimate))]
    return Inference.of(terms, estimate, std_error * np.ones(len(estimate)), np.inf, **options)


def dots(ax):
    return {line.get_label(): line.get_xdata().tolist() for line in ax.lines if line.get_marker() == "o"}


def test_terms_are_ordered_and_marked():
    inference = normal([9, 5, -2.1, 0.5, np.nan, 1], [1, 1, 1, 1, np.nan, 0], ["Intercept", *"abcde"])
    ax = replace(inference, alone=normal([1, 2, 3, 4, 5, 6])).plot(Figure().add_subplot())
    assert [label.get_text() for label in ax.get_yticklabels()] == ["b", "c", "e", "a"]
    assert dots(ax) == {
        "These data alone": [3, 4, 6, 2],
        "Not significant (1)": [0.5],
        "Significant before Holm only (1)": [-2.1],
        "Significant after Holm (1)": [5],
        "Known exactly (1)": [1],
    }


def test_an_adjustment_that_was_made_is_the_one_shown():
    ax = interval_plot(normal([2.1, 2.1, 2.1]).adjust("bh"), Figure().add_subplot())
    assert list(dots(ax)) == ["Significant after Benjamini-Hochberg (3)"]


def test_simultaneous_intervals_are_marked_before_and_after_their_own_adjustment():
    X = np.linalg.qr(np.random.default_rng(0).normal(size=(1000, 11)))[0]
    t = np.array([6, 2.2, *[0] * 8])
    fit = af.fit(X[:, :10], X @ np.append(t, np.sqrt(990)), intercept=False, vcov="classical")
    ax = fit.coefficients(simultaneous=True).plot(Figure().add_subplot())
    assert list(dots(ax)) == ["Not significant (8)", "Significant before max-t only (1)", "Significant after max-t (1)"]


def test_ratios_and_probabilities_are_judged_against_their_own_null_values():
    even = pd.DataFrame({"treated": [0, 0, 1, 1] * 50, "y": [0, 1] * 100})
    ratios = af.trial_effects("y ~ 1", even, "treated", family="binomial").ratios
    chances = af.fit("y ~ treated", even, family="binomial").predict(even.head(2))
    for result, null_value in ((ratios, 1), (chances, 0.5)):
        ax = result.plot(Figure().add_subplot())
        assert list(dots(ax)) == ["Not significant (2)"]
        assert list(ax.lines[-1].get_xdata()) == [null_value] * 2


def test_very_many_intervals_are_merged_without_losing_their_extent():
    inference = normal(np.linspace(-1, 1, 50_000))
    ends = interval_plot(inference, Figure().add_subplot()).lines[0].get_ydata()
    assert len(ends) < 5000
    assert (np.nanmin(ends), np.nanmax(ends)) == (inference.conf_low.min(), inference.conf_high.max())


@pytest.mark.parametrize(
    "inference",
    [
        normal([6, 1], terms=["$\\nonsense$", "価格"]),
        normal(np.arange(50), terms=[f"$\\nonsense{j}$" for j in range(50)]),
        normal([1, 3], alternative="greater"),
        normal([np.nan]),
        normal([0], 0, ["Intercept"]),
        normal([]),
    ],
    ids=["odd names", "odd labels", "one-sided", "unidentified", "known", "empty"],
)
def test_awkward_results_are_drawn(inference):
    assert png(partial(interval_plot, inference)).startswith(b"\x89PNG")


def test_effects_are_coloured_by_recommendation():
    ax = effects_plot(normal([3, 0, -3]), ["treatment", "unclear", "control"], 0.25, Figure().add_subplot())
    assert list(dots(ax).values()) == [[0], [-3], [3]]
    assert (ax.lines[-1].get_label(), ax.lines[-1].get_xdata()[0]) == ("Average effect", 0.25)
