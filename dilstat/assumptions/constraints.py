"""The assumptions on accuracy, prevalence and dependence, as constraints on the latent table."""

from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np

from dilstat.assumptions.dependence import UNRESTRICTED, OddsRatioRestriction, Restriction
from dilstat.assumptions.odds_ratio import LogOddsConstraints
from dilstat.assumptions.reference import Reference
from dilstat.numerics import polygon
from dilstat.numerics.arrays import Array
from dilstat.numerics.tolerances import SAFETY_MARGIN, SUM_DECIMALS, TINY_PROBABILITY

_EDGE_POINT_COUNT = 24  # of a segment, polygon or disk of accuracies


class Constraints(NamedTuple):
    """On latent tables x of shape (2, 2, levels), flattened. The first axis is the scenario."""

    equalities: Array  # (scenarios, rows, cells): equalities @ x == 0
    inequalities: Array  # (scenarios, rows, cells): inequalities @ x >= 0
    log_equalities: Array  # (rows, cells): log_equalities @ log(x) == 0
    is_zero: Array  # (scenarios, cells): the cells that an accuracy of 1 rules out
    log_odds: LogOddsConstraints | None


@dataclass(frozen=True, eq=False)
class Assumptions:
    """One table's assumptions, as a union of scenarios that are each linear in the latent table."""

    # (scenarios, 2, 2): ranges of the reference's specificity and sensitivity; None if free
    accuracy: Array | None
    validation_counts: tuple[int, ...] | None = (
        None  # the tp, fp, fn and tn of a study of the reference
    )
    prevalence: tuple[float, ...] | None = None  # its range, in a case-control sample
    restriction: Restriction = UNRESTRICTED
    # (scenarios, 2): the index test's specificity and sensitivity, where these are being tested
    index_accuracy: Array | None = None
    error_rate: float | None = None  # a positive limit on P(r != y); `accuracy` is then set too
    # With `error_rate` and many levels: the scenario's (u, v), as in `ErrorRateSet.locate_point`
    error_position: tuple[float, ...] | None = None

    @classmethod
    def from_reference(
        cls,
        s: Reference | None,
        prevalence: tuple[float, ...] | None = None,
        restriction: Restriction = UNRESTRICTED,
    ) -> Self:
        """Return the assumptions for `s`. A non-rectangular set gets one scenario per point."""
        if s is None or s.joined_counts:
            return cls(None, s.joined_counts if s else None, prevalence, restriction)
        if error_set := s.error_set:
            if error_set.limit < SAFETY_MARGIN:
                return cls(np.ones((1, 2, 2)), None, prevalence, restriction)
            return cls(error_set.accuracy[None], None, prevalence, restriction, None, s.error_rate)
        outline = s.outline
        if s.kind in ("point", "ranges", "validation"):
            accuracy = np.column_stack([outline.min(0), outline.max(0)])[None]
        else:
            accuracy = _sample_outline(outline)[:, :, None].repeat(2, axis=2)
        return cls(accuracy, None, prevalence, restriction)

    def replace_accuracy(self, ranges: Array) -> Self:
        """Return the assumptions with known ranges, of shape (2, 2), in place of their own s."""
        return replace(self, accuracy=ranges[None], validation_counts=None, error_rate=None)

    @property
    def scenario_count(self) -> int:
        """The number of scenarios in the union."""
        return 1 if self.accuracy is None else len(self.accuracy)

    @property
    def has_prevalence_range(self) -> bool:
        """Whether a scenario leaves the prevalence a range even in an infinite sample."""
        is_ranged = self.accuracy is not None and bool(np.diff(self.accuracy[0]).any())
        is_ranged |= bool(self.error_rate)
        return is_ranged or bool(self.prevalence and self.prevalence[0] < self.prevalence[1])

    @property
    def signature(self) -> tuple[object, ...]:
        """A hashable key. Assumptions with equal keys have constraints of the same shape."""
        is_range = None if self.accuracy is None else tuple(np.diff(self.accuracy[0])[:, 0] > 0)
        prevalence = self.prevalence and self.prevalence[0] < self.prevalence[1]
        return (
            is_range,
            self.scenario_count,
            bool(self.validation_counts),
            bool(self.error_rate),
            prevalence,
            self.restriction,
        )


def _sample_outline(outline: Array) -> Array:
    """Return points (specificity, sensitivity) on and within the polygon `outline`, as (points, 2).

    They do not depend on which label is called positive. Swapping the labels mirrors the polygon,
    so it is sampled in a canonical orientation and vertex order.
    """
    if is_mirrored := bool(np.diff(outline.mean(0))[0] > 0):
        outline = outline[::-1, ::-1]
    first = np.lexsort(outline.round(SUM_DECIMALS).T)[0]
    points = polygon.sample_polygon(np.roll(outline, -first, axis=0), _EDGE_POINT_COUNT)
    return points[:, ::-1] if is_mirrored else points


def build_constraints(
    axes: tuple[Array, Array, Array],
    accuracy: Array | None,
    prevalence: Array | None,
    restriction: Restriction,
    scenario_count: int,
    index_accuracy: Array | None = None,
    error_rate: Array | None = None,
) -> Constraints:
    """Return the constraints of scenarios that share a signature.

    `axes` has each cell's y, r and level. `accuracy` has the shape (scenarios, 2, 2),
    `prevalence` (scenarios, 2), and `error_rate` (scenarios,). Each assumption is a range for a
    conditional probability.
    """
    y, r, t = axes
    equalities: list[Array] = []
    inequalities: list[Array] = []
    is_zero = np.zeros((scenario_count, len(y)), bool)

    def add_range(event: Array, condition: Array, ranges: Array) -> None:
        """Constrain P(event | condition), for two cell masks, to `ranges`: (scenarios, 2)."""
        lower, upper = (condition * (event - limit[:, None]) for limit in ranges.T)
        if ranges[0, 0] == ranges[0, 1]:
            equalities.append(lower)
        else:
            inequalities.extend([lower, -upper])

    for truth, ranges in enumerate(() if accuracy is None else accuracy.swapaxes(0, 1)):
        # An error rate of 0 becomes a negligible one, so that the table keeps an interior.
        errors = np.maximum(1 - ranges[:, ::-1], TINY_PROBABILITY)
        add_range(r != truth, y == truth, errors)
        is_zero |= (errors[:, 1:] == TINY_PROBABILITY) & (y == truth) & (r != truth)
    for truth, values in enumerate(() if index_accuracy is None else index_accuracy.T):
        add_range(t == truth, y == truth, np.column_stack([values, values]))
    if error_rate is not None:
        inequalities.append(error_rate[:, None] - (r != y))
    if prevalence is not None:
        add_range(y, np.ones(len(y)), prevalence)
    for truth, share in enumerate(
        (restriction.min_repeated_fp_share, restriction.min_repeated_fn_share)
    ):
        if share:
            repeated = ((y == truth) & (r != truth)) * ((t == r) - share)
            inequalities.append(np.broadcast_to(repeated, is_zero.shape))
    log_odds_ratios = [(y == truth) * np.where(t == r, 1.0, -1.0) for truth in (0, 1)]
    equality_matrix, inequality_matrix = (
        np.reshape(rows, (-1, *is_zero.shape)).swapaxes(0, 1) for rows in (equalities, inequalities)
    )
    log_equalities = np.reshape(log_odds_ratios * restriction.identifies_point, (-1, len(y)))
    log_odds = None
    if isinstance(restriction, OddsRatioRestriction):
        limits = [[restriction.odds_ratio.low] * 2, [restriction.odds_ratio.high] * 2]
        log_limits = np.log(np.clip(limits, TINY_PROBABILITY, 1 / TINY_PROBABILITY))
        log_odds = LogOddsConstraints(np.array(log_odds_ratios), log_limits)
    return Constraints(equality_matrix, inequality_matrix, log_equalities, is_zero, log_odds)
