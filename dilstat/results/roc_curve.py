"""The rows of an ROC curve: at the tested thresholds, the best of them, and those between."""

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from dilstat.identification.aliases import get_base_measure
from dilstat.identification.measures import LOWER_IS_BETTER
from dilstat.inference.comparisons.fit import TableBatch
from dilstat.inference.comparisons.scores import SingleScoreAnalysis
from dilstat.inference.comparisons.thresholds import CURVE_MEASURES, split_levels
from dilstat.numerics.arrays import Array
from dilstat.results.base import map_with_progress

_CHUNK_SIZE = 1024  # thresholds; limits the memory of `find_extreme_scenarios`


def build_curve(score: SingleScoreAnalysis, alpha: float, *, pointwise: bool) -> pd.DataFrame:
    """Return the bounds, intervals and band of `ROCResults.curve`, at the tested thresholds."""
    intervals, band = score.thresholds.compute_band(alpha, pointwise=pointwise)
    return build_rows(score, None, {"conf": intervals, "band": band})


def find_best_index(score: SingleScoreAnalysis, measure: str = "youden") -> int:
    """Return the index of the tested threshold with the best worst case of `measure`."""
    estimates = score.thresholds.get_estimates(measure)
    sign = 1 if measure in LOWER_IS_BETTER else -1
    losses = sign * estimates.apparent[:, 0], (sign * estimates.bounds[:, 0]).max(1)
    return int(np.lexsort(losses)[0])


def build_best_row(
    score: SingleScoreAnalysis, alpha: float, measure: str | None = None
) -> dict[Any, Any]:
    """Return the row, without the band, with the best worst case of `measure` or Youden's index.

    With a `measure`, the row also has its "bounds" and its simultaneous "interval".
    """
    thresholds, base = score.thresholds, get_base_measure(measure or "youden")
    index = find_best_index(score, base)
    intervals = [thresholds.compute_intervals(name, alpha, index) for name in CURVE_MEASURES[:2]]
    frame = build_rows(score, index, {"conf": np.array(intervals)})
    row = add_test_columns(score, frame, alpha, index).to_dict("records")[0]
    if measure:
        row["bounds"] = tuple(thresholds.get_estimates(base).bounds[index, 0].tolist())
        row["interval"] = tuple(thresholds.compute_intervals(base, alpha, index)[0].tolist())
    return row


def build_rows(
    score: SingleScoreAnalysis, index: int | None, limits: dict[str, Array]
) -> pd.DataFrame:
    """Return the rows of all tested thresholds, or of the one at `index`.

    Each array of `limits` has the shape (sensitivity or specificity, rows, 2).
    """
    thresholds, rows = score.thresholds, slice(None) if index is None else [index]
    columns = {"threshold": score.get_threshold_values(thresholds.levels[rows])}
    for position, measure in enumerate(CURVE_MEASURES):
        # Youden's bounds are already known at every threshold, as they select the best.
        estimates = thresholds.get_estimates(measure, None if measure == "youden" else index)
        own = rows if measure == "youden" else slice(None)
        columns[f"{measure}_apparent"] = estimates.apparent[own, 0]
        columns[f"{measure}_lower"], columns[f"{measure}_upper"] = estimates.bounds[own, 0].T
        for kind, values in limits.items() if measure != "youden" else ():
            stem = f"{measure}_{kind}"
            columns[f"{stem}_lower"], columns[f"{stem}_upper"] = values[position].T
    return pd.DataFrame(columns)


def add_test_columns(
    score: SingleScoreAnalysis, rows: pd.DataFrame, alpha: float, index: int | None = None
) -> pd.DataFrame:
    """Return the `rows` of `build_rows` with the limit on Youden's index and the p-value."""
    limits = score.thresholds.compute_youden_limits(alpha, index)
    return rows.assign(youden_limit=limits, pvalue=score.thresholds.compute_pvalues(index))


def add_untested_thresholds(
    score: SingleScoreAnalysis, tested: pd.DataFrame, alpha: float
) -> pd.DataFrame:
    """Return `tested` with a row for every other distinct score.

    Bounds and apparent values come from each threshold's own table. Sensitivity and specificity
    are monotone in the threshold, so the wider limits of the two tested neighbours hold between
    them, with the same simultaneous coverage.
    """
    shares, tested_levels = score.table.shares, score.thresholds.levels
    levels = np.arange(1, shares.shape[1])  # the lowest positive level at each threshold
    if len(levels) <= len(tested_levels):
        return tested
    # Rows of `tested` at or next to each level. They are -1 and len(tested) beyond its ends.
    previous = tested_levels.searchsorted(levels, "right") - 1
    neighbours = np.array([previous, tested_levels.searchsorted(levels)])
    is_tested = neighbours[0] == neighbours[1]

    def get_neighbour_values(column: str, all_positive: float, all_negative: float) -> Array:
        return np.asarray(np.r_[all_positive, tested[column], all_negative][neighbours + 1])

    columns = {"threshold": score.get_threshold_values(levels)}
    tables = split_levels(shares, levels)
    for measure in CURVE_MEASURES:
        values = _compute_bounds(score, measure, tables)
        for suffix, column in zip(("lower", "upper", "apparent"), values, strict=True):
            columns[f"{measure}_{suffix}"] = column
    for measure, corners in (("sensitivity", (1, 0)), ("specificity", (0, 1))):
        for stem in (f"{measure}_conf", f"{measure}_band"):
            columns[f"{stem}_lower"] = get_neighbour_values(f"{stem}_lower", *corners).min(0)
            columns[f"{stem}_upper"] = get_neighbour_values(f"{stem}_upper", *corners).max(0)

    # Youden's index is not monotone, so its limit also falls by any dip in its own lower bound.
    dip = get_neighbour_values("youden_lower", 0, 0).min(0) - columns["youden_lower"]
    limit = get_neighbour_values("youden_limit", 0, 0).min(0) - np.fmax(dip, 0) * ~is_tested
    pvalue = get_neighbour_values("pvalue", 1, 1).max(0)
    columns["youden_limit"] = limit
    columns["pvalue"] = np.where((limit <= 0) & (pvalue <= alpha) & ~is_tested, 1.0, pvalue)
    return pd.DataFrame(columns)[tested.columns]


def _compute_bounds(score: SingleScoreAnalysis, measure: str, tables: Array) -> Array:
    """Return the lower bound, the upper bound and the apparent value, in shape (3, thresholds)."""

    def compute_chunk(shares: Array) -> Array:
        estimates = replace(score.thresholds.get_estimates(measure), tables=TableBatch(shares))
        return np.hstack([estimates.bounds[:, 0], estimates.apparent])

    chunks = np.array_split(tables, 1 + len(tables) // _CHUNK_SIZE)
    return np.concatenate(map_with_progress(compute_chunk, chunks, None)).T
