"""Pairwise differences between tests on the same rows, and confidence limits on their ranks."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from functools import cache, cached_property, partial
from itertools import batched, combinations, compress

import numpy as np

from dilstat.identification.contrasts import MEASURE_COEFFICIENTS, ONE_TEST, TWO_TESTS
from dilstat.identification.latent import build_test_targets
from dilstat.identification.measure_contrasts import CONTRAST_MEASURES
from dilstat.identification.measures import LOWER_IS_BETTER, RATIO_MEASURES
from dilstat.inference.comparisons.correlation import estimate_joint_errors, is_directly_observed
from dilstat.inference.comparisons.fit import (
    ContrastEstimates,
    ContrastSummary,
    DifferenceTests,
    JointFit,
    TableBatch,
    build_table_batch,
)
from dilstat.inference.step_down import JointErrors, adjust_step_down, reject_step_down
from dilstat.messages.progress import create_progress_bar
from dilstat.numerics.arrays import Array
from dilstat.sampling.estimate import TableEstimate
from dilstat.tables.joint import CrossTable, mask_incomplete_pairs

Pair = tuple[int, int]
_PAIR_BATCH_SIZE, _LINE_BATCH_SIZE = 1024, 4096


class JointAnalysis(ABC):
    """The tests or scores of one fit. Each result is computed on first use, and cached."""

    measures: tuple[str, ...]

    def __init__(self, fit: JointFit) -> None:
        self.fit, self.names = fit, fit.joint.names
        self.pairs: list[Pair] = list(combinations(range(len(self.names)), 2))
        self._summaries: dict[tuple[object, ...], ContrastSummary] = {}
        self._adjusted_pvalues: dict[str, Array] = {}

    @property
    def default_measures(self) -> tuple[str, ...]:
        """The measures that results report unless others are named."""
        return self.measures

    @abstractmethod
    def count_rows(self, pair: Pair) -> Array:
        """Return the counts of rows with both results, by reference result: (2, levels)."""

    @abstractmethod
    def compute_single_test_bounds(self, measure: str) -> tuple[Array, Array]:
        """Return each single test's bounds on `measure`, (tests, 2), and its apparent value."""

    @abstractmethod
    def estimate_differences(
        self, measures: tuple[str, ...], pairs: tuple[Pair, ...]
    ) -> Iterator[ContrastEstimates]:
        """Yield batches of estimates, with a table for each pair: first test minus second."""

    def estimate_errors(self, measure: str) -> JointErrors | None:
        """Return the joint errors of the single tests' `measure`, or None to use Holm's method."""
        return None

    def summarize_differences(
        self, measure: str, pairs: Sequence[Pair], alpha: float
    ) -> ContrastSummary:
        """Return the summary of one measure, whose leading axis is the pair.

        Only its numbers are cached, so memory does not grow with the pairs' tables.
        """
        measures, _, _ = key = self._get_summary_key(measure, pairs, alpha)
        if key not in self._summaries:
            batches = self._iter_batches(measures, tuple(pairs))
            parts = [batch.summarize_differences(alpha) for batch in batches]
            self._summaries[key] = ContrastSummary(*map(np.concatenate, zip(*parts, strict=True)))
        column = measures.index(measure)
        return ContrastSummary(*(values[:, column] for values in self._summaries[key]))

    def _get_summary_key(
        self, measure: str, pairs: Sequence[Pair], alpha: float
    ) -> tuple[tuple[str, ...], tuple[Pair, ...], float]:
        """Return the measures to summarise together with `measure`, and the other arguments."""
        # The solver's cost is mostly per batch, so one pair takes its default measures together.
        is_default = len(pairs) == 1 and measure in self.default_measures
        return self.default_measures if is_default else (measure,), tuple(pairs), alpha

    def _iter_batches(
        self, measures: tuple[str, ...], pairs: tuple[Pair, ...]
    ) -> Iterator[ContrastEstimates]:
        """Yield the batches of `estimate_differences`, under a delayed progress bar."""
        with create_progress_bar("Comparing", len(pairs), None if len(pairs) > 1 else False) as bar:
            for batch in self.estimate_differences(measures, pairs):
                yield batch
                bar.update(len(batch.tables.shares))

    def find_breakdown_values(self, measure: str, pair: Pair, alpha: float | None = None) -> Array:
        """Return `ContrastEstimates.find_breakdown_values` for one difference."""
        return next(self.estimate_differences((measure,), (pair,))).find_breakdown_values(alpha)

    def test_differences(self, measure: str) -> DifferenceTests:
        """Return the unadjusted test of every pair, in the order of `pairs`."""
        summary = self.summarize_differences(measure, self.pairs, self.fit.alpha)
        return DifferenceTests(summary.apparent, summary.pvalues, summary.is_above, summary.df)

    def adjust_pvalues(self, measure: str) -> Array:
        """Return the p-values of `measure`, adjusted over all pairs by the step-down."""
        if measure not in self._adjusted_pvalues:
            tests = self.test_differences(measure)
            errors = self.estimate_errors(measure) if (tests.pvalues >= 0).sum() > 1 else None
            # A ratio's estimate is too skewed for a t statistic.
            has_t = errors and is_directly_observed(self.fit) and measure not in RATIO_MEASURES
            differences = tests.apparent if has_t else None
            self._adjusted_pvalues[measure] = adjust_step_down(
                tests.pvalues, tests.is_above, np.array(self.pairs), errors, tests.df, differences
            )
        return self._adjusted_pvalues[measure]

    def find_rejections(self, measure: str, alpha: float) -> tuple[Array, Array]:
        """Return whether each of `adjust_pvalues` is at most `alpha`, and each pair's direction."""
        tests = self.test_differences(measure)
        adjust = partial(self.adjust_pvalues, measure)
        return reject_step_down(tests.pvalues, alpha, adjust), tests.is_above

    def compute_rank_limits(self, measure: str, alpha: float) -> Array:
        """Return simultaneous (best, worst) ranks, of shape (tests, 2), from `find_rejections`."""
        is_rejected, is_above = self.find_rejections(measure, alpha)
        (first, second), test_count = np.array(self.pairs).T, len(self.names)
        is_better = np.zeros((test_count, test_count), bool)
        is_first_better = is_above != (measure in LOWER_IS_BETTER)
        is_better[first, second] = is_rejected & is_first_better
        is_better[second, first] = is_rejected & ~is_first_better
        return np.column_stack([1 + is_better.sum(0), test_count - is_better.sum(1)])


class ContrastAnalysis(JointAnalysis):
    """An analysis whose differences are `ContrastEstimates`, so that ranks need no intervals."""

    def __init__(self, fit: JointFit) -> None:
        super().__init__(fit)
        self._tests: dict[str, DifferenceTests] = {}

    def find_overlapping_pairs(self, measure: str) -> Array:
        """Return whether each pair's bounds are known, without its own table, to include 0."""
        return np.zeros(len(self.pairs), bool)

    def test_differences(self, measure: str) -> DifferenceTests:
        """Return the unadjusted test of every pair, from its summary if that is cached."""
        if self._get_summary_key(measure, self.pairs, self.fit.alpha) in self._summaries:
            return super().test_differences(measure)
        if measure not in self._tests:
            self._tests[measure] = self._test_pairs(measure, ~self.find_overlapping_pairs(measure))
        return self._tests[measure]

    def _test_pairs(self, measure: str, mask: Array) -> DifferenceTests:
        """Return the tests of the pairs in `mask`. The others get those of a difference of 0."""
        tests = DifferenceTests(*(np.full(len(mask), x) for x in (0.0, 1.0, False, np.inf)))
        batches = self._iter_batches((measure,), tuple(compress(self.pairs, mask)))
        parts = [batch.test_differences() for batch in batches]
        for values, by_batch in zip(tests, zip(*parts, strict=True), strict=False):
            values[mask] = np.concatenate(by_batch)
        return tests


class BinaryAnalysis(ContrastAnalysis):
    """The comparison of binary tests on sensitivity, specificity and the other rates."""

    measures: tuple[str, ...] = CONTRAST_MEASURES

    def __init__(self, fit: JointFit) -> None:
        super().__init__(fit)
        self._tables: dict[tuple[Pair, ...], TableBatch] = {}

    @property
    def default_measures(self) -> tuple[str, ...]:
        """The measures that results report unless others are named."""
        return tuple(MEASURE_COEFFICIENTS)

    def _tabulate_pair(self, pair: Pair) -> CrossTable:
        """Return the 2 x 4 table of the reference by the level 2 * first test + second test."""
        joint = self.fit.joint
        first, second = (joint.results[test] for test in pair)
        return CrossTable(joint, mask_incomplete_pairs(first, second, 2 * first + second), 4)

    def _build_pair_tables(self, pairs: tuple[Pair, ...]) -> TableBatch:
        """Return the 2 x 4 table of each pair.

        For many pairs on the same rows, the shares come from `_pair_shares`. A table's design
        variance is then estimated only if its limits or its test are required.
        """
        joint = self.fit.joint
        if len(pairs) == 1 or self.fit.failure or joint.entry_shares is None:
            return build_table_batch(self.fit, map(self._tabulate_pair, pairs))
        first, second = np.array(pairs).T
        shares = self._pair_shares[:, first[:, None], [0, 0, 1, 1], second[:, None], [0, 1, 0, 1]]
        shares = shares.swapaxes(0, 1)

        @cache
        def get_estimate(index: int) -> TableEstimate:
            if joint.stratum_sizes is not None or joint.has_incomplete_rows:
                return self._tabulate_pair(pairs[index]).estimate
            return TableEstimate.from_counts(np.rint(shares[index] * sum(joint.reference_counts)))

        return TableBatch(shares, get_estimate)

    @cached_property
    def _pair_shares(self) -> Array:
        """P(r, one test's result, another's), in shape (2, tests, 2, tests, 2)."""
        joint, size = self.fit.joint, 2 * len(self.names)
        assert joint.entry_shares is not None
        shares = np.zeros((2, size, size))
        for start in range(0, len(joint.reference), _LINE_BATCH_SIZE):
            lines = slice(start, start + _LINE_BATCH_SIZE)
            results = np.array([each[lines] for each in joint.results])
            indicators = np.stack([1.0 - results, results], axis=1).reshape(size, -1)
            for total, weights in zip(shares, joint.entry_shares[:, lines], strict=True):
                rows = indicators[:, weights > 0]
                total += rows * weights[weights > 0] @ rows.T
        return shares.reshape(2, len(self.names), 2, -1, 2)

    def count_rows(self, pair: Pair) -> Array:
        return self._tabulate_pair(pair).counts

    def estimate_errors(self, measure: str) -> JointErrors | None:
        """Return the joint errors of the tests' apparent `measure`, if the design allows."""
        return estimate_joint_errors(self.fit, [build_test_targets((measure,))] * len(self.names))

    @cached_property
    def _single_test_tables(self) -> TableBatch:
        """Each test's 2 x 2 table against the reference, for its bounds only."""
        joint = self.fit.joint
        return TableBatch(np.array([CrossTable(joint, each, 2).shares for each in joint.results]))

    def compute_single_test_bounds(self, measure: str) -> tuple[Array, Array]:
        estimates = ContrastEstimates.from_binary_tests(
            self.fit, (measure,), ONE_TEST, self._single_test_tables
        )
        return estimates.bounds[:, 0], estimates.apparent[:, 0]

    def estimate_differences(
        self, measures: tuple[str, ...], pairs: tuple[Pair, ...]
    ) -> Iterator[ContrastEstimates]:
        size = _PAIR_BATCH_SIZE // self.fit.assumptions.scenario_count
        for batch in batched(pairs, size, strict=False):
            if batch not in self._tables:
                self._tables[batch] = self._build_pair_tables(batch)
            yield ContrastEstimates.from_binary_tests(
                self.fit, measures, TWO_TESTS, self._tables[batch]
            )
