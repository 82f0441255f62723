"""Inference over the thresholds of one score: tests, simultaneous limits and the ROC band."""

from dataclasses import replace
from functools import cached_property, partial

import numpy as np

from dilstat.assumptions.reference import Reference
from dilstat.identification.bounds import compute_implied_prevalence
from dilstat.identification.contrasts import ONE_TEST, SIDE_SIGNS
from dilstat.identification.latent import build_test_targets
from dilstat.identification.measures import LOWER
from dilstat.inference.comparisons.correlation import compute_apparent_gradients
from dilstat.inference.comparisons.fit import ContrastEstimates, JointFit, TableBatch
from dilstat.inference.dilation.batch import Batch
from dilstat.inference.multiplicity import MaxStatisticDistribution, can_be_informative
from dilstat.inference.profile.intervals import align_with_test
from dilstat.messages.progress import create_progress_bar
from dilstat.numerics import polygon
from dilstat.numerics.arrays import Array
from dilstat.numerics.distributions import compute_normal_tail, to_z_score
from dilstat.sampling.estimate import TableEstimate
from dilstat.tables.axes import ESTIMATE_ORDER
from dilstat.tables.joint import CrossTable

MAX_THRESHOLDS = 500
CURVE_MEASURES = ("sensitivity", "specificity", "youden")
_GROUP_SIZE = 22  # thresholds per merged table, which must be small enough for a covariance matrix
_EDGE_POINT_COUNT = 64  # of a set of accuracies, among which the least favourable is sought
_SCORE_BATCH_SIZE = 24  # thresholds solved together in the search for the largest statistic
_SCORE_TOLERANCE = 0.01  # exceeds the solver's error in a normal score
_MIN_PREVALENCE = 0.02  # nearer to 0 or 1, an accuracy may constrain the fitted table


class ThresholdAnalysis:
    """The binary tests that a score gives at up to MAX_THRESHOLDS thresholds.

    Arrays have a row for each threshold, starting from the one with the most positives. A method
    that is given an `index` solves only that threshold, and returns one row.
    """

    def __init__(self, fit: JointFit, table: CrossTable, score_index: int) -> None:
        runs = find_run_starts(table.shares, MAX_THRESHOLDS + 1)
        self.fit, self._table = fit, table.merge_levels(runs)
        self._cuts = np.arange(1, len(runs)) if len(runs) > 1 else np.zeros(1, int)
        self.levels = runs[self._cuts]  # the score's lowest positive level at each threshold
        self._shares = split_levels(self._table.shares, self._cuts)
        self._scores = np.full(len(self._cuts), np.nan)  # those of `_get_scores` so far
        self._tables = fit.joint.threshold_estimates[score_index]
        self._estimates: dict[tuple[str, int | None], ContrastEstimates] = {}

    def get_estimates(self, measure: str, index: int | None = None) -> ContrastEstimates:
        """Return the cached estimates of `measure` at every threshold, or at the one `index`."""
        if (measure, index) not in self._estimates:
            tables = TableBatch(self._shares, self._get_table_estimate)
            if index is not None:
                tables = TableBatch(
                    self._shares[[index]], partial(self._get_table_estimate, offset=index)
                )
            self._estimates[measure, index] = ContrastEstimates.from_binary_tests(
                self.fit, (measure,), ONE_TEST, tables
            )
        return self._estimates[measure, index]

    @cached_property
    def _counts(self) -> Array:
        """The counts of complete rows by (threshold, reference result, test result)."""
        return split_levels(self._table.counts, self._cuts)

    def _get_table_estimate(self, index: int, offset: int = 0) -> TableEstimate:
        """Return the cached estimate of the 2 x 2 table at the threshold `index` + `offset`."""
        if (index := index + offset) not in self._tables:
            # Neighbouring thresholds share one pass over the whole table's lines.
            group = range(index - index % _GROUP_SIZE, len(self._cuts))[:_GROUP_SIZE]
            self._tables.update(zip(group, self._estimate_tables(group), strict=True))
        return self._tables[index]

    def _estimate_tables(self, group: range) -> list[TableEstimate]:
        """Return the 2 x 2 table, with its design covariance, at each threshold in `group`."""
        estimator = self._table.estimator
        if not (estimator.units or estimator.adjustment):
            return list(map(TableEstimate.from_counts, self._counts[group]))
        merged = self._table.merge_levels(np.append(0, self._cuts[group]))
        cuts = 1 + np.arange(len(group))
        return [
            table or merged.merge_levels(np.array([0, cut])).estimate
            for cut, table in zip(cuts, merged.estimator.estimate_splits(cuts), strict=True)
        ]

    def _get_scores(self, rows: Array | None) -> Array:
        """Return the unadjusted statistics for being informative at `rows`, as normal scores.

        If `rows` is None, it is every threshold. Only for a union of scenarios, where each is
        costly, are the others left for later.
        """
        is_missing, selected = np.isnan(self._scores), slice(None) if rows is None else rows
        if is_missing[selected].any() and not self.fit.failure and self._table.is_estimable:
            if not self._uses_profile:
                self._scores = _compute_dilation_scores(self._counts, self.fit.s.outline)
            elif rows is None or self.fit.assumptions.scenario_count == 1:
                scores = _compute_profile_scores(self.get_estimates("youden"))
                self._scores[is_missing] = scores[is_missing]
            else:
                indices = rows[is_missing[rows]].tolist()
                tables = TableBatch(
                    self._shares[indices], lambda row: self._get_table_estimate(indices[row])
                )
                estimates = replace(self.get_estimates("youden"), tables=tables)
                self._scores[indices] = _compute_profile_scores(estimates)
        return self._scores[selected]

    @property
    def _uses_profile(self) -> bool:
        """Whether the statistics come from the profile likelihood, not the test of dilation."""
        estimator = self._table.estimator
        return bool(estimator.units or estimator.adjustment or not self.fit.has_fixed_accuracies)

    def _find_largest_score(self) -> int:
        """Return the threshold with the largest statistic, by branch and bound.

        A union's statistic is the least of its scenarios', so that any one of them bounds it.
        """
        fit, accuracy = self.fit, self.fit.assumptions.accuracy
        if fit.failure or accuracy is None or len(accuracy) == 1 or not self._uses_profile:
            return int(self._get_scores(None).argmax())
        points = accuracy[..., 0]
        if not fit.known_prevalence:
            prevalence = compute_implied_prevalence(fit.positive_rate, *points.T)
            points = points[abs(prevalence - 0.5) < 0.5 - _MIN_PREVALENCE]
        if not (len(points) and self._table.is_estimable):
            return int(self._get_scores(None).argmax())
        s0, s1 = points[points.sum(1).argmin()]
        point_fit = replace(fit, s=Reference(specificity=s0, sensitivity=s1))
        ceilings = _compute_profile_scores(replace(self.get_estimates("youden"), fit=point_fit))
        rows = ceilings.argsort()[-_SCORE_BATCH_SIZE:]
        floor = self._get_scores(rows).max() - _SCORE_TOLERANCE
        rows = np.union1d(rows, np.flatnonzero(~(ceilings < floor)))
        return int(rows[self._get_scores(rows).argmax()])

    @cached_property
    def _adjustments(self) -> dict[str, MaxStatisticDistribution]:
        """By measure, the multiplicity adjustment for the maximum statistic over thresholds."""
        specificity, sensitivity = (self._shares[..., 1] / self._shares.sum(2)).T
        rates = {"sensitivity": sensitivity, "specificity": specificity}
        rates["youden"] = self._shares[..., 1].sum(1)
        return {name: MaxStatisticDistribution(each) for name, each in rates.items()}

    def _get_adjustment(self, measure: str) -> MaxStatisticDistribution:
        """Return the adjustment for `measure`, by default from its estimates' correlations."""
        if measure in self._adjustments:
            return self._adjustments[measure]
        shares = self._shares
        gradients = compute_apparent_gradients(self.fit, build_test_targets((measure,)), shares)
        # A row is negative at two adjacent thresholds, positive at the first only, or at both.
        between = shares[:-1, :, 1] - shares[1:, :, 1]
        masses = np.dstack([shares[:-1, :, 0], between, shares[1:, :, 1]])
        first, second = gradients[:-1][..., [0, 1, 1]], gradients[1:][..., [0, 0, 1]]
        with np.errstate(all="ignore"):  # an undefined correlation counts as 0
            variances = (masses * np.array([first, second]) ** 2).sum((2, 3))
            correlations = (masses * first * second).sum((1, 2)) / np.sqrt(variances.prod(0))
        return MaxStatisticDistribution.from_correlations(correlations)

    @cached_property
    def _test_adjustment(self) -> MaxStatisticDistribution:
        """The test's multiplicity adjustment, which omits thresholds that cannot be informative."""
        fit, rates = self.fit, self._shares[..., 1].sum(1)
        if not fit.has_fixed_accuracies:
            return self._adjustments["youden"]
        return MaxStatisticDistribution(
            rates[can_be_informative(rates, *fit.scenario_set.outline.min(0))]
        )

    def compute_pvalues(self, index: int | None = None) -> Array:
        """Return each threshold's multiplicity-adjusted p-value for being uninformative."""
        scores = self._get_scores(None if index is None else np.array([index]))
        return np.where(scores <= 0, 1.0, self._test_adjustment.compute_tail(scores))

    @cached_property
    def min_pvalue(self) -> float:
        """The smallest of `compute_pvalues`, which is that of the largest statistic."""
        return float(self.compute_pvalues(self._find_largest_score())[0])

    def compute_youden_limits(self, alpha: float, index: int | None = None) -> Array:
        """Return simultaneous one-sided lower confidence limits on Youden's index, by threshold.

        A limit is above 0 exactly where its p-value is at most `alpha`.
        """
        estimates = self.get_estimates("youden", index)
        scores = self._get_scores(None if index is None else np.array([index]))
        tail = float(compute_normal_tail(self._test_adjustment.compute_critical_value(alpha)))
        intervals, bounds = estimates.compute_intervals(2 * tail)[:, 0], estimates.bounds[:, 0]
        # The unadjusted tails, on the same side of `tail` as `pvalues` are of `alpha`.
        tails, pvalues = compute_normal_tail(scores), self.compute_pvalues(index)
        tails = np.where(pvalues > alpha, 1.0, np.minimum(tails, tail))
        return align_with_test(intervals, bounds, 0.0, tails, True, tail)[:, LOWER]

    def compute_intervals(
        self, measure: str, alpha: float, index: int | None = None, *, pointwise: bool = False
    ) -> Array:
        """Return `measure`'s limits, (thresholds, 2). They are simultaneous unless `pointwise`."""
        if not pointwise:
            alpha = 2 * float(
                compute_normal_tail(self._get_adjustment(measure).compute_critical_value(alpha / 2))
            )
        return self.get_estimates(measure, index).compute_intervals(alpha)[:, 0]

    def compute_band(self, alpha: float, *, pointwise: bool) -> tuple[Array, Array]:
        """Return the intervals for sensitivity and specificity, and the edges of the ROC band.

        Both have the shape (2 measures, thresholds, 2). Each threshold's true point is in the
        polygon that its limits on the three CURVE_MEASURES enclose. The band is the union of these
        polygons, whose edge is read on the line from each threshold's bounds to its two limits.
        """
        limits = np.empty((len(CURVE_MEASURES), len(self._cuts), 2))
        with create_progress_bar("Computing", limits[..., 0].size, None) as bar:
            for own, name in zip(limits, CURVE_MEASURES, strict=True):
                own[:] = self.compute_intervals(name, alpha, pointwise=pointwise)
                bar.update(len(own))
        starts = np.array([self.get_estimates(name).bounds[:, 0] for name in CURVE_MEASURES[:2]])
        starts = np.where(np.isnan(starts), limits[:2], starts)
        steps = limits[:2] - starts
        # Axes: (measure, line, polygon, side). The line leaves the polygon at the first limit.
        with_youden = np.vstack([starts, [starts.sum(0) - 1]])
        slack = (with_youden[:, :, None] - limits[:, None]) * SIDE_SIGNS
        step_sizes = abs(np.vstack([steps, [steps.sum(0)]]))[:, :, None]
        exit_fractions = np.where(slack < 0, 0.0, 1.0)
        np.divide(slack, step_sizes, out=exit_fractions, where=step_sizes > 0)
        return limits[:2], starts + exit_fractions.min(0).max(1).clip(0, 1) * steps


def _compute_profile_scores(estimates: ContrastEstimates) -> Array:
    """Return each table's normal score for a Youden's index above 0: (tables,)."""
    return to_z_score(estimates.compute_pvalues(0.0, np.nan)[:, 0, LOWER] / 2)


def _compute_dilation_scores(counts: Array, outline: Array) -> Array:
    """Return each table's standardised likelihood root for an informative test: (tables,).

    `counts` has shape (tables, 2, 2). The root is minimised over the accuracies within `outline`,
    and is 0 for a dilation. Any accuracy below a dilator is one too, so the minimum is on the
    lower-left edge.
    """
    perimeter = polygon.sample_perimeter(outline, _EDGE_POINT_COUNT)
    edge = polygon.find_pareto_minima(np.vstack([outline, perimeter]))
    cells = counts.reshape(len(counts), 4)[:, ESTIMATE_ORDER[:4]].repeat(len(edge), axis=0)
    batch = Batch.from_counts(cells, *np.tile(edge, (len(counts), 1)).T)
    roots = batch.roots
    is_informative = batch.is_testable & (roots.root > 0) & np.logical_not(roots.is_inverted)
    scores = np.where(is_informative, (roots.root - roots.mean) / roots.std, 0.0)
    return np.asarray(scores.reshape(len(counts), -1).min(1))


def split_levels(table: Array, cuts: Array) -> Array:
    """Return the totals of `table`, shape (2, levels), below each cut and from it on.

    The result has the shape (cuts, 2, 2).
    """
    below = np.hstack([np.zeros((2, 1)), table.cumsum(1)])[:, cuts]
    above = table[:, ::-1].cumsum(1)[:, ::-1][:, cuts]
    return np.stack([below.T, above.T], axis=-1)


def find_run_starts(shares: Array, max_count: int) -> Array:
    """Return the first level of each of at most `max_count` runs of consecutive levels to merge.

    `shares` has shape (2, levels). The runs end at equally spaced quantiles of the average of the
    two reference classes' distributions.
    """
    if shares.shape[1] <= max_count:
        return np.arange(shares.shape[1])
    cumulative = (1 / shares.sum(1)) @ shares
    cumulative.cumsum(out=cumulative)
    ends = cumulative.searchsorted(np.linspace(0, 2, max_count // 2 + 1)[1:-1])
    # A level with more than its share is a run of its own, so no large tie is joined to another.
    is_large = cumulative[ends] - cumulative[ends - 1] > 2 / max_count
    starts = np.unique(np.concatenate([[0], ends + 1, ends[is_large]]))
    return np.asarray(starts[starts < shares.shape[1]])
