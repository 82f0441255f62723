"""Multiple-testing adjustments, for separate tables and for the thresholds of one score."""

from collections.abc import Hashable, Iterable, Sequence
from itertools import compress
from typing import Self

import numpy as np

from dilstat.inference.dilation.fit import Fit
from dilstat.inference.dilation.verdicts import get_null_verdict
from dilstat.messages.errors import check_choice
from dilstat.messages.language import format_arguments
from dilstat.numerics.arrays import Array, Numbers
from dilstat.numerics.distributions import MIN_PVALUE, compute_normal_tail, to_z_score
from dilstat.numerics.tolerances import SAFETY_MARGIN
from dilstat.tables.axes import INDEX_INDICATOR

SEARCH, _AUTO = "search", "auto"
# The title of each adjustment. statsmodels' two-stage methods are omitted: they can reject where
# the unadjusted test does not, and such a rejection would have no direction.
ADJUSTMENTS = {
    "holm": "Holm",
    "bonferroni": "Bonferroni",
    "sidak": "Sidak",
    "holm-sidak": "Holm-Sidak",
    "simes-hochberg": "Simes-Hochberg",
    "hommel": "Hommel",
    "fdr_bh": "Benjamini-Hochberg",
    "fdr_by": "Benjamini-Yekutieli",
    SEARCH: "threshold search",
    "none": None,
}
_Z_GRID = np.linspace(0, 1, 400) ** 2 * 38  # where the effective test count is tabulated


class MaxStatisticDistribution:
    """The null distribution of the maximum z-statistic over the thresholds of one score.

    Adjacent thresholds share most of their rows, so their statistics are correlated like a
    standardised Brownian bridge in the positive rate (Miller and Siegmund 1982). With d the
    increments of logit(rate) / 2, Q the normal tail and v Siegmund's discreteness correction,

        P(max > z) = Q(z) + z phi(z) sum(d v(z sqrt(2 d))), approximately.
    """

    def __init__(self, positive_rates: Array) -> None:
        rates = np.unique(positive_rates[(positive_rates > 0) & (positive_rates < 1)])
        self._increments = np.diff(np.log(rates / (1 - rates))) / 2

    @classmethod
    def from_correlations(cls, correlations: Array) -> Self:
        """Return the distribution whose adjacent statistics have these `correlations`, exp(-d)."""
        distribution = cls(np.empty(0))
        distribution._increments = -np.log(np.fmax(correlations, SAFETY_MARGIN).clip(max=1))
        return distribution

    def _compute_test_counts(self, z: Array) -> Array:
        """Return P(max > z) / Q(z) at each of `z`, of shape (k,). Each threshold adds at most 1."""
        from scipy.special import erf, erfcx

        z = np.maximum(z, 1)[:, None]  # below 1 the approximation decreases, wrongly
        x = z * np.sqrt(self._increments / 2) + SAFETY_MARGIN  # half the argument of v
        central_mass, density = erf(x / np.sqrt(2)) / 2, np.exp(-(x**2) / 2) / np.sqrt(2 * np.pi)
        correction = central_mass / x / (x * (central_mass + 0.5) + density)
        hazard = np.sqrt(2 / np.pi) / erfcx(z / np.sqrt(2))
        return np.asarray(1 + np.minimum(z * hazard * self._increments * correction, 1).sum(1))

    def compute_effective_test_count(self, z: Numbers) -> Array:
        """Return P(max > z) / P(Z > z): the Bonferroni factor that the thresholds amount to."""
        above = _Z_GRID.searchsorted(z).clip(1, len(_Z_GRID) - 1)
        nodes = _Z_GRID[np.union1d(above - 1, [0, *np.ravel(above)])]  # the neighbours of each z
        return np.asarray(np.interp(z, nodes, self._compute_test_counts(nodes)))

    def compute_tail(self, z: Numbers) -> Array:
        """Return P(max > z)."""
        tail = compute_normal_tail(z) * self.compute_effective_test_count(z)
        return np.asarray(np.clip(tail, MIN_PVALUE, 1))

    def compute_critical_value(self, alpha: float) -> float:
        """Return the critical value z with P(max > z) = `alpha`."""
        # It is between the unadjusted value and Bonferroni's.
        first, last = _Z_GRID.searchsorted(
            to_z_score(alpha / np.array([1, 1 + len(self._increments)]))
        )
        nodes = _Z_GRID[max(first - 1, 0) : last + 1]
        return float(np.interp(to_z_score(alpha), to_z_score(self.compute_tail(nodes)), nodes))


def can_be_informative(positive_rates: Array, s0: float, s1: float) -> Array:
    """Return whether 1 - s0 < P(t = 1) < s1, which an informative index test must satisfy."""
    return np.asarray((positive_rates > 1 - s0) & (1 - positive_rates > 1 - s1))


def adjust_holm(pvalues: Array, max_factor: Numbers = np.inf) -> Array:
    """Return Holm's adjusted p-values, with each multiplier capped at its `max_factor`.

    A NaN p-value does not count as a test.
    """
    order = pvalues.argsort()
    remaining_counts = np.count_nonzero(~np.isnan(pvalues)) - np.arange(len(pvalues))
    factors = np.minimum(remaining_counts, np.maximum(max_factor + 0 * pvalues, 1)[order])
    adjusted = np.empty(len(pvalues))
    adjusted[order] = np.minimum(np.maximum.accumulate(pvalues[order] * factors), 1)
    return adjusted


def check_adjust(adjust: str | None, *, thresholds: bool = False) -> str:
    """Return the key of ADJUSTMENTS that `adjust` selects. Raise ValueError if it is invalid.

    `thresholds` says whether the tables are the thresholds of a score.
    """
    name = "none" if adjust is None else check_choice("adjust", adjust, (_AUTO, *ADJUSTMENTS))
    if name == _AUTO:
        return SEARCH if thresholds else "holm"
    if name == SEARCH and not thresholds:
        raise ValueError(
            f"{format_arguments(adjust=name)} is for the thresholds of a score. Leave it out."
        )
    return name


def adjust_fits(
    fits: Sequence[Fit], adjust: str, alpha: float, curves: Sequence[Hashable]
) -> dict[str, Array]:
    """Return the adjusted "pvalue", "reject" and "verdict" of each fit.

    A fit without a p-value does not count as a test. For the threshold search, fits that are
    thresholds of one score on the same rows have equal entries in `curves`.
    """
    pvalues = np.array([fit.outcome.pvalue for fit in fits], dtype=float)
    is_tested = ~np.isnan(pvalues)
    if adjust != "none" and is_tested.sum() > 1:
        # A validation study's box fails to cover for all its tables at once, so its gamma is
        # removed before the adjustment and added back once.
        studies = {fit.s for fit in fits if fit.resolved_reference.gamma and fit.outcome.procedure}
        unadjusted = (pvalues - [fit.resolved_reference.gamma for fit in fits])[is_tested]
        if adjust == SEARCH:
            tested = compress(zip(curves, fits, strict=True), is_tested)
            adjusted = adjust_holm(unadjusted, _count_effective_tests(tested, unadjusted))
        elif adjust == "holm":  # statsmodels' version runs a full garbage collection
            adjusted = adjust_holm(unadjusted)
        else:
            from statsmodels.stats.multitest import multipletests

            with np.errstate(divide="ignore"):  # Sidak's methods take log(1 - p)
                adjusted = multipletests(unadjusted, alpha, adjust)[1]
        adjusted += sum(study.gamma for study in studies)
        pvalues[is_tested] = np.minimum(np.maximum(adjusted, pvalues[is_tested]), 1)
    reject = pvalues <= alpha
    verdicts = [
        fit.outcome.verdict
        if rejects or not fit.reject
        else get_null_verdict(fit.s, fit.restriction)
        for fit, rejects in zip(fits, reject, strict=True)
    ]
    return {"pvalue": pvalues, "reject": reject, "verdict": np.array(verdicts, dtype=object)}


def _count_effective_tests(curve_fits: Iterable[tuple[Hashable, Fit]], pvalues: Array) -> Array:
    """Return the effective number of tests at each two-sided p-value, summed over the curves.

    `curve_fits` pairs each threshold's fit with its curve. A threshold that cannot reject because
    of its positive rate is not counted.
    """
    curve_rates: dict[Hashable, list[float]] = {}
    for curve, fit in curve_fits:
        rate, s = fit.samples[0].shares @ INDEX_INDICATOR, fit.s
        always_counts = fit.restriction or fit.sample.prevalence or s.validation or s.error_set
        if always_counts or can_be_informative(np.array([rate, 1 - rate]), *s.outline.min(0)).any():
            curve_rates.setdefault(curve, []).append(rate)
    z = to_z_score(pvalues / 2)
    distributions = (MaxStatisticDistribution(np.array(rates)) for rates in curve_rates.values())
    return sum((each.compute_effective_test_count(z) for each in distributions), 0 * z)
