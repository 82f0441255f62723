"""The notes and panels of a pool whose mean logits depend on covariates or on each study's s."""

from collections import Counter
from itertools import compress

import numpy as np

from dilstat.inference.pooling.pool import Pool
from dilstat.report import numbers, wording
from dilstat.report.explanations import POOLED_PROPORTION_TITLES
from dilstat.report.panel import Panel

COEFFICIENTS_NOTE = (
    "Coefficients are on the logit scale of the apparent values, so they also reflect the "
    "prevalence and the reference's errors. Each term is tested by a likelihood ratio, transformed "
    "to an F statistic with the numerator and denominator degrees of freedom (d.f.) shown. "
    "Apparent accuracy is the joint test of apparent sensitivity and specificity."
)


def list_design_notes(pool: Pool) -> list[str]:
    """Return notes on what the mean logits depend on, and on where a prediction is made."""
    if not pool.estimates or not (regression := pool.estimates.regression):
        return []
    design, notes = regression.design, []
    if len(counts := Counter(design.references)) > 1:
        references = [f"{s} ({count} of {counts.total()})" for s, count in counts.items()]
        notes.append(f"The studies' references: {wording.join_truncated(references)}.")
    if design.target_reference:
        values = [f"{name} = {wording.format_key(x)}" for name, x in design.target.items()]
        notes.append(f"Predicted for studies with {', '.join(values) or 'this reference'}.")
        if (design.regressors.min(0) * design.regressors.max(0)).round(9).max(initial=0) > 0:
            notes.append("That is outside the studies' range, so it is an extrapolation.")
    elif design.formula:
        notes.append("The typical study is the median over these studies' own covariates.")
    lacks_slopes = np.isfinite(pool.estimates.between_sd) & ~regression.has_slopes
    for title in compress(POOLED_PROPORTION_TITLES, lacks_slopes):
        notes.append(f"{title} has one mean for all studies, as they do not determine its slopes.")
    return notes


def build_regression_panels(pool: Pool, digits: int) -> list[Panel]:
    """Return a panel of a meta-regression's coefficients, and one of its terms' F tests."""
    assert pool.design
    level, coefficients = numbers.format_percent(1 - pool.alpha), []
    for title, rows in zip(POOLED_PROPORTION_TITLES, pool.coefficients.tolist(), strict=True):
        for name, (estimate, error, lower, upper, _) in zip(pool.design.matrix, rows, strict=True):
            cells = [numbers.format_number(value, digits) for value in (estimate, error)]
            interval = numbers.format_conf_int(lower, upper, digits, [0])
            coefficients.append([title, str(name), *cells, interval])
    tests, titles = [], (*POOLED_PROPORTION_TITLES, "Apparent accuracy")
    for term, rows in zip(pool.design.terms, pool.term_tests.tolist(), strict=True):
        for title, (_, df, pvalue, f_statistic, denominator_df) in zip(titles, rows, strict=True):
            dfs = numbers.Number(f"{df:.0f}, {denominator_df:.0f}")
            cells = [
                numbers.format_number(f_statistic, 2),
                numbers.MISSING if np.isnan(pvalue) else dfs,
                numbers.format_pvalue(pvalue, [pool.alpha], digits, floor=0.001),
            ]
            tests.append([term, title, *cells])
    header = ["Logit", "Term", "Coefficient", "SE", f"{level} CI"]
    return [
        Panel(coefficients, header, label_count=2, grouped=True),
        Panel(tests, ["Term", "Test of term", "F", "d.f.", "P-value"], label_count=2, grouped=True),
    ]
