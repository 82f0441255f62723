"""The average precision (AP) of a score, and outer bounds on it and on a difference of two.

Order the score's values from the highest. Let c be the mass of cases at each value, C its
cumulative sum, and M the cumulative mass of all rows. As in scikit-learn,

    prevalence * AP = sum(c C / M) = sum(C^2 (1 / M - 1 / next M) + c^2 / M) / 2.

That is convex in c. So it lies above each tangent plane, and below the chords of its squares over
their feasible ranges. Both are linear in c, and trimming bounds them.
"""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from dilstat.identification.contrasts import AucContrast, MeasureCoefficients, allocate_cases
from dilstat.identification.latent import RankTargets
from dilstat.numerics.arrays import Array
from dilstat.numerics.tolerances import EQUALITY_TOLERANCE
from dilstat.sampling.records import divide_or_zero, sum_by_code

AVERAGE_PRECISION = "average_precision"
_TANGENT_COUNT = 4  # the steps of Frank and Wolfe's method, each of which gives a valid bound


def _sum_by_rank(mass: Array, ranks: Array) -> Array:
    """Return the totals of `mass`, shape (..., levels), from the highest of `ranks` down."""
    totals = sum_by_code(ranks.max() - ranks, mass.reshape(-1, len(ranks)))
    return totals.reshape(*mass.shape[:-1], -1)


def _sum_suffixes(values: Array) -> Array:
    """Return the sums from each index of the last axis to its end."""
    return values[..., ::-1].cumsum(-1)[..., ::-1]


def _evaluate_sum(cases: Array, margin: Array, ranks: Array) -> tuple[Array, Array, Array]:
    """Return sum(c C / M), and its gradients in `cases` and in `margin`: both (..., levels)."""
    cases, totals = _sum_by_rank(cases, ranks), _sum_by_rank(margin, ranks).cumsum(-1)
    precisions, increments = divide_or_zero(np.array([cases.cumsum(-1), cases]), totals)
    gradients = precisions + _sum_suffixes(increments), -_sum_suffixes(increments * precisions)
    by_cases, by_margin = (each[..., ranks.max() - ranks] for each in gradients)
    return np.vecdot(cases, precisions), by_cases, by_margin


def _build_chord(shares: Array, masses: Array, ranks: Array) -> tuple[Array, Array]:
    """Return (weights, constant), such that sum(c C / M) <= weights @ cases - constant.

    `shares` has the shape (..., 2, levels), and `masses`, which is P(y = 1, r), (..., 2, 1).
    """
    by_rank = _sum_by_rank(shares, ranks)
    capacities = np.array([by_rank.cumsum(-1), by_rank])  # of C and of c
    highest = np.minimum(capacities, masses).sum(-2)
    lowest = (capacities + (masses - shares.sum(-1, keepdims=True))).clip(0).sum(-2)
    inverse = divide_or_zero(0.5, capacities[0].sum(-2))
    factors = np.array([-np.diff(inverse, append=0), inverse])
    cumulative, own = factors * (lowest + highest)
    weights = (_sum_suffixes(cumulative) + own)[..., ranks.max() - ranks]
    return weights, (factors * lowest * highest).sum((0, -1))


@dataclass(frozen=True, eq=False)
class AveragePrecisionContrast(AucContrast):
    """One score's AP, or the first's minus the second's. `results` has their ranks by level."""

    is_outer: bool = True  # False gives the AP at the first allocation, which the solver uses

    @classmethod
    def from_ranks(cls, ranks: tuple[Array, ...]) -> Self:
        """Return the contrast of one or two scores with these `ranks` by level."""
        return cls(MeasureCoefficients((0, 0), (0, 1, 0)), ranks)

    @property
    def has_fixed_order(self) -> bool:
        """False: the extreme allocation of the cases depends on their mass."""
        return False

    def to_solver_contrast(self) -> Self:
        """Return the contrast whose bounds the profile likelihood's limits extend."""
        return replace(self, is_outer=False)

    def compute_bounds(self, shares: Array, prevalence: Array, s1: Array) -> Array:
        """Return the two bounds, in shape (..., 2)."""
        masses = np.stack([(1 - s1) * prevalence, s1 * prevalence], axis=-1)[..., None]
        shares = np.broadcast_to(shares, (*masses.shape[:-1], shares.shape[-1]))
        first, second = self.results[:1], self.results[1:]
        lower = self._compute_lower_bound(shares, masses, first, second)
        upper = -self._compute_lower_bound(shares, masses, second, first)
        bounds = np.stack([lower, upper], axis=-1) / prevalence[..., None]
        return np.where(abs(bounds) < EQUALITY_TOLERANCE, 0.0, bounds)

    def _compute_lower_bound(
        self, shares: Array, masses: Array, added: tuple[Array, ...], subtracted: tuple[Array, ...]
    ) -> Array:
        """Return a lower bound on sum(c C / M) of the `added` score less the `subtracted` one.

        Each has the ranks of one score, or is empty.
        """
        margin = shares.sum(-2)
        zeros = 0 * margin, 0 * margin[..., 0]

        def evaluate(cases: Array, scores: tuple[Array, ...]) -> tuple[Array, Array]:
            """Return the sum of the score in `scores`, and its gradient; zeros if there is none."""
            return _evaluate_sum(cases, margin, *scores)[:2] if scores else zeros[::-1]

        cases = (shares * masses / shares.sum(-1, keepdims=True)).sum(-2)
        costs = evaluate(cases, added)[1] - evaluate(cases, subtracted)[1]
        cases = allocate_cases(costs, shares, masses)
        if not self.is_outer:
            return np.asarray(evaluate(cases, added)[0] - evaluate(cases, subtracted)[0])
        weights, constant = _build_chord(shares, masses, *subtracted) if subtracted else zeros
        bound = zeros[1] - np.inf
        for step in range(_TANGENT_COUNT if added else 1):
            value, gradient = evaluate(cases, added)
            vertex = allocate_cases(gradient - weights, shares, masses)
            tangent = value + np.vecdot(gradient, vertex - cases)
            bound = np.maximum(bound, tangent - np.vecdot(weights, vertex) + constant)
            cases = cases + (vertex - cases) / (step + 2)
        return np.asarray(bound)


class AveragePrecisionTargets(RankTargets):
    """The targets of an `AveragePrecisionContrast`."""

    def evaluate_classes(self, indices: Array, classes: Array) -> tuple[Array, Array]:
        """Return each row's signed contrast, and its gradient in `classes`."""
        value, gradient = np.zeros(len(classes)), np.zeros(classes.shape)
        total = classes[:, 1].sum(1)
        for sign, ranks in zip((1, -1), self.ranks, strict=False):
            own, by_cases, by_margin = _evaluate_sum(classes[:, 1], classes.sum(1), ranks)
            value += sign * own
            gradient += sign * by_margin[:, None]
            gradient[:, 1] += sign * (by_cases - (own / total)[:, None])
        factors = self.signs[indices] / total
        return value * factors, gradient * factors[:, None, None]
