"""Each score's AUC, and the differences between scores' AUCs."""

from collections.abc import Iterator
from functools import cache, cached_property, partial

import numpy as np

from dilstat.assumptions.dependence import UNRESTRICTED
from dilstat.assumptions.reference import Reference
from dilstat.identification.average_precision import (
    AVERAGE_PRECISION,
    AveragePrecisionContrast,
    AveragePrecisionTargets,
)
from dilstat.identification.contrasts import AUC_COEFFICIENTS, AucContrast, find_overlapping_aucs
from dilstat.identification.latent import MAX_DENSE_LEVELS, build_auc_targets
from dilstat.identification.measures import LOWER, UPPER
from dilstat.inference.comparisons.correlation import estimate_joint_errors
from dilstat.inference.comparisons.fit import ContrastEstimates, JointFit, build_table_batch
from dilstat.inference.comparisons.pairs import ContrastAnalysis, Pair
from dilstat.inference.comparisons.thresholds import ThresholdAnalysis, find_run_starts
from dilstat.inference.dilation import registry
from dilstat.inference.dilation.batch import Batch
from dilstat.inference.dilation.procedure import Detail
from dilstat.inference.dilation.registry import DEFAULT_METHOD
from dilstat.inference.dilation.verdicts import run_dilation_tests
from dilstat.inference.options import FitOptions
from dilstat.inference.profile.breakdown import find_error_rate_breakdown
from dilstat.inference.profile.intervals import align_with_test
from dilstat.inference.profile.linearized import LinearizedLikelihood
from dilstat.inference.profile.outcomes import build_outcomes
from dilstat.inference.step_down import JointErrors, adjust_step_down, reject_step_down
from dilstat.messages.progress import create_progress_bar
from dilstat.numerics.arrays import Array
from dilstat.numerics.distributions import compute_normal_tail, to_z_score
from dilstat.numerics.tolerances import SAFETY_MARGIN
from dilstat.sampling.estimate import TableEstimate
from dilstat.tables.joint import CrossTable, mask_incomplete_pairs

MAX_LEVELS = 512  # of the table that gives an AUC's limits
MAX_PAIR_LEVELS = 16_384  # likewise for a difference, as combinations of two scores' levels
_MIN_SCREENED_PAIRS = 16  # with fewer, solving them all is as fast


class ScoreAnalysis(ContrastAnalysis):
    """The comparison of numeric scores on the area under the ROC curve, or on average precision."""

    measures: tuple[str, ...] = ("auc", AVERAGE_PRECISION)

    def __init__(self, fit: JointFit) -> None:
        super().__init__(fit)
        self.scores = [SingleScoreAnalysis(fit, index) for index in range(len(self.names))]

    @property
    def default_measures(self) -> tuple[str, ...]:
        """The measures that results report unless others are named."""
        return ("auc",)

    def count_rows(self, pair: Pair) -> Array:
        joint = self.fit.joint
        first, second = (joint.results[score] for score in pair)
        return CrossTable(joint, mask_incomplete_pairs(first, second, 0 * first), 1).counts

    def compute_single_test_bounds(self, measure: str) -> tuple[Array, Array]:
        estimates = [x.auc if measure == "auc" else x.average_precision for x in self.scores]
        bounds = np.array([each.bounds[0, 0] for each in estimates])
        return bounds, np.array([each.apparent[0, 0] for each in estimates])

    def estimate_differences(
        self, measures: tuple[str, ...], pairs: tuple[Pair, ...]
    ) -> Iterator[ContrastEstimates]:
        if measures == (AVERAGE_PRECISION,):
            return (_estimate_average_precision([self.scores[i] for i in pair]) for pair in pairs)
        return map(self._estimate_auc_difference, pairs)

    def find_rejections(self, measure: str, alpha: float) -> tuple[Array, Array]:
        """Return the step-down's decisions, solving only the pairs near its critical value.

        The decisions are monotone in the likelihood roots. So a pair needs no solution if it has
        the same decision when every approximate root is divided, or multiplied, by a factor. With m
        rows in the smaller true class that factor is 1 + 2 / sqrt(m), or if larger the cube of the
        largest factor by which a solved pair's approximation erred.
        """
        is_cached = self._get_summary_key(measure, self.pairs, self.fit.alpha) in self._summaries
        if is_cached or not self._can_approximate(measure):
            return super().find_rejections(measure, alpha)
        errors, pairs = cache(partial(self.estimate_errors, measure)), np.array(self.pairs)
        apparent = self.compute_single_test_bounds(measure)[1][pairs]
        is_above, is_open = apparent[:, 0] > apparent[:, 1], ~self.find_overlapping_pairs(measure)
        if not is_open.any():
            return is_open, is_above
        roots, pvalues = np.zeros(len(pairs)), np.ones(len(pairs))
        maximum = 2 * float(to_z_score(alpha / 2 / len(pairs)))  # twice Bonferroni's
        roots[is_open] = self._approximate_roots(pairs[is_open], is_above[is_open], maximum)

        def compute_decisions(scale: float) -> Array:
            """Return the decisions when each unsolved pair's root is multiplied by `scale`."""
            values = np.where(is_open, 2 * compute_normal_tail(roots * scale), pvalues)
            return reject_step_down(
                values, alpha, lambda: adjust_step_down(values, is_above, pairs, errors())
            )

        class_size = sum(self.fit.joint.reference_counts) * (
            0.5 - abs(np.mean(self.fit.prevalence) - 0.5)
        )
        factor, required = 0.0, 1 + 2 / np.sqrt(max(class_size, 1))
        while factor < required:
            is_rejected, factor = compute_decisions(1 / required), required
            if not (mask := is_open & (compute_decisions(factor) != is_rejected)).any():
                return is_rejected, is_above
            pvalues[mask], is_open[mask] = self._test_pairs(measure, mask).pvalues[mask], False
            exact = np.minimum(to_z_score(pvalues[mask] / 2), maximum)
            ratios = (exact + SAFETY_MARGIN) / roots[mask]
            required = np.fmax.reduce(np.maximum(ratios, 1 / ratios) ** 3, initial=factor)
        return compute_decisions(1 / factor), is_above

    def _can_approximate(self, measure: str) -> bool:
        """Return whether `_approximate_roots` applies: to many long scores in a random sample."""
        fit, joint = self.fit, self.fit.joint
        has_design = joint.stratum_sizes is not None or joint.has_incomplete_rows
        return (
            measure == "auc"
            and len(self.pairs) >= _MIN_SCREENED_PAIRS
            and not (has_design or fit.failure or joint.truth is not None)
            and fit.has_fixed_accuracies
            and fit.scenario_set.is_point
            and 0 < float(np.mean(fit.prevalence)) < 1
            and min(map(len, joint.score_values)) > MAX_DENSE_LEVELS
            and len(joint.reference) <= MAX_PAIR_LEVELS
        )

    def _approximate_roots(self, pairs: Array, is_above: Array, maximum: float) -> Array:
        """Return each pair's first-order likelihood root, on one table with a level per entry."""
        joint, assumptions = self.fit.joint, [self.fit.assumptions]
        counts = (joint.reference == np.array([[0], [1]])) * joint.sums["count"]
        outcomes = build_outcomes(
            [TableEstimate.from_counts(counts)], assumptions, complete_only=True
        )
        ranks, roots = [each.astype(np.intp) for each in joint.results], []
        with create_progress_bar("Screening", len(pairs), None) as bar:
            for (first, second), side in zip(pairs, np.where(is_above, LOWER, UPPER), strict=True):
                targets = build_auc_targets(ranks[first], ranks[second])
                likelihood = LinearizedLikelihood(outcomes, assumptions, targets)
                roots.append(likelihood.approximate_root(side, maximum))
                bar.update()
        return np.array(roots)

    def find_overlapping_pairs(self, measure: str) -> Array:
        """Return whether each pair's bounds include 0 at one scenario, for AUCs of all rows."""
        fit, joint = self.fit, self.fit.joint
        has_truth = joint.truth is not None
        if measure != "auc" or fit.failure or has_truth or (shares := joint.entry_shares) is None:
            return super().find_overlapping_pairs(measure)
        scenario = self.scores[0].auc.extreme_scenarios[0][0, LOWER]
        is_overlapping = find_overlapping_aucs(joint.results, shares, scenario)
        return np.asarray(is_overlapping[*np.array(self.pairs).T])

    def estimate_errors(self, measure: str) -> JointErrors | None:
        """Return the joint errors of the scores' apparent `measure`, if the design allows."""
        ranks = (np.arange(score.table.level_count) for score in self.scores)
        build_targets = (
            build_auc_targets if measure == "auc" else AveragePrecisionTargets.from_ranks
        )
        return estimate_joint_errors(self.fit, map(build_targets, ranks))

    def _estimate_auc_difference(self, pair: Pair) -> ContrastEstimates:
        """Return the estimates of the first score's AUC minus the second's.

        Above MAX_PAIR_LEVELS combinations of levels, the limits come from a table of merged levels.
        """
        fit, scores = self.fit, [self.scores[index] for index in pair]

        def tabulate_levels(lines: list[Array]) -> tuple[CrossTable, tuple[Array, ...]]:
            """Return the joint table of two scores' levels by line, and their ranks by level."""
            levels, ranks = combine_levels(lines, fit.joint.sums["count"])
            return CrossTable(fit.joint, levels, len(ranks[0])), ranks

        (table, ranks), unmerged = tabulate_levels([score.levels for score in scores]), None
        if table.level_count > MAX_PAIR_LEVELS:
            unmerged = AucContrast(AUC_COEFFICIENTS, ranks), table.shares[None]
            # `find_run_starts` gives half as many runs to a score with no ties.
            run_count = 2 * int(MAX_PAIR_LEVELS**0.5)
            table, ranks = tabulate_levels([score.merge_levels(run_count) for score in scores])
        tables = build_table_batch(fit, [table])
        return ContrastEstimates.from_score_ranks(fit, ranks, tables, unmerged)


def _estimate_average_precision(scores: list[SingleScoreAnalysis]) -> ContrastEstimates:
    """Return the estimates of one score's average precision, or the first's minus the second's."""
    fit, is_pair = scores[0].fit, len(scores) == 2

    def tabulate_levels(lines: list[Array]) -> tuple[CrossTable, tuple[Array, ...]]:
        """Return the table of the scores' levels by line, and their ranks by level."""
        if is_pair:
            levels, ranks = combine_levels(lines, fit.joint.sums["count"])
        else:  # a future row may lie beyond every score
            levels = lines[0] + (lines[0] >= 0).astype(np.intp)
            ranks = (np.arange(levels.max(initial=0) + 2),)
        # Empty levels select the linearised solver, since the target is not a quadratic form.
        padding = 0, max(MAX_DENSE_LEVELS + 1 - len(ranks[0]), 0)
        ranks = tuple(np.pad(each, padding, "edge") for each in ranks)
        return CrossTable(fit.joint, levels, len(ranks[0])), ranks

    table, ranks = tabulate_levels([score.levels for score in scores])
    unmerged = AveragePrecisionContrast.from_ranks(ranks), table.shares[None]
    if table.level_count > (MAX_PAIR_LEVELS if is_pair else MAX_LEVELS):
        run_count = 2 * int(MAX_PAIR_LEVELS**0.5) if is_pair else MAX_LEVELS
        table, ranks = tabulate_levels([score.merge_levels(run_count) for score in scores])
    contrast, targets = (
        AveragePrecisionContrast.from_ranks(ranks),
        AveragePrecisionTargets.from_ranks(*ranks),
    )
    return ContrastEstimates(fit, (contrast,), targets, build_table_batch(fit, [table]), unmerged)


def combine_levels(scores: list[Array], counts: Array) -> tuple[Array, tuple[Array, ...]]:
    """Return each line's level in the joint table of two `scores`, and each score's rank by level.

    A line is a distinct data row with the frequency `counts`, and each of `scores` has its level,
    which is negative if missing. The likelihood can give probability only to levels of the table,
    so a constant score gets an empty level on each side. Every combination is a level if there are
    at most MAX_DENSE_LEVELS. Otherwise the levels are the observed combinations and the neighbours
    of the most frequent.
    """
    sizes = [int(each.max(initial=0)) + 1 for each in scores]
    levels = np.minimum(*scores).astype(np.intp)
    is_known = levels >= 0
    ranks = [each[is_known] + (size == 1) for each, size in zip(scores, sizes, strict=True)]
    shape = [3 if size == 1 else size for size in sizes]
    codes = np.ravel_multi_index(ranks, shape)
    if np.prod(shape) <= MAX_DENSE_LEVELS:
        combinations = np.arange(np.prod(shape))
    elif not len(codes):
        combinations = np.zeros(1, int)
    else:
        combinations, codes = np.unique(codes, return_inverse=True)
        totals = np.bincount(codes, counts[is_known])
        modes = np.array(np.unravel_index(combinations[totals == totals.max()], shape))
        # Of tied modes, the lowest and highest: that choice does not depend on the scores' order.
        sums = modes.sum(0)
        modes = modes[:, (sums == sums.min()) | (sums == sums.max())]
        steps = np.array([[1, -1, 0, 0], [0, 0, 1, -1]])
        neighbours = np.ravel_multi_index(modes[..., None] + steps[:, None], shape, mode="clip")
        occurring = combinations[np.isin(combinations, neighbours)]
        combinations = np.append(combinations, np.setdiff1d(neighbours, occurring))
    levels[is_known] = codes
    return levels, np.unravel_index(combinations, shape)


class SingleScoreAnalysis:
    """The AUC and the thresholds of the score at `index` in a fit."""

    def __init__(self, fit: JointFit, index: int) -> None:
        self.fit, self.index, self.name = fit, index, fit.joint.names[index]
        self.levels, self.values = fit.joint.results[index], fit.joint.score_values[index]
        self.direction = str(fit.joint.metadata[index].index_positive)

    @cached_property
    def table(self) -> CrossTable:
        """The table of the reference's result by the score's distinct values."""
        return CrossTable(self.fit.joint, self.levels, max(len(self.values), 1))

    def merge_levels(self, max_count: int) -> Array:
        """Return each line's level after neighbours are merged into at most `max_count` runs."""
        starts = find_run_starts(self.table.shares, max_count)
        runs = np.arange(len(starts)).repeat(np.diff(starts, append=self.table.level_count))
        return np.where(self.levels < 0, self.levels, runs[self.levels.clip(0)])

    @cached_property
    def auc(self) -> ContrastEstimates:
        """The estimates of the AUC, whose limits use at most MAX_LEVELS merged levels."""
        table, unmerged = (
            self.table.merge_levels(find_run_starts(self.table.shares, MAX_LEVELS)),
            None,
        )
        if table is not self.table:
            unmerged = AucContrast(AUC_COEFFICIENTS, (np.empty(0),)), self.table.shares[None]
        if not 1 < table.level_count <= MAX_DENSE_LEVELS:  # a future row may lie beyond every score
            table = table.pad_levels()
        ranks, tables = (np.arange(table.level_count),), build_table_batch(self.fit, [table])
        return ContrastEstimates.from_score_ranks(self.fit, ranks, tables, unmerged)

    @cached_property
    def average_precision(self) -> ContrastEstimates:
        """The estimates of the average precision, whose bounds are outer bounds."""
        return _estimate_average_precision([self])

    def compute_interval(self, measure: str, alpha: float) -> Array:
        """Return the confidence limits (lower, upper) of `measure` at the level 1 - `alpha`."""
        if measure == "auc":
            return self.compute_auc_interval(alpha)
        return np.asarray(self.average_precision.compute_intervals(alpha)[0, 0])

    def compute_auc_interval(self, alpha: float) -> Array:
        """Return the AUC's confidence limits (lower, upper) at the level 1 - `alpha`.

        With two levels the AUC is (1 + Youden's index) / 2. So, like that index's interval, this
        one excludes the null value exactly when the default test of dilation rejects.
        """
        fit, interval = self.fit, self.auc.compute_intervals(alpha)[0]
        if self.table.level_count == 2 and not np.isnan(interval).any():
            options = FitOptions(UNRESTRICTED, DEFAULT_METHOD, fit.alpha)
            (test,) = run_dilation_tests(self._dilation_batch, [fit.s.joined], options)
            interval = align_with_test(
                interval,
                self.auc.bounds[0],
                AUC_COEFFICIENTS.origin,
                test.pvalue,
                test.is_above_chance,
                alpha,
            )
        return np.asarray(interval[0])

    def find_breakdown_values(self, alpha: float | None) -> Array:
        """Return the reference accuracies above which the AUC's bounds or interval exclude 1/2."""

        def compute_pvalues(accuracies: Array) -> Array:
            """Return the p-value of the test of dilation at each row (s0, s1) of `accuracies`."""
            batch = self._dilation_batch.with_accuracy(accuracies)
            return registry.run_method(
                batch, DEFAULT_METHOD, self.fit.alpha, None, Detail.PVALUE
            ).pvalue

        def compute_test_margins(references: list[Reference]) -> Array:
            """Return that test's statistic minus its critical value, under each reference."""
            batch = self._dilation_batch.select([0] * len(references))
            options = FitOptions(UNRESTRICTED, DEFAULT_METHOD, self.fit.alpha)
            tests = run_dilation_tests(batch, references, options)
            return np.array([each.statistic - each.critical_value for each in tests])

        is_binary = self.table.level_count == 2
        if is_binary and alpha and self.fit.s.error_set and not self.fit.failure:
            return find_error_rate_breakdown(compute_test_margins, self.fit.s)
        return self.auc.find_breakdown_values(alpha, compute_pvalues if is_binary else None)

    @cached_property
    def _dilation_batch(self) -> Batch:
        """The 2 x 2 table of a score with two levels, as the input of the test of dilation."""
        return Batch.from_sample(self.table.to_sample(self.fit.known_prevalence))

    @cached_property
    def thresholds(self) -> ThresholdAnalysis:
        return ThresholdAnalysis(self.fit, self.table, self.index)

    @property
    def pvalue(self) -> float:
        """The p-value of the null hypothesis that no threshold is informative."""
        return self.thresholds.min_pvalue

    def get_threshold_values(self, levels: Array) -> Array:
        """Return the score's cutoff values at which `levels` are the lowest positive levels."""
        if not len(self.values):
            return np.full(len(levels), np.nan)
        return np.asarray(self.values[np.maximum(levels - ("=" not in self.direction), 0)])
