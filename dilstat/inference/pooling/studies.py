"""Each study's 2 x 2 table as three binomials, and the check that there are enough to pool."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from dilstat.numerics.arrays import Array, Numbers
from dilstat.tables.sample import Sample

MIN_STUDIES = 3
# The three proportions of a study: P(r = 1), P(t = 1 | r = 1) and P(t = 0 | r = 0).
PROPORTIONS = ("reference_positive", "apparent_sensitivity", "apparent_specificity")
# A study has one reference class by design if the predictive probability of that is below this.
_ONE_CLASS_THRESHOLD = 0.01
# Larger counts are scaled down: their sampling error is negligible, and rounding error is not.
_MAX_EVENTS, _MAX_TRIALS = 1e6, 1e8
# Counts are also scaled to keep a logit's variance between studies within this multiple of its
# sampling variance. That limits the Hessian's condition number, and adds 0.01% to the variance.
_MAX_VARIANCE_RATIO = 1e4


class Binomials(NamedTuple):
    """The counts behind each of PROPORTIONS. A study has no trials of one that it does not show."""

    successes: Array  # (3, studies)
    failures: Array  # (3, studies)
    by_design: Array  # (studies,): whether the study sampled only one reference class by design

    @property
    def study_counts(self) -> Array:
        """The number of studies that have trials of each proportion, of shape (3,)."""
        return np.asarray((self.successes + self.failures > 0).sum(1))


def compute_table_shares(rate: Numbers, sensitivity: Numbers, specificity: Numbers) -> Array:
    """Return the shares of (tp, fp, fn, tn) along a new last axis, from the three PROPORTIONS."""
    cells = (
        rate * sensitivity,
        (1 - rate) * (1 - specificity),
        rate * (1 - sensitivity),
        (1 - rate) * specificity,
    )
    return np.moveaxis(np.array(cells), 0, -1)  # each cell stays contiguous in memory


def build_binomials(samples: Sequence[Sample]) -> Binomials:
    """Return the studies' binomial counts.

    A study that selected its rows by their reference result has no trials of P(r = 1).
    """
    tp, fp, fn, tn = np.array([sample.counts for sample in samples], float).reshape(-1, 4).T
    successes, failures = np.array([tp + fn, tp, tn]), np.array([fp + tn, fn, fp])
    is_cohort = np.array([not sample.prevalence for sample in samples], bool)
    by_design = _detect_one_class_designs(successes[0] * is_cohort, failures[0] * is_cohort)
    successes[0] *= is_cohort & ~by_design
    failures[0] *= is_cohort & ~by_design
    scale = _compute_count_scale(successes, failures)
    return Binomials(successes * scale, failures * scale, by_design)


def _compute_count_scale(successes: Array, failures: Array) -> Array:
    """Return factors of at most 1, (3, studies), that keep counts within the solver's precision."""
    events, trials = np.minimum(successes, failures), successes + failures
    logits, has_trials = np.log((successes + 0.5) / (failures + 0.5)), trials > 0
    weights = has_trials / np.maximum(has_trials.sum(1, keepdims=True), 1)
    deviations = logits - np.vecdot(weights, logits)[:, None]
    variance = np.vecdot(weights, deviations**2)[:, None]
    excess = events / _MAX_EVENTS, trials / _MAX_TRIALS, events * variance / _MAX_VARIANCE_RATIO
    return np.asarray(1 / np.max(excess, axis=0).clip(min=1))


def _detect_one_class_designs(positives: Array, negatives: Array) -> Array:
    """Return a mask of the studies that have one reference class, and probably not by chance.

    The arguments count each study's reference results. The probability of drawing only that class
    is averaged over Student's predictive distribution for the logit of P(r = 1), fitted to the
    two-class studies. With fewer than MIN_STUDIES of those, every one-class study is marked.
    """
    from scipy.special import expit, stdtrit

    has_both, sizes = (positives > 0) & (negatives > 0), positives + negatives
    mask: Array = ~has_both & (sizes > 0)
    if (count := has_both.sum()) < MIN_STUDIES or not mask.any():
        return mask
    logits = np.log(positives[has_both] / negatives[has_both])
    quantiles = stdtrit(count - 1, (np.arange(500) + 0.5) / 500)
    predicted = logits.mean() + logits.std(ddof=1) * np.sqrt(1 + 1 / count) * quantiles
    signs = np.where(positives[mask] > 0, 1, -1)[:, None]
    probabilities = (expit(signs * predicted) ** sizes[mask, None]).mean(1)
    mask[mask.copy()] = probabilities < _ONE_CLASS_THRESHOLD
    return mask


def get_common_prevalence(samples: Sequence[Sample]) -> tuple[float, ...] | None:
    """Return the range of all the studies' prevalences, or None unless each is case-control."""
    ranges = [sample.prevalence for sample in samples if sample.prevalence]
    if not ranges or len(ranges) < len(samples):
        return None
    return min(lower for lower, _ in ranges), max(upper for _, upper in ranges)


def describe_too_few_studies(binomials: Binomials, *, rate_known: bool) -> str | None:
    """Return why there are too few studies to pool, or None if there are enough.

    With `rate_known`, a given prevalence determines P(r = 1), so no study needs to estimate it.
    """
    rate_count, positive_count, negative_count = binomials.study_counts.tolist()
    prefix = f"Pooling needs at least {MIN_STUDIES} studies"
    if (count := len(binomials.by_design)) < MIN_STUDIES:
        return f"{prefix}, and has {count}. Report the studies singly."
    for count, result in ((positive_count, "positive"), (negative_count, "negative")):
        if count < MIN_STUDIES:
            return f"{prefix} with a {result} reference result, and has {count}."
    if rate_count < MIN_STUDIES and not rate_known:
        return (
            f"{prefix} that sampled both reference classes together, to show the reference's rate "
            f"of positives, and has {rate_count}. "
            "Give case_control_prevalence= for all the studies."
        )
    return None
