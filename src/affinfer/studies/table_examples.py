"""The simulated tables of the econometrics and trial tutorials. The tutorials quote the true values used here."""

from pathlib import Path

import numpy as np
import pandas as pd
from scipy.special import expit
from scipy.stats import linregress


def write_econometrics(folder: Path) -> None:
    rng = np.random.default_rng(0)
    _save(_firms(rng), folder / "firms.csv")
    _save(_states(rng), folder / "states.csv")


def write_trial(folder: Path) -> None:
    rng = np.random.default_rng(0)
    _save(_patients(rng, 800, treated_share=0.5), folder / "trial.csv")
    _save(_patients(rng, 3, treated_share=0)[["id", "age", "sex", "baseline"]], folder / "new_patients.csv")
    untreated = _patients(rng, 5000, treated_share=0)
    line = linregress(untreated["baseline"], untreated["walk"])
    published = {
        "term": ["Intercept", "baseline"],
        "estimate": [line.intercept, line.slope],
        "std_error": [line.intercept_stderr, line.stderr],
    }
    _save(pd.DataFrame(published), folder / "earlier_study.csv")


def _firms(rng: np.random.Generator, n: int = 150) -> pd.DataFrame:
    """Return a Cobb-Douglas cost function's data. Small firms' costs are the noisier, as in real cross-sections."""
    log_output = rng.normal(6.5, 1.5, n)
    log_prices = rng.normal([0.7, 5.0, 3.2], [0.15, 0.12, 0.3], (n, 3))
    noise = 0.2 * np.exp(-0.25 * (log_output - 6.5)) * rng.normal(size=n)
    log_cost = -4 + 0.8 * log_output + log_prices @ [0.35, 0.15, 0.5] + noise
    columns = ["cost", "output", "labour", "capital", "fuel"]
    return pd.DataFrame(np.exp(np.column_stack([log_cost, log_output, log_prices])), columns=columns)


def _states(rng: np.random.Generator, states: int = 48, years: int = 10) -> pd.DataFrame:
    """Return a panel in which states with more deaths set higher taxes, so that pooled least squares is biased."""
    level = rng.normal(size=(states, 1))
    tax = 2 + 0.3 * level + 0.1 * rng.normal(size=(states, years)).cumsum(axis=1)
    unemployment = rng.uniform(4, 10, (states, years))
    noise = 0.08 * rng.normal(size=(states, years)).cumsum(axis=1)
    deaths = 4 + 0.5 * level + 0.1 * rng.normal(size=years) - 0.5 * tax - 0.05 * unemployment + noise
    state, year = np.indices((states, years)).reshape(2, -1)
    measured = {"deaths": deaths.ravel(), "tax": tax.ravel(), "unemployment": unemployment.ravel()}
    return pd.DataFrame({"state": state + 1, "year": year + 2010} | measured)


def _patients(rng: np.random.Generator, n: int, treated_share: float) -> pd.DataFrame:
    """Return a trial of a drug that helps most those who could walk least at baseline."""
    treated, age = rng.random(n) < treated_share, rng.integers(45, 86, n)
    baseline = np.round(350 - 2 * (age - 65) + rng.normal(0, 65, n))
    effect = 20 - 0.2 * (baseline - 350)
    walk = 70 + 0.8 * baseline - 0.5 * (age - 65) + treated * effect + rng.normal(0, 40, n)
    risk = expit(-0.7 + 0.03 * (age - 65) - 0.005 * (baseline - 350) - 0.6 * treated)
    columns = {
        "id": [f"P{number + 1:03}" for number in range(n)],
        "arm": np.where(treated, "drug", "placebo"),
        "age": age,
        "sex": rng.choice(["female", "male"], n),
        "baseline": baseline,
        "walk": np.round(walk),
        "admitted": np.where(rng.random(n) < risk, "yes", "no"),
        "true_effect": effect,
    }
    return pd.DataFrame(columns)


def _save(table: pd.DataFrame, path: Path) -> None:
    table.to_csv(path, index=False, float_format="%.5g", lineterminator="\n")
