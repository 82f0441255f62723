"""The joint distributions of the truth y and the reference r that a limit on P(r != y) allows.

At a rate of positives P(r = 1), a distribution is given by the prevalence pi and the false-negative
mass b = P(y = 1, r = 0). The false-positive mass is then a = b + P(r = 1) - pi. The limit on a + b
and the ranges of sensitivity and specificity are all linear in (pi, b), so they form a polygon.
"""

from typing import NamedTuple

import numpy as np

from dilstat.numerics.arrays import Array, Numbers
from dilstat.numerics.tolerances import EQUALITY_TOLERANCE, FLOAT32_TOLERANCE, SAFETY_MARGIN


class ErrorRateSet(NamedTuple):
    """A limit on P(r != y), with ranges of accuracy. The leading axes broadcast with `rate`."""

    limit: Numbers
    accuracy: Array  # (..., 2, 2): the ranges of specificity and sensitivity

    def _get_error_limits(self) -> list[Array]:
        """Return the maximum and minimum of 1 - specificity, and then of 1 - sensitivity."""
        errors = 1 - self.accuracy
        return [errors[..., measure, end] for measure in (0, 1) for end in (0, 1)]

    def compute_mass_limits(self, rate: Numbers, prevalence: Numbers) -> tuple[Array, Array]:
        """Return the lower limits (2, ...) and the upper limits (3, ...) on P(y = 1, r = 0)."""
        e0_max, e0_min, e1_max, e1_min = self._get_error_limits()
        shift, non_cases = prevalence - rate, 1 - prevalence
        limits = np.broadcast_arrays(
            e1_min * prevalence,
            e0_min * non_cases + shift,
            e1_max * prevalence,
            e0_max * non_cases + shift,
            (self.limit + shift) / 2,
        )
        return np.array(limits[:2]), np.array(limits[2:])

    def compute_prevalence_range(self, rate: Numbers) -> tuple[Array, Array]:
        """Return the minimum and the maximum prevalence at `rate`, which must be a feasible one."""
        limits = (self.compute_mass_limits(rate, prevalence) for prevalence in (0.0, 1.0))
        at_zero, at_one = (upper - lower[:, None] for lower, upper in limits)
        slopes = at_one - at_zero  # of each upper limit minus each lower limit
        is_rising, is_falling = slopes > EQUALITY_TOLERANCE, slopes < -EQUALITY_TOLERANCE
        roots = -at_zero / np.where(is_rising | is_falling, slopes, 1)
        minimum = np.where(is_rising, roots, 0).max((0, 1)).clip(0, 1)
        return minimum, np.where(is_falling, roots, 1).min((0, 1)).clip(minimum, 1)

    def compute_rate_range(self) -> tuple[Array, Array]:
        """Return the minimum and the maximum feasible P(r = 1)."""
        mirrored = self._replace(accuracy=self.accuracy[..., ::-1, :])
        return 1 - mirrored._compute_max_rate(), self._compute_max_rate()

    def allows_rate(self, rate: Numbers) -> Array:
        """Return whether `rate` is a feasible P(r = 1)."""
        minimum, maximum = self.compute_rate_range()
        return np.asarray(abs(rate - np.clip(rate, minimum, maximum)) <= EQUALITY_TOLERANCE)

    def _compute_max_rate(self) -> Array:
        """Return the maximum of P(r = 1) = pi - b + a, which is concave in pi with one kink."""
        e0_max, e0_min, _, e1_min = self._get_error_limits()
        with np.errstate(divide="ignore", invalid="ignore"):
            roots = [(e0 - self.limit) / (e0 - e1_min) for e0 in (e0_min, e0_max)]
        prevalence = np.fmin(np.fmax(np.broadcast_arrays(0.0, 1.0, *roots), 0), 1)  # NaN becomes 0
        slack = self.limit - e1_min * prevalence
        rates = (1 - e1_min) * prevalence + np.minimum(e0_max * (1 - prevalence), slack)
        is_feasible = e0_min * (1 - prevalence) <= slack + EQUALITY_TOLERANCE
        return np.asarray(np.where(is_feasible, rates, 0).max(0))

    def locate_point(self, rate: Numbers, u: Numbers, v: Numbers) -> tuple[Array, Array]:
        """Return pi at the fraction `u` of its range, and b at the fraction `v` of its range there.

        The prevalence stays inside (0, 1), where sensitivity and specificity are defined.
        """
        minimum, maximum = self.compute_prevalence_range(rate)
        prevalence = (minimum + u * (maximum - minimum)).clip(SAFETY_MARGIN, 1 - SAFETY_MARGIN)
        lower, upper = self.compute_mass_limits(rate, prevalence)
        return prevalence, (1 - v) * lower.max(0) + v * upper.min(0)

    def compute_accuracy(self, rate: Numbers, u: Numbers, v: Numbers) -> Array:
        """Return (specificity, sensitivity) at `locate_point`, along a new last axis."""
        return np.stack(convert_to_accuracy(rate, *self.locate_point(rate, u, v)), -1)

    def sample_accuracies(self, rate: float) -> Array:
        """Return rows (specificity, sensitivity) across the set, at the nearest feasible rate."""
        u, v = np.indices((3, 2)).reshape(2, -1)
        return self.compute_accuracy(np.clip(rate, *self.compute_rate_range()), u / 2, v)


def convert_to_accuracy(rate: Numbers, prevalence: Array, mass: Array) -> tuple[Array, Array]:
    """Return the specificity and the sensitivity at P(r = 1), pi and the false-negative `mass`.

    Their sum stays off 1, where they would no longer determine the prevalence.
    """
    youden = (1 - mass / prevalence - rate) / (1 - prevalence)
    youden = np.where(abs(youden) < FLOAT32_TOLERANCE, FLOAT32_TOLERANCE, youden)
    return 1 - rate + youden * prevalence, rate + youden * (1 - prevalence)
