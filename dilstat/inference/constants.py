"""Every constant that was calibrated by simulation. docs/method.md gives their formulas.

`make validity` measures the size and coverage that they control.
"""

import numpy as np

from dilstat.numerics.arrays import Array, Numbers, select_max, select_min

# Added to one outcome for each confidence limit, so that a zero count has the rule of three as its
# 95% limit. The test of dilation adds it to each discordant cell, which makes its null distribution
# nearly constant along the boundary.
PSEUDO_COUNT = 1 / 3

# Coefficients of `compute_small_count_factor`.
SMALL_COUNT_COEFFICIENT = 0.5  # for a validation study, and for the test of a restriction
CONFIDENCE_SET_COEFFICIENTS = (0.7, 0.3)  # where no inequality binds, and where one does

# An inequality's weight in the confidence set's degrees of freedom is
# (SLACK_THRESHOLD - its t-statistic) / SLACK_SCALE, clipped to BINDING_WEIGHT_RANGE.
SLACK_THRESHOLD, SLACK_SCALE = 3.5, 4
BINDING_WEIGHT_RANGE = (0.02, 0.5)

# Where the test does not reject, the confidence set's cutoff is at least the antidiagonal's
# minimum deviance plus CUTOFF_MARGIN.
CUTOFF_MARGIN = 0.05
BCS_MAX_CUTOFF_RATIO = 1.5  # for "bcs", the cap on that, relative to the chi-squared(2) quantile

NULL_GRID_SIZE = 7  # the exact test's null tables along each margin
NULL_GRID_INFLATION = 1.02  # near 5%, a grid three times finer finds tails up to 1.6% larger
# A decision needs no exact sum if this multiple of the two-sided normal tail already rejects. Up to
# this root, enumeration finds exact tails of at most 1.3 times that tail.
MAX_TAIL_RATIO, MAX_SCREENING_ROOT = 3.0, 4.0

# The closed-form tail is calibrated to the exact test's. That is a maximum over null tables, so it
# retains only part of a favourable mean, and of the distance to the other boundary.
MEAN_SHRINKAGE, MEAN_RANGE = 0.65, (-0.05, 0.1)
DISTANCE_SHRINKAGE = 0.9
TAIL_INFLATION = 1.02
VARIANCE_DECAY_COUNT = 40  # the scale on which a small count stops inflating the root's variance
SMALL_SAMPLE_VARIANCE = 1.5  # divided by n, it is added to the root's variance
RARE_RATE_PENALTY = 1.4  # so that a restriction's second test of inversion adds 0.1% to the size

# The two tails agree within 10% where every expected count, or the root, is at least this large.
CLOSED_FORM_COUNT, CLOSED_FORM_ROOT = 50, 5.0

# With one rare cell, "bcs" is in effect a Wald test of that count. Its size then reaches 7% at an
# expected count of 10, and returns to 5% from about 40.
BCS_MIN_COUNT = 5
RARE_CELL_SHARE, RARE_CELL_COUNT = 0.01, 50

# Under a design, no test or interval is given with fewer degrees of freedom than these.
MIN_CLUSTER_DF = 7  # clusters minus strata
MIN_EFFECTIVE_DF = 2.5  # the same, adjusted for unequal cluster weights

# True labels reject s at this share of alpha. No interval is then given, which reduces coverage.
AUDIT_CONFLICT_ALPHA_SHARE = 0.1
# Without s, an audit plan assumes that each cell where the two tests agree has this many errors
# for each row where they disagree.
JOINT_ERROR_RATIO = 0.125

# A pooled deviance is divided by 1 + this / (count + 1), where count is the total of the rarer
# outcome, because a small count makes its tail heavier than chi-squared. See docs/pooling.md.
SMALL_COUNT_CORRECTION = 0.6
# A pooled prediction adds this many standard errors of the within-study variance to the
# between-study variance, whose estimate is often 0 for small studies.
PREDICTION_VARIANCE_MARGIN = 0.5


def compute_small_count_factor(min_count: Numbers, coefficient: Numbers) -> Numbers:
    """Return the multiplier of a chi-squared quantile that allows for a small cell count."""
    return 1 + coefficient / (min_count + 1)


def compute_binding_weight(t_statistic: Array) -> Array:
    """Return the fraction of a degree of freedom that an inequality with `t_statistic` adds."""
    return np.asarray(((SLACK_THRESHOLD - t_statistic) / SLACK_SCALE).clip(*BINDING_WEIGHT_RANGE))


def calibrate_root_moments(mean: Numbers, count: Numbers, n: Numbers) -> tuple[Numbers, Numbers]:
    """Return the likelihood root's null mean and standard deviation in the closed-form tail.

    `mean` is its first-order mean at one null table, `count` is the mean of a Poisson variable with
    the same kurtosis, and `n` is the sample size.
    """
    variance = 1 + np.exp(-count / VARIANCE_DECAY_COUNT) / (count + 1) + SMALL_SAMPLE_VARIANCE / n
    lower, upper = MEAN_RANGE
    return select_min(select_max(MEAN_SHRINKAGE * mean, lower), upper), variance**0.5


def compute_sparsity_weight(min_count: Numbers) -> Numbers:
    """Return 1 up to a minimum expected count of CLOSED_FORM_COUNT, and exponential decay above."""
    return np.exp(select_min(1 - min_count / CLOSED_FORM_COUNT, 0.0))


def compute_screening_margin(min_count: Numbers, is_upward: Numbers) -> Numbers:
    """Return how far the exact critical value can be from the closed form's, relative to it.

    `min_count` is the minimum expected count. `is_upward` selects the limit above, not below.
    """
    return 0.02 + (0.7 + 1.2 * is_upward + 40 / (min_count + 1) ** 2) / (min_count + 0.001)
