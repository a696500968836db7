"""Turn an outside study's evidence into constraints on a joint model.

With relatives or structure, there are two things that the study may have measured. If it corrected for them, or
had none, its z-scores are like those of the whitened rows. If it shares the cohort's structure and left it in, they
also hold the background's covariance with each variant. The one that better predicts the z-scores is used.
"""

import numpy as np

from affinfer.arrays import Matrix
from affinfer.constraints.marginal import marginal_constraints
from affinfer.constraints.value import Constraints
from affinfer.genetics.joint import JointModel
from affinfer.genetics.outside import Evidence
from affinfer.kernels.linalg import nonzero

_MIXED_SCALE_DOUBT = 0.1
"""Whitening changes the scale of a z-score by an amount that depends on each study's own relatives."""
_MIXED_ALLOWANCE = 1.5
"""Whitening leaves relatives' genotypes somewhat alike, so their LD is noisier than their number suggests."""


def gwas_constraints(model: JointModel, evidence: Evidence) -> Constraints:
    def constraints(covariance: Matrix, **doubt: float) -> Constraints:
        terms = model.variants.variants.name.tolist()
        return marginal_constraints(covariance, df, evidence.marginals, terms, evidence.contradicted, **doubt)

    plain, df = model.adjusted_covariance(model.plain_rows)
    if not model.heritability:
        return constraints(plain)
    whitened = model.adjusted_covariance(model.design.rows)[0]
    inverse = np.linalg.pinv(whitened[:-1, :-1], rtol=1e-10, hermitian=True)
    beta, rank = inverse @ whitened[:-1, -1], np.vdot(inverse, whitened[:-1, :-1])
    variance = (whitened[-1, -1] - beta @ whitened[:-1, -1]) * df / max(df - rank, 1)

    corrected = constraints(whitened, scale_doubt=_MIXED_SCALE_DOUBT)
    assert corrected.covariance is not None
    corrected = corrected.replace(covariance=_MIXED_ALLOWANCE * corrected.covariance)
    uncorrected = _without_background(constraints(plain), plain, whitened, model.heritability, variance / df)
    shared = set(corrected.labels or ()) & set(uncorrected.labels or ())

    def log_density(candidate: Constraints, outcome_variance: float) -> float:
        """Of the outside correlations, given the cohort's own estimates."""
        assert candidate.covariance is not None
        rows = np.flatnonzero([label in shared for label in candidate.labels or ()])
        A, gaps = candidate.A[rows], (candidate.c - candidate.A @ beta)[rows]
        total = A @ inverse @ A.T * (variance / df) + candidate.covariance[np.ix_(rows, rows)]
        return -float(np.linalg.slogdet(total / outcome_variance)[1] + gaps @ np.linalg.solve(total, gaps)) / 2

    if log_density(corrected, whitened[-1, -1]) >= log_density(uncorrected, plain[-1, -1]):
        return corrected
    note = "The GWAS looks as if it shares this cohort's structure and was not corrected for it. That was allowed for."
    return uncorrected.replace(notes=(*uncorrected.notes, note))


def _without_background(
    constraints: Constraints, plain: Matrix, whitened: Matrix, heritability: float, unit_variance: float
) -> Constraints:
    """Subtract the variants' covariance with the predicted background, whose error is independent of y.

    That covariance is D·[−β, 1] for D = plain − (1 − h²)·whitened. `unit_variance` is σ²/n.
    """
    assert constraints.terms is not None and constraints.labels is not None and constraints.covariance is not None
    place = {term: j for j, term in enumerate(constraints.terms)}
    rows = [place[label] for label in constraints.labels]
    sd = nonzero(np.sqrt(plain.diagonal()))[rows, None]
    D = (plain - (1 - heritability) * whitened)[rows] / sd
    # The prediction has an error, and the cohort's own covariance with the background has sampling noise.
    error = unit_variance * ((1 - heritability) * D + heritability * plain[rows] / sd)[:, rows] / sd.T
    return constraints.replace(
        A=constraints.A - D[:, :-1], c=constraints.c - D[:, -1], covariance=constraints.covariance + error
    )
