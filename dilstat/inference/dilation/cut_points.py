"""Where the exact test's statistic crosses a threshold, along lines of tables.

A *term* is the line of tables (a, b, c, total - c) for fixed a, b and total, where b and c are the
discordant cells. Its *nodes* 0, 1, ... are the counts c = first + stride * node. The statistic
decreases along them, so those in a tail come first.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from dilstat.inference.constants import PSEUDO_COUNT
from dilstat.inference.dilation.likelihood_root import compute_one_step_root
from dilstat.numerics.arrays import Array
from dilstat.numerics.tolerances import EQUALITY_TOLERANCE

# Up to this n, the statistic in float32 is within this error of that in float64.
MAX_FLOAT32_SIZE, FLOAT32_ERROR = 20_000, 1e-3
# These affect only the speed of the search.
_MIN_PROBE_ROOT = 1.0
_FIRST_PADDING = 0.15  # of a window, in nodes on each side
_ROUND_PADDING = 500  # of all the windows of a later round together
_MOVE_PADDING = 3.0  # of a window, relative to the secant's move
_CHUNK_SIZE = 8000  # tables evaluated at once, so that the temporary arrays stay in the cache


class Terms(NamedTuple):
    """Lines of tables with `n` rows."""

    columns: Array  # (6, terms): a, b, total, first, and the error rates in the cells a and d
    null_counts: Array  # see `find_null_counts`
    sizes: Array  # the number of nodes up to the null count
    stride: int
    n: int


class TablesInRange(NamedTuple):
    """The tables whose statistic is in a range, and for each term the number of nodes above it."""

    counts_above: Array
    terms: Array
    nodes: Array
    statistics: Array


def find_null_counts(a: Array, b: Array, total: Array, errors: Array, n: int) -> Array:
    """Return the count c at which each term's statistic is 0. It is negative for any higher c.

    `errors` has the error rates in the cells a and d. The null constraint is linear in c.
    """
    a_offset, d_offset = (n + 2 * PSEUDO_COUNT) * errors
    a, b = (a - a_offset).clip(0, np.inf), b + PSEUDO_COUNT
    return np.asarray(((total - d_offset) * a - PSEUDO_COUNT * b) / (a + b))


def find_tables(terms: Terms, ranges: Sequence[tuple[float, float]]) -> list[TablesInRange]:
    """Return the tables with lower <= statistic < upper, for each (lower, upper) in `ranges`.

    There is one search for each range and term. Each round evaluates a window of nodes around the
    predicted cut points. If the window does not bracket the range, the secant moves it and it is
    widened. The first round is in float32, and leaves ties with a single threshold to the second.
    """
    term_count, limits = len(terms.sizes), np.maximum(ranges, EQUALITY_TOLERANCE)
    columns = terms.columns.astype(np.float32) if terms.n <= MAX_FLOAT32_SIZE else terms.columns
    predictions, max_roots = _predict_nodes(terms, columns, limits.T)
    searches = np.flatnonzero(max_roots >= limits[:, :1])
    right, left = predictions.reshape(2, -1).take(searches, axis=1)
    counts, parts, padding = np.zeros(len(ranges) * term_count, dtype=int), [], _FIRST_PADDING
    while True:
        range_index = searches // term_count
        term_index = searches - range_index * term_count
        (lower, upper), sizes = limits.T.take(range_index, axis=1), terms.sizes[term_index]
        starts = np.minimum(left - padding, sizes - 2).clip(0, np.inf).astype(int)
        stops = np.minimum(np.maximum(right + (padding + 2), starts + 1), sizes).astype(int)
        lengths = stops - starts
        ends = lengths.cumsum()
        owners = np.arange(len(searches)).repeat(lengths)
        nodes = np.arange(len(owners)) + (stops - ends)[owners]
        roots = _evaluate_nodes(columns, term_index[owners], terms.stride * nodes)

        highest, lowest = roots[ends - lengths], roots[ends - 1]
        is_open = (highest < upper) & (starts > 0) | (lowest >= lower) & (stops < sizes)
        excess = roots - upper[owners]
        if columns is not terms.columns:
            ties = owners[abs(excess) < FLOAT32_ERROR]
            is_open[ties] |= lower[ties] == upper[ties]
        counts[searches] = starts + np.bincount(owners, excess >= 0, len(searches))
        inside = np.flatnonzero((excess < 0) & (roots >= np.where(is_open, np.inf, lower)[owners]))
        parts.append((searches[owners[inside]], nodes[inside], roots[inside]))
        if not len(rows := np.flatnonzero(is_open)):
            break
        searches, starts, highest = searches[rows], starts[rows], highest[rows]
        spacing = (lengths[rows] - 1) / np.maximum(highest - lowest[rows], FLOAT32_ERROR)
        left, right = (starts + (highest - limit[rows]) * spacing for limit in (upper, lower))
        # The secant underestimates a long move, because the statistic saturates along a term.
        move = np.maximum(np.maximum(starts - left, right - stops[rows]), 0)
        left, right = left - _MOVE_PADDING * move, right + _MOVE_PADDING * move
        columns, padding = terms.columns, max(4 * padding, _ROUND_PADDING / len(rows))

    searches, nodes, roots = map(np.concatenate, zip(*parts, strict=True))
    range_index, term_index = np.divmod(searches, max(term_count, 1))
    masks = range_index == np.arange(len(ranges))[:, None]
    return [
        TablesInRange(above, term_index[mask], nodes[mask], roots[mask])
        for above, mask in zip(counts.reshape(len(ranges), -1), masks, strict=True)
    ]


def _evaluate_nodes(columns: Array, terms: Array, offsets: Array) -> Array:
    """Return the statistic at c = first + `offsets` in `terms`, in the precision of `columns`."""
    roots = np.empty(len(terms))
    chunk_count = len(terms) // _CHUNK_SIZE + 1
    step = len(terms) // chunk_count + 1
    for start in range(0, len(terms), step):
        a, b, total, c, a_error, d_error = columns.take(terms[start : start + step], axis=1)
        c += offsets[start : start + step].astype(c.dtype)
        roots[start : start + step] = compute_one_step_root((a, b, c, total - c), a_error, d_error)
    return roots


def _predict_nodes(terms: Terms, columns: Array, roots: Array) -> tuple[Array, Array]:
    """Return the fractional nodes near which each term has `roots`, and its maximum statistic.

    The count with statistic z is near null count - std z + curvature z^2, where std is the null
    constraint's standard error in units of c. One evaluation of each term gives its curvature. That
    is the term's maximum if it is at the first node; otherwise the maximum is given as infinite.
    """
    a, b, total, first, a_error, d_error = columns
    zero, n = terms.null_counts.astype(a.dtype), terms.n + 2 * PSEUDO_COUNT
    fp, fn, tn = b + PSEUDO_COUNT, zero + PSEUDO_COUNT, total - zero
    a_excess, d_excess = a - n * a_error, tn - n * d_error
    by_a, by_d, product = tn * a_excess, a * d_excess, fp * fn
    second_moment = by_a * a_excess + by_d * d_excess + product * (fp + fn)
    std = np.sqrt(abs(second_moment - (by_a + by_d - 2 * product) ** 2 / n)) / (a_excess + fp)
    probe = np.maximum(zero - max(float(roots.max()), _MIN_PROBE_ROOT) * std, first)
    root = compute_one_step_root((a, b, probe, total - probe), a_error, d_error)
    curvature = (probe - zero + std * root) / (root * root + FLOAT32_ERROR)
    z = roots[..., None].astype(a.dtype)
    nodes = (zero - first + z * (z * curvature - std)) / terms.stride
    return nodes, np.where(probe == first, root + FLOAT32_ERROR, np.inf)
