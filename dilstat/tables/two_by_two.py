"""Each group's 2 x 2 table, from a count table with the axes "group", "reference" and "index".

The index's levels are states, or the levels of a score, which each threshold maps to states. All
that does not depend on the threshold is computed once.
"""

from collections.abc import Hashable, Iterator
from dataclasses import replace
from functools import cached_property

import numpy as np
import pandas as pd

from dilstat.numerics.arrays import Array
from dilstat.sampling.domains import UnitScores
from dilstat.sampling.estimate import TableEstimator
from dilstat.sampling.records import (
    EXCLUDED,
    MISSING,
    DenseClusters,
    ExternalVariance,
    Records,
    SamplingUnits,
)
from dilstat.tables import axes
from dilstat.tables.axes import (
    CLUSTER,
    PATTERN_COUNT,
    STRATUM,
    VERIFICATION_CLASS,
    VERIFIED_BY,
    State,
)
from dilstat.tables.count_table import (
    Axis,
    CountTable,
    SampleMetadata,
    count_stratum_units,
    has_survey_design,
)
from dilstat.tables.missingness import (
    build_completions,
    describe_gap,
    explain_unresolved,
    get_design_labels,
)
from dilstat.tables.sample import AnnotatedSample, Sample, SurveyDesign, TableMetadata

# A class has one record for each pattern. With verification classes it has three more, for rows
# that count only towards its verification rate: those whose index result is excluded, by their
# reference result, and those that lack both results.
_RECORD_LEVELS = np.append(axes.PATTERN_LEVELS, [EXCLUDED] * 3)
_RECORD_REFERENCE = np.append(axes.PATTERN_REFERENCE, [1, 0, MISSING])


class TwoByTwoBuilder:
    """Builds the samples of all groups, for one test or for each threshold of a score."""

    def __init__(self, table: CountTable, sample_metadata: SampleMetadata) -> None:
        self._table, self._sample_metadata = table, sample_metadata
        self._increments = axes.COUNTER_INCREMENTS[int(sample_metadata.adjusts_missing)]
        self._counts = table.compute_margin("group", "index", "reference")
        self._needs_design = has_survey_design(table) or VERIFICATION_CLASS in table.axes

    def iter_samples(
        self, metadata: TableMetadata, states: Array | None = None
    ) -> Iterator[tuple[tuple[Hashable, ...], AnnotatedSample]]:
        """Yield the key and sample of each group that has rows. The key None is for no group.

        `states` has the `State` of each index level; by default the levels are states already.
        """
        group_count, level_count, state_count = self._counts.shape
        has_domains = states is None and group_count > 1 and has_survey_design(self._table)
        states = np.arange(level_count) if states is None else states
        increments = self._increments[states, :state_count].reshape(level_count * state_count, -1)
        totals = (self._counts.reshape(group_count, -1) @ increments).astype(np.int64).tolist()
        keys = self._table.axes["group"].levels
        for group, (key, counts) in enumerate(zip(keys, totals, strict=True)):
            if key is None or (key and not any(counts)):
                continue
            sample, group_metadata = Sample.from_patterns(counts), metadata
            if any(counts[PATTERN_COUNT:]):
                counters = zip(axes.METADATA_COUNTERS, counts[PATTERN_COUNT:], strict=True)
                group_metadata = replace(metadata, **dict(counters))
            if sample.nobs and (self._needs_design or sample.incomplete_count):
                estimator = self._estimator_factory.build_estimator(group, states)
                table = self._add_design(sample, group_metadata, estimator)
                if has_domains and table.sample.design and not table.sample.completions:
                    cluster_ids = self._estimator_factory.get_cluster_ids(group)
                    scores = UnitScores.from_estimator(
                        estimator, cluster_ids, axes.ESTIMATE_ORDER[:4]
                    )
                    table = replace(table, unit_scores=scores)
                yield key, table
            else:
                yield key, AnnotatedSample(sample, group_metadata)

    @cached_property
    def _estimator_factory(self) -> _EstimatorFactory:
        return _EstimatorFactory(self._table, self._sample_metadata)

    def _add_design(
        self, sample: Sample, metadata: TableMetadata, estimator: TableEstimator
    ) -> AnnotatedSample:
        """Return `sample` with the design that `estimator` gives.

        If rows are unresolved, add their completions, or else only the reason for the failure.
        """
        adjustment, records = estimator.adjustment, estimator.records
        if adjustment and adjustment.is_unresolved.any():
            labels = get_design_labels(self._table)
            if not (completions := build_completions(estimator)):
                return AnnotatedSample(sample, metadata, explain_unresolved(estimator, labels))
            first_record = int((adjustment.is_unresolved & (records.levels >= 0)).argmax())
            metadata = replace(
                metadata, unresolved_description=describe_gap(estimator, first_record, labels)
            )
            design = SurveyDesign.from_estimator(estimator)
            design = replace(design, shares=(), covariance=(), estimate=None)
            sample = replace(sample, design=design, completions=completions)
        else:
            sample = replace(sample, design=SurveyDesign.from_estimator(estimator))
        if adjustment and (borrowed_count := int(records.counts @ adjustment.is_borrowed)):
            metadata = replace(metadata, borrowed_count=borrowed_count)
        return AnnotatedSample(sample, metadata)


class _EstimatorFactory:
    """Builds each group's `TableEstimator`, whose records are a grid of classes by patterns.

    A class is a set of rows with one group, stratum, `verified_by` code and verification class.
    """

    def __init__(self, table: CountTable, sample_metadata: SampleMetadata) -> None:
        self._table, self._external = table, sample_metadata.external_covariances
        # By pair (t, r) of states: the record within its class, or `_width` for an unused row.
        self._record_indices = axes.PATTERN_BY_STATES[int(sample_metadata.adjusts_missing)]
        self._width = PATTERN_COUNT
        if VERIFICATION_CLASS in table.axes:
            self._record_indices, self._width = _build_record_indices(), len(_RECORD_LEVELS)
        names = "group", STRATUM.option, VERIFIED_BY, VERIFICATION_CLASS
        codes = [table.get_codes(name) for name in names]
        shape = [int(axis_codes.max()) + 1 for axis_codes in codes]
        self._entry_classes, classes = pd.factorize(np.ravel_multi_index(codes, shape), sort=True)
        self._class_groups, *self._class_codes = np.unravel_index(classes, shape)
        self._class_table = self._aggregate_by_class()
        self._stratum_sizes = self._cluster_weights = None
        if has_survey_design(table):
            self._stratum_sizes = count_stratum_units(table, sample_metadata)
        if CLUSTER.option in table.axes:
            self._cluster_weights = _ClusterWeights(
                table, self._entry_classes, self._record_indices, self._width
            )
        self._states: Array | None = None  # at the last threshold, as are the estimators by group
        self._estimators: dict[int, TableEstimator] = {}

    def build_estimator(self, group: int, states: Array) -> TableEstimator:
        """Return the estimator for `group`, where `states` has the `State` of each index level."""
        if states is not self._states:
            self._update_sums(states)
        classes = slice(*self._class_groups.searchsorted([group, group + 1]))
        records, units = self._build_records(classes), None
        if self._stratum_sizes is not None:
            clusters = None
            if self._cluster_weights:
                width = self._width if records.has_missing else 4  # the complete cells are first
                clusters = self._cluster_weights.select_group(group, classes, width)
            external = self._build_external_variance(classes, states)
            units = SamplingUnits(self._stratum_sizes, clusters, external)
        estimator = TableEstimator(records, units)
        if previous := self._estimators.get(group):
            estimator.copy_unit_caches(previous)
        self._estimators[group] = estimator
        return estimator

    def get_cluster_ids(self, group: int) -> Array | None:
        """Return the whole sample's index of each cluster of `group`, or None if unclustered."""
        return self._cluster_weights.get_cluster_ids(group) if self._cluster_weights else None

    def _aggregate_by_class(self) -> CountTable:
        """Return the table by class, index and reference, with the sums of w^0 to w^3."""
        table, counts = self._table, self._table.sums["count"]
        sums = {"count": counts}
        for name in "weights", "squares", "cubes":
            sums[name] = np.nan_to_num(table.sums[name]) if name in table.sums else counts
        class_axis = Axis(self._entry_classes, range(len(self._class_groups)))
        test_axes = {name: table.axes[name] for name in ("index", "reference")}
        return CountTable.from_rows({"class": class_axis, **test_axes}, sums)

    def _update_sums(self, states: Array) -> None:
        """Set `_sums`, the sums of w^0 to w^3 in shape (4, classes, records), for new `states`."""
        table, stride = self._class_table, self._width + 1
        records = self._record_indices[
            states[table.get_codes("index")], table.get_codes("reference")
        ]
        indices, size = (
            table.get_codes("class") * stride + records,
            len(self._class_groups) * stride,
        )
        sums = [np.bincount(indices, values, size) for values in table.sums.values()]
        self._sums = np.reshape(sums, (4, -1, stride))[..., :-1]
        if self._cluster_weights:
            self._cluster_weights.update_states(self._states, states)
        self._states = states

    def _build_records(self, classes: slice) -> Records:
        """Return the records of these `classes` at the current threshold, ordered by class."""
        counts, weights, squares, cubes = self._sums[:, classes].reshape(4, -1)
        strata, verified_by, class_codes = (
            x[classes].repeat(self._width) for x in self._class_codes
        )
        patterns = np.arange(len(counts)) % self._width
        levels = _RECORD_LEVELS[patterns]
        return Records(
            level_count=2,
            levels=levels,
            reference=_RECORD_REFERENCE[patterns],
            counts=counts,
            weight_sums=(weights, squares, cubes) if "weights" in self._table.sums else None,
            strata=strata,
            verified_by=verified_by,
            classes=class_codes - 1 if VERIFICATION_CLASS in self._table.axes else levels,
        )

    def _build_external_variance(self, classes: slice, states: Array) -> ExternalVariance | None:
        """Return survey software's covariance of the record weights in `classes`, or None."""
        if not self._external:
            return None
        table, offsets = self._table, self._entry_classes - classes.start
        entries = np.flatnonzero((offsets >= 0) & (self._entry_classes < classes.stop))
        index, reference = table.get_codes("index")[entries], table.get_codes("reference")[entries]
        patterns = self._record_indices[states[index], reference]
        is_used = patterns < self._width
        axis = table.axes[axes.ROW_TYPE]
        row_types = np.asarray(axis.levels)[axis.codes[entries][is_used]].astype(int)
        row_types, first_entries = np.unique(row_types, return_index=True)
        external = self._external[row_types[0]]
        indices = external.row_types.searchsorted(row_types)
        # A replicate that leaves the group empty gives NaN, and too few units to test in any case.
        covariance = np.nan_to_num(external.covariance[np.ix_(indices, indices)])
        return ExternalVariance(
            record_indices=(offsets[entries] * self._width + patterns)[is_used][first_entries],
            covariance=covariance * table.sums["weights"][entries].sum() ** 2,
            df=external.df,
            is_replicated=external.df < np.inf,  # R sends a df only for replicate weights
        )


class _ClusterWeights:
    """The total weight by record and block, where a block is one cluster's rows in one class.

    `record_indices` and `width` are as in `_EstimatorFactory`.
    """

    def __init__(
        self, table: CountTable, entry_classes: Array, record_indices: Array, width: int
    ) -> None:
        self._table, self._record_indices, self._width = table, record_indices, width
        cluster_axes = [x for x in ("group", STRATUM.option, CLUSTER.option) if x in table.axes]
        inner_axes = [x for x in (VERIFIED_BY, VERIFICATION_CLASS) if x in table.axes]
        self._entry_blocks, first_entries = table.find_runs(*cluster_axes, *inner_axes)
        self._first_blocks = np.arange(len(first_entries))  # of each cluster
        if inner_axes:
            self._first_blocks = self._entry_blocks[table.find_runs(*cluster_axes)[1]]
        self._block_classes = entry_classes[first_entries]
        self._block_groups = table.get_codes("group")[first_entries]
        self._cluster_groups = self._block_groups[self._first_blocks]
        self._cluster_entries = first_entries[self._first_blocks]
        self._cluster_strata = table.get_codes(STRATUM.option)[self._cluster_entries]

    def get_cluster_ids(self, group: int) -> Array:
        """Return an index for each cluster of `select_group`, which all groups share."""
        codes, levels = self._table.axes[CLUSTER.option]
        clusters = slice(*self._cluster_groups.searchsorted([group, group + 1]))
        offsets = self._cluster_strata[clusters].astype(np.int64) * len(levels)
        return np.asarray(offsets + codes[self._cluster_entries[clusters]])

    def update_states(self, old_states: Array | None, new_states: Array) -> None:
        """Recompute the totals, by moving only the entries at index levels whose state changed."""
        table, block_count = self._table, len(self._block_classes)
        weights = table.sums.get("weights", table.sums["count"])
        index, reference = table.get_codes("index"), table.get_codes("reference")

        def compute_flat_indices(states: Array, entries: Array | slice) -> Array:
            """Return the index of each of `entries` in the flattened (records, blocks) totals."""
            records = self._record_indices[states[index[entries]], reference[entries]]
            return np.asarray(records * block_count + self._entry_blocks[entries])

        if old_states is None:
            indices = compute_flat_indices(new_states, slice(None))
            self._totals = np.bincount(indices, weights, (self._width + 1) * block_count)
            return
        for level in np.flatnonzero(new_states != old_states):
            entries = self._entries_by_level[level]
            moved = weights[entries]
            np.subtract.at(self._totals, compute_flat_indices(old_states, entries), moved)
            np.add.at(self._totals, compute_flat_indices(new_states, entries), moved)

    def select_group(self, group: int, classes: slice, record_count: int) -> DenseClusters:
        """Return the clusters of `group`, for the first `record_count` records of `classes`."""
        blocks = slice(*self._block_groups.searchsorted([group, group + 1]))
        clusters = slice(*self._cluster_groups.searchsorted([group, group + 1]))
        return DenseClusters(
            weights=self._totals.reshape(self._width + 1, -1)[:record_count, blocks],
            groups=self._block_classes[blocks] - classes.start,
            group_count=classes.stop - classes.start,
            starts=self._first_blocks[clusters] - blocks.start,
            strata=self._cluster_strata[clusters],
        )

    @cached_property
    def _entries_by_level(self) -> list[Array]:
        """For each index level, the indices of its entries."""
        codes, levels = self._table.axes["index"]
        order = np.argsort(codes.astype(np.int16), kind="stable")  # a radix sort, for 16 bits
        return np.split(order, np.bincount(codes, minlength=len(levels)).cumsum()[:-1])


def _build_record_indices() -> Array:
    """Return the index in _RECORD_LEVELS for each pair (t, r) of states; its length for none."""
    patterns = axes.PATTERN_BY_STATES[1]
    indices = np.where(patterns == PATTERN_COUNT, len(_RECORD_LEVELS), patterns)
    indices[State.INDETERMINATE, : State.ZERO_WEIGHT] = [PATTERN_COUNT + 1, PATTERN_COUNT] * 2
    indices[[State.INDETERMINATE, State.MISSING], State.MISSING] = PATTERN_COUNT + 2
    return indices
