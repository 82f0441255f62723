"""A sparse contingency table with named axes, and the survey design that its axes describe."""

import math
from collections.abc import Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from dilstat.numerics.arrays import Array
from dilstat.tables.axes import CLUSTER, STRATUM, State

CHUNK_SIZE = 1 << 16  # rows processed at a time, so that temporaries stay in the CPU cache


def iter_chunks(length: int, size: int = CHUNK_SIZE) -> Iterator[slice]:
    """Yield consecutive slices of `size` items that cover range(length)."""
    return (slice(start, start + size) for start in range(0, length, size))


class Axis(NamedTuple):
    """A categorical variable."""

    codes: Array  # each entry's index in `levels`
    levels: Sequence[Any] | Array  # the user's labels or group keys, of any type


@dataclass(frozen=True, eq=False)
class CountTable:
    """One entry for each combination of levels that occurs, in lexicographic order of the axes.

    `sums` has each entry's "count" of rows. With sampling weights w, it also has "weights",
    "squares" and "cubes": the sums of w, w^2 and w^3.
    """

    axes: Mapping[str, Axis]
    sums: Mapping[str, Array]

    @classmethod
    def from_rows(cls, axes: Mapping[str, Axis], sums: Mapping[str, Array | None]) -> CountTable:
        """Group the rows by all `axes`, and total each of `sums`. None stands for 1 in each row."""
        shape = [len(axis.levels) for axis in axes.values()]
        cell_count, row_count = math.prod(shape), len(next(iter(axes.values())).codes)
        dtype = np.uint8 if cell_count < 256 else np.intp

        def compute_flat_indices(rows: slice) -> Array:
            """Return `np.ravel_multi_index` of these rows' codes, in the narrow `dtype`."""
            indices, *inner_codes = (axis.codes[rows] for axis in axes.values())
            indices = indices.astype(dtype, copy=False)
            for codes, width in zip(inner_codes, shape[1:], strict=True):
                indices = indices * dtype(width) + codes
            return indices

        totals: dict[str, Array]
        if cell_count > max(3 * row_count, CHUNK_SIZE):  # most combinations do not occur
            indices, cells = pd.factorize(compute_flat_indices(slice(None)), sort=True)
            totals = {name: np.bincount(indices, values) for name, values in sums.items()}
        else:
            cells, totals = np.arange(cell_count), {name: np.zeros(cell_count) for name in sums}
            for rows in iter_chunks(row_count, max(CHUNK_SIZE, cell_count)):
                indices = compute_flat_indices(rows)
                for name, values in sums.items():
                    weights = None if values is None else values[rows]
                    totals[name] += np.bincount(indices, weights, cell_count)
        nonempty = np.flatnonzero(totals["count"])
        named_codes = zip(axes, np.unravel_index(cells[nonempty], shape), strict=True)
        return cls(
            {name: Axis(codes, axes[name].levels) for name, codes in named_codes},
            {name: total[nonempty] for name, total in totals.items()},
        )

    def replace_axis(self, name: str, **new_axes: Axis) -> CountTable:
        """Return the table with the axis `name` replaced by `new_axes`, coded for its levels."""
        axes = dict(self.axes)
        codes = axes.pop(name).codes
        axes |= {key: Axis(axis.codes[codes], axis.levels) for key, axis in new_axes.items()}
        return CountTable(axes, self.sums)

    def get_codes(self, name: str) -> Array:
        """Return each entry's code on the axis `name`, or zeros if there is no such axis."""
        axis = self.axes.get(name)
        return axis.codes if axis else np.zeros(len(self.sums["count"]), int)

    def compute_margin(self, *names: str) -> Array:
        """Return the marginal row counts, as a dense array with one dimension for each name."""
        shape = [len(self.axes[name].levels) for name in names]
        cells = np.ravel_multi_index([self.axes[name].codes for name in names], shape)
        return np.bincount(cells, self.sums["count"], math.prod(shape)).reshape(shape)

    def find_runs(self, *names: str) -> tuple[Array, Array]:
        """Return each entry's run index, and the first entry of each run.

        A run is a maximal sequence of entries with equal codes on the leading axes `names`.
        """
        is_start = np.zeros(len(self.sums["count"]), bool)
        for name in names:
            is_start |= np.diff(self.axes[name].codes, prepend=-1) != 0
        return is_start.cumsum() - 1, np.flatnonzero(is_start)


class RowTypeCovariance(NamedTuple):
    """The covariance that survey software estimated for the shares of one group's row types."""

    row_types: Array  # (types,): their indices on the axis ROW_TYPE, in ascending order
    covariance: Array  # (types, types)
    df: float


@dataclass(frozen=True)
class SampleMetadata:
    """Properties of the whole sample that its count table does not hold."""

    adjusts_missing: bool = False  # whether rows with one missing result are used
    stratum_sizes: Mapping[Hashable, float] | None = (
        None  # unit counts by stratum, before any subset
    )
    external_covariances: Mapping[int, RowTypeCovariance] | None = None  # by each of its row types


def has_survey_design(table: CountTable) -> bool:
    """Return whether the rows are weighted, clustered or stratified."""
    return "weights" in table.sums or bool({CLUSTER.option, STRATUM.option} & table.axes.keys())


def count_stratum_units(table: CountTable, sample_metadata: SampleMetadata) -> Array:
    """Return each stratum's number of sampling units, at least 1, over all groups and results."""
    strata, stratum_axis = table.get_codes(STRATUM.option), table.axes.get(STRATUM.option)
    stratum_count = len(stratum_axis.levels) if stratum_axis else 1
    states = table.get_codes("reference")
    is_sampled = (states != State.ZERO_WEIGHT) & (states != State.MISSING_DESIGN)
    if clusters := table.axes.get(CLUSTER.option):
        width = len(clusters.levels)
        units = (strata * width + clusters.codes)[is_sampled]
        units = pd.unique(units[np.diff(units, prepend=-1) != 0])
        sizes = np.bincount(units // width, minlength=stratum_count).astype(float)
    else:
        sizes = np.bincount(strata, table.sums["count"] * is_sampled, stratum_count)
    if (known_sizes := sample_metadata.stratum_sizes) is not None:
        labels = map(str, stratum_axis.levels) if stratum_axis else [None]
        sizes = np.maximum(sizes, [known_sizes.get(label, 0) for label in labels])
    return np.asarray(np.maximum(sizes, 1))
