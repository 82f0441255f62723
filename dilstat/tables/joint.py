"""The joint counts of several tests or scores and the reference, and their two-way tables."""

import math
from collections import defaultdict
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, reduce
from typing import NamedTuple

import numpy as np

from dilstat.numerics.arrays import Array
from dilstat.sampling.estimate import TableEstimate, TableEstimator
from dilstat.sampling.records import EXCLUDED, MISSING, Records, SamplingUnits, SparseClusters
from dilstat.sampling.variance import UnitSummary
from dilstat.tables.count_table import Axis
from dilstat.tables.sample import KeyedTables, Sample, TableMetadata


class DesignBlocks(NamedTuple):
    """Sets of entries with one stratum, cluster and verification class, sorted in that order."""

    entry_blocks: Array  # (entries,): each entry's block
    strata: Array  # (blocks,)
    clusters: Array | None  # (blocks,), numbered from 0
    classes: Array  # (blocks,): the verification class, as in `Records`


class Entries(NamedTuple):
    """The entries of a joint table, with one level that summarises the tests' results."""

    levels: Array  # from 0, MISSING or EXCLUDED
    reference: Array
    block_indices: Array | None
    sums: Mapping[str, Array]  # as in `CountTable`


@dataclass(frozen=True, eq=False, kw_only=True)
class JointCounts:
    """One group's rows, with an entry for each combination of results and block that occurs."""

    metadata: tuple[TableMetadata, ...]  # by test
    results: tuple[Array, ...]  # by test: each entry's level from 0, MISSING or EXCLUDED
    score_values: tuple[
        Array, ...
    ] = ()  # by score: each level's value, from most negative to positive
    reference: Array  # 1, 0 or MISSING
    sums: Mapping[str, Array]  # as in `CountTable`
    blocks: DesignBlocks | None = None
    verified_by: Axis | None = None
    s_by: Axis | None = None  # the column by which the reference differs
    stratum_sizes: Array | None = (
        None  # each stratum's units in the whole sample, under a survey design
    )
    stratum_labels: Sequence[object] | Array | None = None  # for messages; not saved
    failure_reason: str | None = None  # why the missing results cannot be adjusted for
    truth: Array | None = None  # each entry's true label: 1, 0, or negative if not audited
    truth_metadata: TableMetadata | None = None

    @property
    def names(self) -> list[str]:
        """The name of each test."""
        return [metadata.index_name for metadata in self.metadata]

    @property
    def weights(self) -> Array:
        """Each entry's total sampling weight."""
        return self.sums.get("weights", self.sums["count"])

    @cached_property
    def reference_counts(self) -> tuple[int, ...]:
        """The numbers of rows whose reference result is 0, 1 and MISSING; index it by these."""
        counts = self.sums["count"]
        return tuple(int(counts @ (self.reference == result)) for result in (0, 1, MISSING))

    @cached_property
    def has_incomplete_rows(self) -> bool:
        """Whether any index or reference result is missing or excluded."""
        return any(levels.min(initial=0) < 0 for levels in (*self.results, self.reference))

    @cached_property
    def entry_shares(self) -> Array | None:
        """P(r, entry), adjusted for unverified rows: (2, entries). Any table sums it by level.

        It is None if a test's result is missing, since tables then differ in their rows, or if
        some unverified row has no match.
        """
        if any(levels.min(initial=0) < 0 for levels in self.results):
            return None
        weights = self.weights
        if adjustment := self.has_incomplete_rows and self.build_margin_estimator().adjustment:
            if adjustment.is_unresolved.any():
                return None
            weights = weights * adjustment.factors
        weights = weights * (self.reference == np.array([[0], [1]]))
        return np.asarray(weights / weights.sum())

    @cached_property
    def unit_summary(self) -> UnitSummary | None:
        """The sampling units, or None without a survey design or without a complete row."""
        if self.stratum_sizes is None or not self.blocks or not len(self.reference):
            return None
        estimator = self.build_margin_estimator()
        return estimator.unit_summary if estimator.totals.any() else None

    @cached_property
    def threshold_estimates(self) -> defaultdict[int, dict[int, TableEstimate]]:
        """The 2 x 2 tables estimated so far, by score and threshold. Fits at any s share them."""
        return defaultdict(dict)

    def count_complete_rows(self, tests: Sequence[int]) -> tuple[int, ...]:
        """Return the numbers of reference negatives and positives with results of all `tests`."""
        if not self.has_incomplete_rows:
            return self.reference_counts[:2]
        counts = self.sums["count"]
        for test in tests:
            counts = counts * (self.results[test] >= 0)
        return tuple(int(counts @ (self.reference == result)) for result in (0, 1))

    def get_entries(self, levels: Array) -> Entries:
        """Return the entries, with `levels` instead of the tests' results."""
        return Entries(levels, self.reference, self.blocks and self.blocks.entry_blocks, self.sums)

    def build_estimator(
        self, entries: Entries, level_count: int, truth: Array | None = None
    ) -> TableEstimator:
        """Return the estimator of the reference-by-level table of `entries`, under this design."""
        sums, blocks, weight_sums = entries.sums, self.blocks, None
        if (weights := sums.get("weights")) is not None:
            # Older saved results of clustered rows hold only each entry's mean weight.
            squares = sums["squares"] if "squares" in sums else weights**2 / sums["count"]
            cubes = sums["cubes"] if "cubes" in sums else squares**2 / weights
            weight_sums = weights, squares, cubes

        def expand_to_entries(by_block: Array | None) -> Array | None:
            """Return each entry's value from an array of shape (blocks,); None stays None."""
            return None if by_block is None else by_block[entries.block_indices]

        records = Records(
            level_count=level_count,
            levels=entries.levels,
            reference=entries.reference,
            counts=sums["count"],
            weight_sums=weight_sums,
            strata=expand_to_entries(blocks and blocks.strata),
            verified_by=expand_to_entries(self._block_verified_by),
            classes=expand_to_entries(blocks.classes)
            if blocks and self.reference_counts[MISSING]
            else None,
            truth=truth,
        )
        if self.stratum_sizes is None:
            return TableEstimator(records)
        clusters = None
        if (indices := expand_to_entries(blocks and blocks.clusters)) is not None:
            clusters = SparseClusters(indices, records.weights, self._cluster_strata)
        return TableEstimator(records, SamplingUnits(self.stratum_sizes, clusters))

    def build_margin_estimator(self, tests: Sequence[int] | None = None) -> TableEstimator:
        """Return the estimator of the reference's margin, over rows with any result of `tests`."""
        results = self.results if tests is None else [self.results[test] for test in tests]
        levels = reduce(np.maximum, results).clip(max=0)
        return self.build_estimator(self.get_entries(levels), 1)

    @cached_property
    def _block_verified_by(self) -> Array | None:
        """Each block's `verified_by` code; None if blocks mix codes, as in older saved results."""
        if not (self.blocks and self.verified_by):
            return None
        codes = np.zeros(len(self.blocks.strata), int)
        codes[self.blocks.entry_blocks] = self.verified_by.codes
        return codes if (codes[self.blocks.entry_blocks] == self.verified_by.codes).all() else None

    @cached_property
    def _cluster_strata(self) -> Array:
        """Each cluster's stratum."""
        assert self.blocks and self.blocks.clusters is not None
        return np.asarray(self.blocks.strata[np.diff(self.blocks.clusters, prepend=-1) > 0])


JointTables = KeyedTables[JointCounts]


class CrossTable:
    """The two-way table of the reference's result (0, 1) by any function of the tests' results.

    `levels` has each entry's level: under `level_count`, MISSING or EXCLUDED. `shares` and `counts`
    have the shape (2, levels). Unless `is_estimable`, `shares` is NaN and `estimate` is invalid.
    """

    def __init__(self, joint: JointCounts, levels: Array | Entries, level_count: int) -> None:
        entries = levels if isinstance(levels, Entries) else joint.get_entries(levels)
        self.joint, self.level_count = joint, level_count
        self._entries = _aggregate_entries(entries, joint.blocks, level_count)
        self.estimator = joint.build_estimator(self._entries, level_count)
        shares, adjustment = self.estimator.shares, self.estimator.adjustment
        has_unresolved = adjustment and adjustment.is_unresolved.any()
        self.is_estimable = bool(shares.any(1).all()) and not has_unresolved
        self.shares = shares if self.is_estimable else shares * np.nan

    @property
    def estimate(self) -> TableEstimate:
        """The input of the likelihood."""
        return self.estimator.estimate

    @cached_property
    def counts(self) -> Array:
        """The unweighted number of rows in each cell."""
        return self.estimator.records.sum_by_cell(self.estimator.records.counts)

    def merge_levels(self, starts: Array) -> CrossTable:
        """Return the table whose level i merges the levels from starts[i] up to starts[i + 1]."""
        if len(starts) == self.level_count and starts[-1] == self.level_count - 1:
            return self
        runs = np.arange(len(starts), dtype=np.int32).repeat(
            np.diff(starts, append=self.level_count)
        )
        # The two negative codes index from the end, and so map to themselves.
        levels = np.append(runs, np.array([EXCLUDED, MISSING], np.int32))[self._entries.levels]
        return CrossTable(self.joint, self._entries._replace(levels=levels), len(starts))

    def pad_levels(self) -> CrossTable:
        """Return the table with an empty level below its first, and one above its last."""
        levels = self._entries.levels
        entries = self._entries._replace(levels=levels + (levels >= 0).astype(np.int32))
        return CrossTable(self.joint, entries, self.level_count + 2)

    def to_sample(self, prevalence: tuple[float, ...] | None) -> Sample:
        """Return an estimable table of two levels as a `Sample` with this `prevalence` range."""
        has_design = bool(self.estimator.units or self.estimator.adjustment)
        sample = Sample.from_estimator(self.estimator, has_design=has_design)
        return replace(sample, prevalence=prevalence)


def _aggregate_entries(entries: Entries, blocks: DesignBlocks | None, level_count: int) -> Entries:
    """Sum `entries` by block, reference result and level, if there are fewer such combinations."""
    shape = len(blocks.strata) if blocks else 1, 3, level_count - EXCLUDED
    if (cell_count := math.prod(shape)) >= len(entries.levels):
        return entries
    # This is `np.ravel_multi_index` with codes shifted to start at 0, in the narrowest dtype.
    dtype, width = np.min_scalar_type(-cell_count).type, shape[2]
    keys = entries.reference.astype(dtype) * dtype(width) + entries.levels.astype(dtype, copy=False)
    keys += dtype(-MISSING * width - EXCLUDED)
    if entries.block_indices is not None:
        keys = entries.block_indices * (3 * width) + keys
    totals = {name: np.bincount(keys, values, cell_count) for name, values in entries.sums.items()}
    nonempty = np.flatnonzero(totals["count"])
    block_indices, reference, levels = np.unravel_index(nonempty, shape)
    sums = {name: total[nonempty] for name, total in totals.items()}
    return Entries(levels + EXCLUDED, reference + MISSING, block_indices if blocks else None, sums)


def mask_incomplete_pairs(first: Array, second: Array, combined: Array) -> Array:
    """Return `combined` where both tests have a level, and EXCLUDED or else MISSING elsewhere."""
    lower = np.minimum(first, second)
    return combined if lower.min(initial=0) >= 0 else np.where(lower < 0, lower, combined)


def match_term(term: Hashable, names: Sequence[str]) -> str | None:
    """Return the name equal to `term`, else the only one equal but for case and spaces, or None."""
    if (text := str(term)) in names:
        return text
    key, *keys = ("".join(name.casefold().split()) for name in (text, *names))
    return names[keys.index(key)] if keys.count(key) == 1 else None
