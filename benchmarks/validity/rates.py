"""Coverage and rejection rates, computed by the same rules in every study.

An interval must cover each end of the population's bounds, and its coverage is the lower of those
rates. An "incompatible" sample counts as a miss. A sample that is "not estimable" is left out.
"""

from typing import NamedTuple

import numpy as np

from dilstat import NotEstimableError

ALPHA = 0.05
NOMINAL_COVERAGE, NOMINAL_SIZE = 95, 5
TOLERANCE = 1e-5  # a limit can stop this far short of the end of its measure's range
EMPTY_INTERVAL = (np.inf, -np.inf)


class Rate(NamedTuple):
    """One rate in one design. The page has a row for each `statistic` with a nominal value."""

    statistic: str
    nominal: float | None
    measure: str
    percent: float
    sample_count: int

    @classmethod
    def from_outcomes(cls, statistic, nominal, outcomes, measure=""):
        """Return the lowest of the mean `outcomes`, whose shape is (samples,) or (samples, k)."""
        percent = 100 * np.mean(outcomes, axis=0).min() if len(outcomes) else np.nan
        return cls(statistic, nominal, measure, percent, len(outcomes))


def compute_size(is_rejected, statistic="Size", measure=""):
    return Rate.from_outcomes(statistic, NOMINAL_SIZE, is_rejected, measure)


def compute_coverage(is_covered, statistic, measure=""):
    return Rate.from_outcomes(statistic, NOMINAL_COVERAGE, is_covered, measure)


def compute_interval_coverage(limits, bounds, measures, statistic="Intervals"):
    """Return a rate for each of `measures` whose true `bounds`, (measures, 2), are defined.

    `limits` has shape (samples, measures, 2), and is NaN where a sample has no interval.
    """
    limits, rates = np.reshape(limits, (-1, len(measures), 2)), []
    for name, intervals, ends in zip(measures, limits.swapaxes(0, 1), bounds, strict=True):
        lower, upper = intervals[~np.isnan(intervals).any(1)].T[..., None]
        if not np.isnan(ends).any():
            is_covered = (lower - TOLERANCE <= ends) & (ends <= upper + TOLERANCE)
            rates.append(compute_coverage(is_covered, statistic, name))
    return rates


def compute_rejection_rate(verdicts, is_null=True):
    """Return the size if `is_null`, and otherwise the power, among the estimable samples."""
    verdicts = np.array([str(each) for each in verdicts if each != "not estimable"])
    is_rejected = np.isin(verdicts, ["informative", "inverted"])
    return compute_size(is_rejected) if is_null else Rate.from_outcomes("Power", None, is_rejected)


def mark_incompatible(limits, verdicts):
    """Return `limits`, with an empty interval for each sample whose verdict is "incompatible"."""
    is_incompatible = np.array([each == "incompatible" for each in verdicts])
    limits = np.reshape(limits, (len(is_incompatible), -1, 2))
    return np.where(is_incompatible[:, None, None], EMPTY_INTERVAL, limits)


def get_bounds(result, measures=None):
    """Return the bounds of a result or a collection, in shape (rows, 2)."""
    return result.bounds(measures)[["lower", "upper"]].to_numpy()


def get_limits(result, measures=None):
    """Return one result's intervals, in shape (measures, 2). They are empty if it rejects s."""
    limits = result.conf_int(measures=measures)[["lower", "upper"]].to_numpy()
    if np.isnan(limits).all() and (result.to_frame()["verdict"] == "incompatible").any():
        return np.broadcast_to(EMPTY_INTERVAL, limits.shape)
    return limits


def collect_samples(fit_sample, sample_count):
    """Return the values of `sample_count` calls of `fit_sample`, except those not estimable."""
    values = []
    for _ in range(sample_count):
        try:
            values.append(fit_sample())
        except NotEstimableError:
            continue
    return values
