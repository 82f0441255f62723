"""Multinomial deviances against a given accuracy of the index test, and against a restriction.

Fix the index test's accuracy and s. Among cases, (t, r) lies between two extreme tables, and so it
does among non-cases. The observed table mixes the two classes, so it lies in a planar trapezoid
with those four vertices. The maximum-likelihood table is that in the plane, or else is on an edge.
"""

import numpy as np

from dilstat.assumptions.constraints import Assumptions
from dilstat.identification.bounds import (
    build_table_from_margins,
    compute_youden_bounds,
)
from dilstat.identification.latent import build_covariance_targets
from dilstat.inference.constants import SMALL_COUNT_COEFFICIENT, compute_small_count_factor
from dilstat.inference.dilation.batch import Batch
from dilstat.inference.dilation.sampling_design import ESTIMATE_CELLS
from dilstat.inference.profile.design_effect import compute_scalings, compute_unit_counts
from dilstat.inference.profile.likelihood import CENTRAL_START, LatentLikelihood
from dilstat.inference.profile.outcomes import build_outcomes
from dilstat.numerics.arrays import Array, Numbers
from dilstat.numerics.distributions import compute_normal_tail, to_student_pvalue, to_z_score
from dilstat.numerics.solvers import MAX_ITERATIONS, build_convergence_error, minimize_on_grid
from dilstat.numerics.tolerances import (
    EQUALITY_TOLERANCE,
    FLOAT32_TOLERANCE,
    ROUNDING_ERROR,
    SAFETY_MARGIN,
    TINY,
    TINY_PROBABILITY,
)
from dilstat.sampling.estimate import TableEstimate
from dilstat.tables.axes import AGREEMENT_DIRECTION, INDEX_INDICATOR, REFERENCE_INDICATOR

_SMOOTHING_COUNT = 1e-3  # added to each cell, so that the fit stays in the simplex's interior
_WEIGHT_TOLERANCE = 1e-4  # on a step of the mixing weight w, relative to w (1 - w)
_MIN_SCORE = 1e-60  # keeps the fourth power of a ratio finite
_SPACING = 2 * np.spacing(1.0)
_MIN_DECREMENT = 1e-13  # Newton's predicted gain in the log likelihood of one row, doubled
_EDGES = np.array([[0, 1, 0, 2], [2, 3, 1, 3]])  # the first and last vertex of each edge
_LARGE_SAMPLE_SIZE = 10**6  # from here the antidiagonal's minimum is narrow, and needs more rounds


class AccuracyDeviance:
    """The deviance of one sample against accuracies of the index test.

    Each of `tables` is that sample at one s and, in a case-control sample, at one prevalence.
    Under a design, the outcomes have the probabilities `exposures @ p`, normalised, for a
    population table p. That map is projective, so the trapezoid remains a planar quadrilateral.
    """

    def __init__(self, tables: Batch) -> None:
        self._tables, self._max_accuracy = tables, tables.max_index_accuracy
        self._counts = tables.complete_counts[0] + _SMOOTHING_COUNT
        self._exposures = self._inverse_exposures = np.eye(4)
        if tables.design:
            self._estimate, prevalence = tables.estimates[0], tables.known_prevalence
            assumptions = [
                Assumptions(np.array([[[s0, s0], [s1, s1]]]), None, prevalence, tables.restriction)
                for s0, s1 in zip(tables.s0, tables.s1, strict=True)
            ]
            outcomes = build_outcomes([self._estimate], assumptions[:1], complete_only=False)
            units = compute_unit_counts([self._estimate] * len(tables), assumptions, outcomes)
            self._outcomes = outcomes
            self._units, self._unit_indices = np.unique(units, axis=0, return_inverse=True)
            self._counts = outcomes.counts[0] + _SMOOTHING_COUNT * (units[0] > 0)
            self._exposures = outcomes.exposures.T * outcomes.cell_mask[:, ESTIMATE_CELLS]
            self._inverse_exposures = np.linalg.pinv(self._exposures)
        self._shares = self._counts[:, None] / self._counts.sum()

    def evaluate(self, rows: Array, specificity: Array, sensitivity: Array) -> Array:
        """Return the deviance of the table at each of `rows` against the accuracy beside it.

        All arrays have the shape (points,).
        """
        tables = self._tables
        if tables.design:  # at an accuracy of 0 or 1, an outcome's score can be infinite
            maximum = self._max_accuracy[:, rows] - FLOAT32_TOLERANCE
            specificity, sensitivity = np.clip(
                [specificity, sensitivity], FLOAT32_TOLERANCE, maximum
            )
        s0, s1, fpr = tables.s0[rows], tables.s1[rows], 1 - specificity
        # The range of P(t = 1, r = 1 | y), and the two extreme tables, for y = 1 and y = 0.
        range1, range0 = tables.restriction.compute_joint_positive_ranges(s0, s1, fpr, sensitivity)
        non_cases = [build_table_from_margins(tp, fpr, 1 - s0) for tp in range0]
        cases = [build_table_from_margins(tp, sensitivity, s1) for tp in range1]
        vertices = np.maximum([*non_cases, *cases], 0)
        if tables.prevalence_ranges is None:
            # The paper's m7, whose mean is 0 on the trapezoid's plane.
            truth = (REFERENCE_INDICATOR[:, None] - (1 - s0)) / (s0 + s1 - 1)
            moment = INDEX_INDICATOR[:, None] - fpr - (sensitivity - fpr) * truth
            fit = self._fit_trapezoid(vertices, moment, truth)
        else:
            prevalence = tables.prevalence_ranges[rows, 0]
            fit = self._fit_case_control(vertices[:2] + prevalence * (vertices[2:] - vertices[:2]))
        deviance = 2 * np.maximum(self._counts @ np.log(self._shares / fit), 0)
        return self._adjust_for_design(rows, deviance, fit) if tables.design else deviance

    def minimize_on_antidiagonal(self) -> float:
        """Return the minimum deviance of any table on the line sensitivity + specificity = 1."""

        def compute_deviance(sensitivity: Array) -> Array:
            rows, values = np.indices(sensitivity.shape)[0].ravel(), sensitivity.ravel()
            return self.evaluate(rows, 1 - values, values).reshape(sensitivity.shape)

        max_specificity, max_sensitivity = self._max_accuracy
        rounds = 3 if self._tables.nobs[0] < _LARGE_SAMPLE_SIZE else 6
        minimizer = minimize_on_grid(compute_deviance, 1 - max_specificity, max_sensitivity, rounds)
        return float(compute_deviance(minimizer[:, None]).min())

    def _to_outcomes(self, tables: Array) -> Array:
        """Return the outcomes' probabilities (..., outcomes, points) of tables (..., 4, points)."""
        if not self._tables.design:
            return tables
        rates = self._exposures @ tables
        return np.asarray(rates / rates.sum(-2, keepdims=True))

    def _fit_trapezoid(self, vertices: Array, moment: Array, truth: Array) -> Array:
        """Return the outcomes' maximum-likelihood probabilities, in shape (outcomes, points).

        `vertices`, (4, cells, points), has the non-cases' lower and upper table, then the cases'.
        `moment` and `truth`, (cells, points), have the means 0 and the prevalence on their plane.
        """
        shares, to_table = self._shares, self._inverse_exposures
        if len(shares) == 4:
            dual = _compute_dual_segment(to_table.T @ moment)
            fit = shares / _maximize_on_segment(shares, *dual, 1.0)
        else:  # rows that lack a result add outcomes, so one moment does not define the plane
            lower0, upper0, lower1, upper1 = vertices
            centre = self._to_outcomes(vertices.mean(0))
            across = np.broadcast_to(AGREEMENT_DIRECTION[:, None], lower0.shape)
            axes = self._exposures @ np.array([lower1 + upper1 - lower0 - upper0, across])
            fit = _maximize_on_plane(shares, centre, axes - centre * axes.sum(1, keepdims=True))

        # The likelihood is concave, so a fit outside the trapezoid moves to an edge it is beyond.
        table = to_table @ fit
        table /= table.sum(0)
        prevalence = (table * truth).sum(0)
        min_tp, max_tp = vertices[:2, 0] + prevalence * (vertices[2:, 0] - vertices[:2, 0])
        is_beyond = np.array([table[0] < min_tp, table[0] > max_tp, prevalence < 0, prevalence > 1])
        edges, points = is_beyond.nonzero()
        start, stop = (
            self._to_outcomes(vertices[end[edges], :, points].T.copy()) for end in _EDGES
        )
        edge_fits = _maximize_on_segment(shares, start, stop, shares)
        values, best = shares[:, 0] @ np.log(edge_fits), np.full(len(prevalence), -np.inf)
        np.maximum.at(best, points, values)
        is_best = values == best[points]
        fit[:, points[is_best]] = edge_fits[:, is_best]
        return np.asarray(fit)

    def _fit_case_control(self, ends: Array) -> Array:
        """Return `_fit_trapezoid` at a known prevalence, which leaves the segment between `ends`.

        `ends` has the shape (2, cells, points). Each reference class is its own multinomial, so its
        exposures are rescaled until its fitted total is the observed one. Without weights, one
        rescaling suffices.
        """
        shares, blocks = self._shares, self._outcomes.blocks
        same_block = 1.0 * (blocks[:, None] == blocks)
        rates = self._exposures @ ends + TINY_PROBABILITY
        factors = same_block @ shares / (same_block @ rates.mean(0))
        for _ in range(MAX_ITERATIONS):
            rates = rates * factors
            start, stop = rates / rates.sum(1, keepdims=True)
            fit = _maximize_on_segment(shares, start, stop, shares)
            factors = same_block @ shares / (same_block @ fit)
            if (abs(factors - 1) <= FLOAT32_TOLERANCE).all():
                return np.asarray(fit * factors)
        raise build_convergence_error("the maximum-likelihood table")

    def _adjust_for_design(self, rows: Array, deviance: Array, fit: Array) -> Array:
        """Return `deviance` over the design effect of its score, on the normal scale.

        `fit`, (outcomes, points), has the fitted probabilities for the tables at `rows`.
        """
        scores, expected = (self._shares / fit - 1).T, self._counts.sum() * fit.T
        design_effect, df = np.empty((2, len(rows)))
        for index, units in enumerate(self._units):
            if (mask := self._unit_indices[rows] == index).any():
                design_effect[mask], df[mask] = compute_scalings(
                    [self._estimate], self._outcomes, scores[mask], expected[mask], units[None]
                )
        if self._outcomes.unit_counts.max() > 1 + FLOAT32_TOLERANCE:
            # If a few rows with large weights all fall in one cell, their stratum appears to have
            # no variance. So the design effect is at least 1 (Korn and Graubard 1998).
            design_effect = np.maximum(design_effect, 1)
        roots = np.sqrt(deviance / design_effect)
        normal_roots = to_z_score(to_student_pvalue(2 * compute_normal_tail(roots), df) / 2)
        return np.where(np.isinf(df), roots, normal_roots) ** 2


def compute_restriction_pvalue(batch: Batch) -> Array:
    """Return each table's p-value for the dependence restriction, on the normal scale.

    The restriction makes some moments nonnegative. Each has a one-sided likelihood-ratio test, and
    Bonferroni's adjustment combines them.
    """
    from scipy.special import ndtr

    factor = compute_small_count_factor(batch.effective_counts.min(1), SMALL_COUNT_COEFFICIENT)
    if batch.restriction.is_nonlinear:  # as under independence, two inequalities can bind
        return np.asarray(2 * ndtr(-np.sqrt(_compute_restriction_deviance(batch) / factor)))
    moments = np.moveaxis(
        batch.restriction.build_moment_functions(batch.s0, batch.s1).testable, -1, 0
    )
    counts = (batch.effective_counts.T + _SMOOTHING_COUNT)[..., None]
    shares = np.broadcast_to(counts / counts.sum(0), moments.shape).reshape(4, -1)
    dual = _compute_dual_segment(moments.reshape(4, -1))
    ratios = _maximize_on_segment(shares, *dual, 1.0).reshape(moments.shape)
    deviances = 2 * np.maximum((counts * np.log(ratios)).sum(0), 0)
    deviance = np.where((moments * counts).sum(0) < 0, deviances, 0.0).max(1)
    # Of the four inequalities under independence, at most two can bind at once.
    return np.asarray(min(moments.shape[-1], 2) * ndtr(-np.sqrt(deviance / factor)))


def _compute_restriction_deviance(batch: Batch) -> Array:
    """Return the minimum deviance of each table's effective counts under s and the restriction."""
    restriction, deviance = batch.restriction, np.zeros(len(batch))
    is_feasible = compute_youden_bounds(batch.shares, batch.s0, batch.s1, restriction).is_feasible
    if len(rows := np.flatnonzero(~is_feasible)):
        counts = batch.effective_counts[rows][:, ESTIMATE_CELLS] + _SMOOTHING_COUNT
        estimates = list(map(TableEstimate.from_counts, counts.reshape(-1, 2, 2)))
        accuracy = np.array([[batch.s0, batch.s1]] * 2).T[rows, None]
        assumptions = [Assumptions(s, restriction=restriction) for s in accuracy]
        outcomes = build_outcomes(estimates, assumptions, complete_only=True)
        targets = build_covariance_targets()
        likelihood = LatentLikelihood(outcomes, assumptions, targets, CENTRAL_START)
        fit = likelihood.maximize(np.arange(len(rows)), outcomes.counts)
        deviance[rows] = 2 * fit.half_deviance
    return deviance


def _compute_dual_segment(moment: Array) -> tuple[Array, Array]:
    """Return the endpoints of the segment {1 + m g >= 0}, for a `moment` g with the cells first.

    Empirical likelihood finds its Lagrange multiplier m on that segment. The maximum-likelihood
    table with E g = 0 is then shares / (1 + m g).
    """
    maximum = np.maximum(moment.max(0), EQUALITY_TOLERANCE)
    minimum = np.minimum(moment.min(0), -EQUALITY_TOLERANCE)
    return 1 - moment / maximum, 1 - moment / minimum


def _maximize_on_segment(shares: Array, start: Array, stop: Array, initial: Numbers) -> Array:
    """Return the point p between `start` and `stop` that maximises sum(shares * log(p)).

    The arrays have the shape (cells, problems), or broadcast to it. Newton's method starts from the
    projection of `initial`.
    """
    change = stop - start
    weight = ((initial - start) * change).sum(0) / ((change**2).sum(0) + TINY)
    weight, start = weight.clip(SAFETY_MARGIN, 1 - SAFETY_MARGIN), start + TINY_PROBABILITY
    solution, active = np.empty(len(weight)), np.arange(len(weight))
    arrays = np.array([start, change, shares * (change > 0), shares * (change < 0)])
    for _ in range(MAX_ITERATIONS):
        # The score is gain - loss. Their reciprocals are nearly linear, so Newton's method on
        # 1 / gain - 1 / loss converges in a few steps, even near an endpoint.
        ratio = arrays[1] / (arrays[0] + weight * arrays[1])
        terms = arrays[2:] * ratio
        scores = abs(terms.sum(1)) + _MIN_SCORE
        slope = ((terms * ratio).sum(1) / scores**2).sum(0)
        gain, loss = scores
        previous, weight = weight, weight - (1 / gain - 1 / loss) / (slope + SAFETY_MARGIN)
        weight = solution[active] = np.minimum(
            np.maximum(weight, ROUNDING_ERROR), 1 - ROUNDING_ERROR
        )
        # On a segment of length 0 the weight is arbitrary, and need not converge.
        step = abs(weight - previous) * (gain + loss > SAFETY_MARGIN)
        (pending,) = (step > weight * (_WEIGHT_TOLERANCE * (1 - weight) + _SPACING)).nonzero()
        if not len(pending):
            return np.asarray(start + solution * change)
        if len(pending) < len(active):
            arrays, weight, active = arrays.take(pending, 2), weight[pending], active[pending]
    raise build_convergence_error("the maximum-likelihood table")


def _maximize_on_plane(shares: Array, start: Array, axes: Array) -> Array:
    """Return the p on the plane through `start` that maximises sum(shares * log(p)).

    `start` is positive, of shape (cells, problems), and `axes` (2, cells, problems) spans the
    plane. The method is Newton's, with an exact line search.
    """
    fit, active = start.copy(), np.arange(start.shape[1])
    for _ in range(MAX_ITERATIONS):
        u, v = axes[..., active] / fit[:, active]
        # Orthogonal axes make the Hessian diagonal.
        u = u - v * (shares * u * v).sum(0) / (shares * v * v).sum(0)
        u, v = (x * (shares * x).sum(0) / ((shares * x * x).sum(0) + TINY) for x in (u, v))
        direction = u + v
        is_pending = (shares * direction).sum(0) > _MIN_DECREMENT
        if not len(active := active[is_pending]):
            return fit
        line = _compute_dual_segment(direction[:, is_pending])
        fit[:, active] *= _maximize_on_segment(shares, *line, 1.0)
    raise build_convergence_error("the maximum-likelihood table")
