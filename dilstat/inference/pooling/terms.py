"""The coefficients of a meta-regression, and the test of each of its terms.

Both use the small-sample distributions of a normal linear model, which are exact for large studies.
"""

import numpy as np

from dilstat.inference.pooling.estimates import Estimates, RandomEffectsFit
from dilstat.inference.pooling.studies import PROPORTIONS, Binomials
from dilstat.numerics.arrays import Array
from dilstat.numerics.distributions import MIN_PVALUE

TESTED_LOGITS = (*PROPORTIONS, "apparent_accuracy")  # the last is the previous two together
_TESTED_MASKS = np.vstack([np.eye(3, dtype=bool), [False, True, True]])


def compute_coefficient_table(estimates: Estimates, alpha: float) -> Array:
    """Return (estimate, standard error, lower, upper, p-value), in shape (3, design columns, 5).

    The standard error is that of maximum likelihood. With k studies and p coefficients, intervals
    and p-values multiply it by sqrt(k / (k - p)), and use Student's t on k - p degrees of freedom.
    A coefficient that the studies do not determine is NaN.
    """
    from scipy.special import stdtr, stdtrit

    regression = estimates.regression
    assert regression
    values, errors = regression.compute_coefficients(np.array(estimates.mean))
    df = np.where(regression.has_slopes, regression.df, np.nan)
    values, errors = (np.where(regression.has_slopes, x, np.nan) for x in (values, errors))
    adjusted_errors = errors * np.sqrt(regression.study_counts / df)
    margins = stdtrit(df, 1 - alpha / 2) * adjusted_errors
    pvalues = np.maximum(2 * stdtr(df, -abs(values) / adjusted_errors), MIN_PVALUE)
    return np.array([values, errors, values - margins, values + margins, pvalues]).T


def run_term_tests(estimates: Estimates, binomials: Binomials) -> Array:
    """Return (deviance, its df, p-value, F, denominator df), in shape (terms, TESTED_LOGITS, 5).

    For a term of q columns in m <= 2 logits, k studies and v residual degrees of freedom, Wilks's
    lambda is exp(-deviance / k). So (exp(deviance / (k m)) - 1) (v - m + 1) / q has the F
    distribution on m q and m (v - m + 1) degrees of freedom.
    """
    from scipy.special import fdtrc

    regression = estimates.regression
    assert regression
    design = regression.design.drop_target()
    column_indices = np.arange(1, design.matrix.shape[1])
    in_term = np.array([np.isin(column_indices, columns) for columns in design.terms.values()])
    is_zero = in_term[:, None, :, None] & _TESTED_MASKS[:, None]
    fit = RandomEffectsFit(binomials.successes, binomials.failures, design)
    deviances = fit.compute_slope_deviances(is_zero.reshape(-1, *is_zero.shape[2:]))
    deviances = deviances.reshape(is_zero.shape[:2])
    deviances[:, (_TESTED_MASKS & ~fit.has_slopes).any(1)] = np.nan
    k, v = (np.where(_TESTED_MASKS, x, np.inf).min(1) for x in (fit.study_counts, fit.df))
    q, m = in_term.sum(1, keepdims=True), _TESTED_MASKS.sum(1)
    statistics = np.expm1(deviances / (k * m)) * (v - m + 1) / q
    denominator_df = np.where(np.isnan(deviances), np.nan, m * (v - m + 1))
    pvalues = np.maximum(fdtrc(m * q, denominator_df, statistics), MIN_PVALUE)
    return np.stack([deviances, m * q, pvalues, statistics, denominator_df], axis=-1)
