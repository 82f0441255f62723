"""Differences, ranks, AUCs and thresholds from an `AuditedJointFit`."""

from collections.abc import Iterator, Sequence
from functools import cached_property
from itertools import batched

import numpy as np

from dilstat.identification.contrasts import ONE_TEST, TWO_TESTS
from dilstat.identification.measures import LOWER, RATIO_MEASURES
from dilstat.inference.audit.joint import AuditedJointFit, check_level_count
from dilstat.inference.comparisons.fit import (
    ContrastEstimates,
    ContrastSummary,
    JointFit,
    TableBatch,
)
from dilstat.inference.comparisons.pairs import BinaryAnalysis, JointAnalysis, Pair
from dilstat.inference.comparisons.scores import ScoreAnalysis, SingleScoreAnalysis, combine_levels
from dilstat.inference.comparisons.thresholds import ThresholdAnalysis
from dilstat.inference.multiplicity import MaxStatisticDistribution
from dilstat.numerics.arrays import Array
from dilstat.numerics.distributions import to_z_score
from dilstat.tables.joint import mask_incomplete_pairs

_PAIR_BATCH_SIZE = 64


def create_analysis(fit: JointFit) -> JointAnalysis:
    """Return the analysis of the tests or scores of `fit`, with its true labels if it has any."""
    if isinstance(fit, AuditedJointFit):
        return (AuditedScoreAnalysis if fit.joint.score_values else AuditedBinaryAnalysis)(fit)
    return (ScoreAnalysis if fit.joint.score_values else BinaryAnalysis)(fit)


class AuditedEstimates(ContrastEstimates):
    """The estimates from audited tables. Here `apparent` is only the middle of the bounds."""

    fit: AuditedJointFit

    @classmethod
    def from_levels(
        cls,
        fit: AuditedJointFit,
        measures: tuple[str, ...],
        results: tuple[Array, ...],
        level_arrays: Sequence[Array],
    ) -> ContrastEstimates:
        """Return the estimates on a table for each of `level_arrays`, which have entries' levels.

        `results` has one or two tests' results, or for the AUC the scores' ranks, at each level.
        """
        estimates = fit.audit.estimate_tables(level_arrays, len(results[0]))
        tables = {index: table for index, table in enumerate(estimates) if table}
        width = max((table.shares.shape[1] for table in tables.values()), default=len(results[0]))
        check_level_count(width)
        shares = [table.shares if table else np.full((2, width), np.nan) for table in estimates]
        batch = TableBatch(np.array(shares), tables.__getitem__)
        results = tuple(np.resize(each, width) for each in results)
        if measures == ("auc",):
            return cls.from_score_ranks(fit, results, batch, None)
        return cls.from_binary_tests(fit, measures, results, batch)

    @cached_property
    def _sharp_bounds(self) -> Array:
        """Each (lower bound, upper bound, their mean), of shape (tables, contrasts, 3)."""
        bounds = np.full((len(self.tables.shares), len(self.targets) // 2, 2), np.nan)
        for index, shares in enumerate(self.tables.shares):
            if self.fit.has_bounds and not np.isnan(shares).any():
                table = self.tables.get_estimate(index)
                bounds[index] = self.fit.compute_bounds(table, self.targets)
        return np.dstack([bounds, bounds.mean(2)])


class AuditedAnalysis(JointAnalysis):
    """An analysis against the true labels, whose apparent values are against the reference."""

    fit: AuditedJointFit

    @cached_property
    def _apparent_analysis(self) -> JointAnalysis:
        return create_analysis(self.fit.apparent_fit)

    def summarize_differences(
        self, measure: str, pairs: Sequence[Pair], alpha: float
    ) -> ContrastSummary:
        """Return the summary of one measure, whose leading axis is the pair."""
        batches = self._apparent_analysis.estimate_differences((measure,), tuple(pairs))
        apparent = np.concatenate([batch.apparent[:, 0] for batch in batches])
        return super().summarize_differences(measure, pairs, alpha)._replace(apparent=apparent)


class AuditedBinaryAnalysis(AuditedAnalysis, BinaryAnalysis):
    """The comparison of binary tests, each pair on its audited 2 x 4 table."""

    measures = tuple(name for name in BinaryAnalysis.measures if name not in RATIO_MEASURES)

    def compute_single_test_bounds(self, measure: str) -> tuple[Array, Array]:
        """Return each single test's bounds on `measure`, (tests, 2), and its apparent value."""
        fit, apparent = self.fit, self._apparent_analysis.compute_single_test_bounds(measure)[1]
        estimates = AuditedEstimates.from_levels(fit, (measure,), ONE_TEST, fit.joint.results)
        return estimates.bounds[:, 0], apparent

    def estimate_differences(
        self, measures: tuple[str, ...], pairs: tuple[Pair, ...]
    ) -> Iterator[ContrastEstimates]:
        """Yield batches of estimates, with a table for each pair: first test minus second."""
        for batch in batched(pairs, _PAIR_BATCH_SIZE, strict=False):
            results = ([self.fit.joint.results[test] for test in pair] for pair in batch)
            levels = [mask_incomplete_pairs(a, b, 2 * a + b) for a, b in results]
            yield AuditedEstimates.from_levels(self.fit, measures, TWO_TESTS, levels)


class AuditedScoreAnalysis(AuditedAnalysis, ScoreAnalysis):
    """The comparison of scores: on `verified_fit` without s, and on audited tables with it."""

    def __init__(self, fit: AuditedJointFit) -> None:
        super().__init__(fit)
        self._verified = fit.verified_fit and ScoreAnalysis(fit.verified_fit)
        audited = [AuditedScore(fit, index) for index in range(len(self.names))]
        self.scores = self._verified.scores if self._verified else [*audited]
        self.measures = self.measures if self._verified else ("auc",)

    def compute_single_test_bounds(self, measure: str) -> tuple[Array, Array]:
        """Return each score's bounds on its AUC, (scores, 2), and its apparent AUC."""
        apparent = self._apparent_analysis.compute_single_test_bounds(measure)[1]
        return super().compute_single_test_bounds(measure)[0], apparent

    def _estimate_auc_difference(self, pair: Pair) -> ContrastEstimates:
        """Return the estimates of the first score's AUC minus the second's."""
        if self._verified:
            return self._verified._estimate_auc_difference(pair)
        scores = [self.scores[index].levels for index in pair]
        levels, ranks = combine_levels(scores, self.fit.joint.sums["count"])
        return AuditedEstimates.from_levels(self.fit, ("auc",), ranks, [levels])


class AuditedScore(SingleScoreAnalysis):
    """The AUC and the thresholds of a score with few levels, from true labels and an s."""

    fit: AuditedJointFit

    @cached_property
    def auc(self) -> ContrastEstimates:
        """The estimates of the AUC. A constant score gets a second, empty level."""
        ranks = (np.arange(max(len(self.values), 2)),)
        return AuditedEstimates.from_levels(self.fit, ("auc",), ranks, [self.levels])

    def compute_auc_interval(self, alpha: float) -> Array:
        """Return the AUC's confidence limits (lower, upper) at the level 1 - `alpha`."""
        return np.asarray(self.auc.compute_intervals(alpha)[0, 0])

    @cached_property
    def thresholds(self) -> ThresholdAnalysis:
        return AuditedThresholds(self)


class AuditedThresholds(ThresholdAnalysis):
    """The binary tests that an `AuditedScore` gives, each on its audited 2 x 2 table."""

    def __init__(self, score: AuditedScore) -> None:
        super().__init__(score.fit, score.table, score.index)
        self._score = score

    def get_estimates(self, measure: str, index: int | None = None) -> ContrastEstimates:
        """Return the cached estimates of `measure` at every threshold, or at the one `index`."""
        if (key := (measure, index)) not in self._estimates:
            fit, levels = self._score.fit, self._score.levels
            cuts = self.levels if index is None else self.levels[[index]]
            results = [np.where(levels < 0, levels, levels >= cut) for cut in cuts]
            self._estimates[key] = AuditedEstimates.from_levels(fit, (measure,), ONE_TEST, results)
        return self._estimates[key]

    def _get_scores(self, rows: Array | None) -> Array:
        """Return `_normal_scores` at `rows`, or at every threshold if it is None."""
        return self._normal_scores[slice(None) if rows is None else rows]

    def _find_largest_score(self) -> int:
        """Return the threshold with the largest statistic."""
        return int(self._normal_scores.argmax())

    @cached_property
    def _normal_scores(self) -> Array:
        """Each threshold's unadjusted test statistic for being informative, as a normal score."""
        pvalues = self.get_estimates("youden").compute_pvalues(0.0, np.nan)
        return to_z_score(pvalues[:, 0, LOWER] / 2)

    @cached_property
    def _test_adjustment(self) -> MaxStatisticDistribution:
        """The adjustment over all thresholds: true labels can show any to be informative."""
        return self._adjustments["youden"]
