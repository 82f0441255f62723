"""Multinomial tail probabilities of the exact test's statistic, the one-step likelihood root.

The cells form two pairs, each of a concordant and a discordant cell. A *term* fixes the outer
pair's two counts, and a *node* is a value of the inner pair's discordant count. On each side of the
null the statistic is monotone in the node, so

    tail = sum over terms and sides of P(term, node is beyond the term's cut point).

A multinomial is four independent Poisson counts, given their total. So each such probability is
the outer pair's two Poisson weights, times a cumulative sum of products of the inner pair's two.
"""

from collections.abc import Sequence
from functools import cache, cached_property, lru_cache

import numpy as np

from dilstat.inference.dilation.cut_points import (
    TablesInRange,
    Terms,
    find_null_counts,
    find_tables,
)
from dilstat.numerics.arrays import Array
from dilstat.numerics.distributions import (
    POISSON_SCALE,
    TRUNCATED_TAIL,
    BinomialGrid,
    build_binomial_grid,
    find_binomial_support,
    tabulate_poisson_pmf,
)
from dilstat.numerics.tolerances import EQUALITY_TOLERANCE, SAFETY_MARGIN, TINY_PROBABILITY

_MAX_DROPPED_PROBABILITY = 2e-6  # of the least probable terms together, which are dropped
TRUNCATION_ERROR = 6 * TRUNCATED_TAIL + _MAX_DROPPED_PROBABILITY  # three binomials, two tails each
_DEFAULT_TERM_COUNT, _MAX_TERM_COUNT = 16384, 65536
_MAX_STRIDE_ERROR = 0.04  # relative to the tail; above it, the sum is repeated with more terms
_MAX_OUTER_NODES, _STRIDED_OUTER_NODES, _MAX_INNER_NODES = 128, 56, 256
_CHUNK_SIZE = 25_000  # of a temporary array, so that it stays in the processor's cache
_MIN_SMOOTH_VARIANCE = 30  # of a binomial whose discreteness is negligible
# The cells (outer concordant, outer discordant, inner concordant, inner discordant).
_PAIRINGS = np.array([[0, 2, 3, 1], [0, 1, 3, 2], [3, 1, 0, 2], [3, 2, 0, 1]])


class ExactTails:
    """P(statistic >= threshold), on either side of the null, for `n` rows of each null table.

    `tables` has shape (4, null tables), and lies on the null's boundary. The middle one, which
    chooses the pairing, must be on the informative side.
    """

    def __init__(
        self, n: int, tables: Array, e0: float, e1: float, term_count: int = _DEFAULT_TERM_COUNT
    ) -> None:
        self._arguments, self._can_refine = (n, tables, e0, e1), term_count < _MAX_TERM_COUNT
        _reserve_heap()
        pairing = _choose_pairing(n, tables[:, tables.shape[1] // 2], e0, e1)
        self._means = means = n * (tables[pairing] + TINY_PROBABILITY)
        totals, outer, inner, total_stride = _build_grids(n, means, term_count)
        self._totals, self.is_strided = totals, total_stride > 1
        # `_scale` turns a sum of products of four weights into a probability.
        stride = total_stride * outer.stride * inner.stride
        self._scale = stride / _compute_size_pmf(n) / POISSON_SCALE**3
        self._cumulative, self._row_starts = _accumulate_nodes(n - totals, inner, means[2:])

        index, steps = np.nonzero(np.arange(outer.sizes.max()) < outer.sizes[:, None])
        discordant = outer.first[index] + outer.stride * steps
        concordant = totals[index] - discordant
        weights = _compute_pair_weights(concordant, discordant, means[:2])

        sizes = inner.sizes[index]
        cells = concordant, discordant, (n - totals)[index], inner.first[index]
        sides = _build_sides(cells, sizes, inner.stride, pairing, n, (e0, e1))

        # Drop the sides whose tables beyond the null are least probable, over all null tables.
        informative, inverted = sides.sizes.astype(int).reshape(2, -1)
        ends = self._row_starts[np.array([informative, sizes - inverted, sizes])] + index
        masses = np.empty(ends.shape)
        for chunk in _split_rows(weights):
            inner_weights = self._cumulative.take(ends[:, chunk], axis=0)
            masses[:, chunk] = np.einsum("stp,tp->st", inner_weights, weights[chunk])
        masses = np.append(masses[0], masses[2] - masses[1])
        ascending = np.sort(masses)
        dropped_count = ascending[:-1].cumsum().searchsorted(_MAX_DROPPED_PROBABILITY / self._scale)
        retained = np.flatnonzero((masses >= ascending[dropped_count]) & (sides.sizes > 0))
        columns, null_counts, node_counts = (x.take(retained, axis=-1) for x in sides[:3])
        self._terms = Terms(columns, null_counts, node_counts, inner.stride, n)

        # The inverted side's nodes run backward from the end of the inner grid.
        side, terms = np.divmod(retained, len(index))
        self._total_index, self._weights = index[terms], weights.take(terms, axis=0)
        self._origins, self._directions = side * sizes[terms], 1 - 2 * side
        self._inverted = slice(int(side.searchsorted(1)), None)
        self._inverted_totals = self._cumulative.take(ends[2, terms[self._inverted]], axis=0)

    @cached_property
    def _refined(self) -> ExactTails:
        """The same sums with _MAX_TERM_COUNT terms."""
        return ExactTails(*self._arguments, _MAX_TERM_COUNT)

    def compute_max_tails(self, thresholds: Sequence[float]) -> list[float]:
        """Return the maximum over the null tables of P(statistic >= threshold), by threshold."""
        return self._search(thresholds)[0]

    def compute_tails_and_quantile(
        self,
        thresholds: Sequence[float],
        target: float,
        lower: float,
        upper: float,
        minimum: float = 0.0,
    ) -> tuple[list[float], float]:
        """Return `compute_max_tails`, and the highest statistic whose tail exceeds `target`.

        [`lower`, `upper`] is the first bracket for that quantile. It moves and doubles as needed.
        A quantile below `minimum` is not searched for, and `minimum` is returned instead.
        """
        if minimum > lower:
            lower, upper = minimum, max(upper, minimum + (upper - lower) / 2)
        max_tails, (tables,) = self._search(thresholds, (lower, upper))
        quantile = self._find_quantile(tables, target)
        while quantile == np.inf:
            lower, upper = upper, 3 * upper - 2 * lower
            (tables,) = find_tables(self._terms, [(lower, upper)])
            quantile = max(self._find_quantile(tables, target), lower)
        while quantile == -np.inf and lower > minimum:
            lower, upper = max(3 * lower - 2 * upper, minimum), lower
            (tables,) = find_tables(self._terms, [(lower, upper)])
            quantile = min(self._find_quantile(tables, target), upper)
        return max_tails, max(quantile, minimum)

    def _search(
        self, thresholds: Sequence[float], *ranges: tuple[float, float]
    ) -> tuple[list[float], list[TablesInRange]]:
        """Return `compute_max_tails`, and from the same search the tables in each of `ranges`.

        A tail includes an allowance for the stride. If that is large, more terms are summed.
        """
        cuts = [(x * (1 - SAFETY_MARGIN),) * 2 for x in thresholds]
        results, max_tails = find_tables(self._terms, [*cuts, *ranges]), []
        for threshold, tables in zip(thresholds, results, strict=False):
            tails, allowance = self._sum_tails(tables.counts_above)
            tail = float(tails.max())
            is_coarse = allowance > _MAX_STRIDE_ERROR * tail and tail > TRUNCATION_ERROR
            if is_coarse and self._can_refine:
                max_tails += self._refined.compute_max_tails([threshold])
            else:
                max_tails.append(tail + allowance)
        return max_tails, results[len(cuts) :]

    def _find_quantile(self, tables: TablesInRange, target: float) -> float:
        """Return the highest statistic whose maximum tail exceeds `target`.

        It is -inf if that is below the range of `tables`, and inf if it is above.
        """
        counts, terms, nodes, statistics = tables
        tails, allowance = self._sum_tails(counts)
        if tails.max() + allowance > target:
            return np.inf
        # Add the bracket's tables in decreasing order, until some null table's tail exceeds the
        # target. The likeliest null table to do so first limits the tables that the others need.
        shortfalls, order = (target - allowance - tails) / self._scale, np.argsort(-statistics)
        terms, nodes, worst = terms[order], nodes[order], int(tails.argmax())
        rows = self._get_rows(np.array([nodes, nodes + 1]), terms)
        column = self._cumulative[:, worst]
        weights = abs(column[rows[1]] - column[rows[0]]) * self._weights[terms, worst]
        length = int(weights.cumsum(dtype=float).searchsorted(shortfalls[worst], side="right"))
        weights, next_weights = self._cumulative.take(rows[:, :length], axis=0)
        weights -= next_weights
        weights *= self._weights.take(terms[:length], axis=0)
        np.abs(weights, out=weights)
        if len(exceeding := np.flatnonzero(np.ones(length, np.float32) @ weights > shortfalls)):
            sums = weights.T[exceeding].cumsum(1)[:, :-1]
            length = int((sums <= shortfalls[exceeding, None]).sum(1).min())
        return float(statistics[order[length]]) if length < len(order) else -np.inf

    def _get_rows(self, counts: Array, terms: Array | slice = slice(None)) -> Array:
        """Return the rows of `_cumulative` that follow the first `counts` nodes of `terms`."""
        positions = self._origins[terms] + self._directions[terms] * counts
        return np.asarray(self._row_starts[positions] + self._total_index[terms])

    def _sum_tails(self, counts: Array) -> tuple[Array, float]:
        """Return the tail probability at each null table, and an allowance for the stride error.

        `counts` says how many nodes of each term are in the tail.
        """
        inner = self._cumulative.take(self._get_rows(counts), axis=0)
        np.subtract(self._inverted_totals, inner[self._inverted], out=inner[self._inverted])
        tails = np.einsum("tp,tp->p", inner, self._weights).astype(float) * self._scale
        if not self.is_strided:
            return tails, 0.0
        # A stride can shift a jump in the conditional tail by half a step.
        worst, n = int(tails.argmax()), self._arguments[0]
        pair_means = self._means[:, [worst]].reshape(2, 2, 1).sum(1)
        total_pmf = _compute_pair_weights(self._totals, n - self._totals, pair_means)[:, 0]
        total_pmf = total_pmf / total_pmf.sum(dtype=float)
        summands = inner[:, worst] * self._weights[:, worst]
        by_total = np.bincount(self._total_index, summands, len(total_pmf)) * self._scale
        jumps = abs(np.diff(by_total / (total_pmf + EQUALITY_TOLERANCE), 2)) * total_pmf[1:-1]
        return tails, float(jumps.max(initial=0) / 2)


def _build_sides(
    cells: Sequence[Array],
    sizes: Array,
    stride: int,
    pairing: Array,
    n: int,
    error_rates: tuple[float, float],
) -> Terms:
    """Return every term's informative side, and then every term's inverted side.

    `cells` has each term's (a, b, total, first), and `sizes` its number of nodes. The inverted side
    is the informative side with t flipped. That swaps the cells of each pair, and swaps the error
    rates if the pairs are the table's rows.
    """
    a, b, total, first = cells
    errors = error_rates if pairing[0] == 0 else error_rates[::-1]
    flipped_errors = errors[::-1] if pairing[0] // 2 == pairing[1] // 2 else errors
    columns = np.empty((6, 2, len(sizes)))
    columns[:4] = (a, b), (b, a), (total, total), (first, total - first - stride * (sizes - 1))
    columns[4:] = side_errors = np.array([errors, flipped_errors]).T[..., None]
    null_counts = find_null_counts(columns[0], columns[1], columns[2], side_errors, n)
    counts = np.ceil((null_counts - columns[3]) / stride + SAFETY_MARGIN).clip(0, sizes)
    return Terms(columns.reshape(6, -1), null_counts.ravel(), counts.ravel(), stride, n)


@cache
def _reserve_heap() -> None:
    """Allocate and free 16 MB once, which makes the sums about a third faster on Linux.

    glibc retains free memory only up to twice the largest block yet freed. Otherwise it would
    return the sums' arrays to the system after each table, and the next would take page faults.
    """
    np.empty(2**24, dtype=np.uint8)


@lru_cache
def _compute_size_pmf(n: int) -> float:
    """Return POISSON_SCALE P(X = n), for a Poisson variable X with mean `n`."""
    return float(tabulate_poisson_pmf(np.array([n]), np.array([n]))[0].item())


def _split_rows(array: Array) -> list[slice]:
    """Return slices that split the rows of `array` into chunks of about _CHUNK_SIZE elements."""
    step = _CHUNK_SIZE // array.shape[1]
    return [slice(start, start + step) for start in range(0, len(array), step)]


def _compute_pair_weights(first: Array, second: Array, means: Array) -> Array:
    """Return the joint Poisson weight of each pair of counts, in shape (pairs, null tables)."""
    first_pmf, first_rows = tabulate_poisson_pmf(first, means[0])
    second_pmf, second_rows = tabulate_poisson_pmf(second, means[1])
    weights = np.empty((len(first), means.shape[1]), dtype=np.float32)
    for chunk in _split_rows(weights):
        # The rows are in range; the default mode would copy through a buffer.
        product = first_pmf.take(first_rows[chunk], 0, out=weights[chunk], mode="clip")
        product *= second_pmf.take(second_rows[chunk], 0)
    return weights


def _accumulate_nodes(totals: Array, grid: BinomialGrid, means: Array) -> tuple[Array, Array]:
    """Return the inner pair's cumulative weights in shape (rows, null tables), and `starts`.

    Row starts[k] + i has the weight of the first k nodes of `totals[i]`. The totals decrease, so
    those with at least k nodes come first.
    """
    sizes = np.maximum.accumulate(grid.sizes[::-1])[::-1]
    positions, index = np.nonzero(np.arange(sizes[0] + 1)[:, None] <= sizes)
    counts = grid.first[index] + grid.stride * (positions - 1)
    cumulative = _compute_pair_weights(totals[index] - counts, counts, means)
    cumulative[: len(totals)] = 0
    starts = np.flatnonzero(index == 0)
    limits = [*starts.tolist(), len(index)]
    for previous, start, stop in zip(limits, limits[1:], limits[2:], strict=False):
        rows = cumulative[start:stop]  # this loop is several times faster than np.cumsum
        rows += cumulative[previous : previous + stop - start]
    return cumulative, starts


def _build_grids(
    n: int, means: Array, term_count: int
) -> tuple[Array, BinomialGrid, BinomialGrid, int]:
    """Return the outer pair's totals, each pair's discordant counts, and the totals' stride.

    `means` has the expected counts in the order of a pairing, in shape (4, null tables).
    """
    pair_means = means[::2] + means[1::2]
    rates = np.minimum([pair_means[0] / n, *means[1::2] / pair_means], 1)
    shares, outer_rates, inner_rates = zip(
        rates.min(1).tolist(), rates.max(1).tolist(), strict=True
    )
    # The wider the two discordant counts' supports, the fewer totals fit in `term_count`.
    outer_width = find_binomial_support(n * shares[1], *outer_rates)[1]
    inner_width = find_binomial_support(n * (1 - shares[0]), *inner_rates)[1]
    width = max(min(outer_width, _MAX_OUTER_NODES), min(inner_width, _MAX_INNER_NODES) // 2, 16)
    first, sizes, stride = build_binomial_grid(n, *shares, term_count // width)
    totals = first + stride * np.arange(sizes[0])
    outer = build_binomial_grid(totals, *outer_rates, _MAX_OUTER_NODES, _STRIDED_OUTER_NODES)
    return totals, outer, build_binomial_grid(n - totals, *inner_rates, _MAX_INNER_NODES), stride


def _choose_pairing(n: int, table: Array, e0: float, e1: float) -> Array:
    """Return the row of _PAIRINGS whose inner pair adds the most variance to the null constraint.

    That makes the outer sums smooth. Only pairs with a binomial variance above _MIN_SMOOTH_VARIANCE
    compete; if there is none, the pair with the largest variance is chosen.
    """
    tp, fp, fn, tn = table
    gradient = np.array([tn - e1, -fn, -fp, tp - e0])
    *_, concordant, discordant = _PAIRINGS.T
    precision = 1 / (table + TINY_PROBABILITY)
    variance = n / (precision[concordant] + precision[discordant])
    influence = (gradient[concordant] - gradient[discordant]) ** 2 * variance
    is_smooth = variance > _MIN_SMOOTH_VARIANCE
    return np.asarray(_PAIRINGS[np.argmax(influence * is_smooth if is_smooth.any() else variance)])
