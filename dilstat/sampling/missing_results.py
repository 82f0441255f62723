"""The weights that adjust for missing results and missing true labels, and their linearisation.

Take one subpopulation, with complete totals c[k, r] by verification class and reference result,
u[k] without a reference result, and v[r] without an index result. If results are missing at random
with probabilities a[k] and b[r], the maximum-likelihood totals are

    m[k, r] = c[k, r] / (1 - a[k] - b[r]),  where  a[k] = u[k] / m[k, :]  and  b[r] = v[r] / m[:, r]

(Chen and Fienberg 1974). With v = 0 that is the estimator of Begg and Greenes (1983). An empty cell
stays empty.
"""

import numpy as np

from dilstat.numerics.arrays import Array
from dilstat.numerics.tolerances import FLOAT32_TOLERANCE
from dilstat.sampling.records import MISSING, Records, divide_or_zero, encode_pairs, sum_by_code
from dilstat.sampling.verification import is_systematic_gap

_MAX_ITERATIONS = 200


class MissingResultAdjustment:
    """Inverse-probability weights: incomplete rows pass their weight to matching complete rows.

    Rows are matched within their stratum and level of `verified_by`. If their stratum has no match
    and chance explains that, they are matched within their level of `verified_by` alone.

    Attributes, each of shape (records,):
    `factors` multiply the weights, and are 0 where the weight was moved;
    `is_borrowed` marks the records that were matched in other strata;
    `is_unresolved` marks those that have no match;
    `is_stratum_gap` marks the unresolved ones that other strata would have matched.
    """

    def __init__(self, records: Records) -> None:
        self._records = records
        self._steps: list[_Reweighting] = []
        self.factors = np.ones(len(records.counts))
        masks = np.zeros((3, len(records.counts)), bool)
        self.is_borrowed, self.is_unresolved, self.is_stratum_gap = masks
        is_verified, is_level_missing = records.reference >= 0, records.levels == MISSING
        if records.counts @ ~is_verified:
            classes = records.get_codes(records.classes)
            has_class = classes >= 0
            self._reweight_matches(
                classes.clip(0),
                is_target=has_class & is_verified,
                is_unverified=has_class & ~is_verified,
                is_unindexed=~has_class & is_verified & is_level_missing,
            )
            is_level_missing &= has_class  # these rows have another test's result
        if records.counts @ (is_unindexed := is_level_missing & is_verified):
            zeros = np.zeros(len(is_verified), np.intp)
            self._reweight_matches(zeros, records.is_complete, zeros.astype(bool), is_unindexed)

    def backpropagate(self, values: Array) -> Array:
        """Return the derivatives of sum(values * adjusted weights) in the unadjusted weights.

        `values` and the result have the shape (k, records).
        """
        for step in reversed(self._steps):
            values = step.backpropagate(values)
        return values

    def _reweight_matches(
        self, classes: Array, is_target: Array, is_unverified: Array, is_unindexed: Array
    ) -> None:
        """Move the weight of the incomplete records to the `is_target` ones, and update the masks.

        Unverified records match on `classes`, and unindexed ones on the reference result: first
        within their subpopulation, and then across strata unless their gap is systematic.
        """
        records = self._records
        subpopulations, covariate_codes = records.subpopulations

        def move_weights(groups: Array, is_source: Array) -> Array:
            """Reweight within `groups`, and return the mask of source records with no match."""
            step = _Reweighting(
                records.weights * self.factors,
                groups,
                classes,
                records.reference.clip(0),
                (is_target, is_unverified & is_source, is_unindexed & is_source),
            )
            self._steps.append(step)
            self.factors = self.factors * step.factors
            return np.asarray(is_source & (step.factors > 0))

        is_pending = move_weights(
            subpopulations, (is_unverified | is_unindexed) & (records.counts > 0)
        )
        if not is_pending.any():
            return
        is_unresolved = np.zeros(len(is_pending), bool)
        for is_source, keys in (is_unverified, classes), (is_unindexed, records.reference.clip(0)):
            cells, cell_subpopulations, cell_keys = encode_pairs(subpopulations, keys)
            pools = encode_pairs(covariate_codes[cell_subpopulations], cell_keys)[0]
            observed, missing = sum_by_code(
                cells, records.counts * np.array([is_target, is_source]), len(pools)
            )
            rows = observed + missing
            pool_observed, pool_rows = sum_by_code(pools, np.array([observed, rows]))[:, pools]
            is_gap = is_systematic_gap(missing, pool_observed, pool_rows, np.count_nonzero(rows))
            is_unresolved |= (mask := is_pending & is_source & is_gap[cells])
            self.is_stratum_gap |= mask & (pool_observed > 0)[cells]
        self.is_unresolved |= is_unresolved
        if (is_borrowed := is_pending & ~is_unresolved).any():
            self.is_borrowed |= is_borrowed
            move_weights(covariate_codes[subpopulations], is_borrowed)


class _Reweighting:
    """The weight factors 1 / (1 - a - b) of the module's formula, within each of `groups`.

    `masks` marks the records of c, u and v. Those of u and v that have no match keep their weight.
    """

    def __init__(
        self,
        weights: Array,
        groups: Array,
        classes: Array,
        reference: Array,
        masks: tuple[Array, Array, Array],
    ) -> None:
        is_target, is_unverified, is_unindexed = masks
        rows, row_groups, _ = encode_pairs(groups, classes)  # a row is a class within a group
        row_count, group_count = len(row_groups), int(groups.max()) + 1
        self._cells, self._target_weights = 2 * rows + reference, weights * is_target
        complete = np.bincount(self._cells, self._target_weights, 2 * row_count).reshape(-1, 2)
        columns = 2 * groups + reference
        is_unverified = is_unverified & complete.any(1)[rows]
        has_column = np.bincount(columns, self._target_weights, 2 * group_count) > 0
        is_unindexed = is_unindexed & has_column[columns]
        self._model = _MissingnessModel(
            complete,
            np.bincount(rows, weights * is_unverified, row_count),
            np.bincount(columns, weights * is_unindexed, 2 * group_count).reshape(-1, 2),
            row_groups,
        )
        self.factors = np.where(
            is_target, self._model.factors.ravel()[self._cells], ~(is_unverified | is_unindexed)
        )
        # Each record's index among the flattened cells, rows and columns, and then a final 0.
        self._offset_indices = np.select(
            [is_target, is_unverified, is_unindexed],
            [self._cells, 2 * row_count + rows, 3 * row_count + columns],
            -1,
        )

    def backpropagate(self, values: Array) -> Array:
        """Return the influence values, as in `MissingResultAdjustment.backpropagate`.

        They are (value - a A - b B) / (1 - a - b) for a complete record, A[k] for an unverified one
        and B[r] for an unindexed one. A and B are the means of the first over m[k, :] and m[:, r].
        """
        model, size = self._model, len(values)
        sums = sum_by_code(self._cells, values * self._target_weights, model.factors.size)
        sums = sums.reshape(size, -1, 2) * model.factors**2
        row_terms, column_terms = model.solve_information(sums.sum(2), model.sum_by_group(sums))
        offsets = [
            -model.factors * (row_terms[..., None] + column_terms[:, model.row_groups]),
            divide_or_zero(row_terms, model.row_rates),
            divide_or_zero(column_terms, model.column_rates),
            np.zeros(size),
        ]
        table = np.hstack([offset.reshape(size, -1) for offset in offsets])
        return np.asarray(values * self.factors + table[:, self._offset_indices])


class _MissingnessModel:
    """The rates a and b that maximise sum(c log(1 - a - b)) + sum(u log a) + sum(v log b).

    The shapes are: `complete` (rows, 2), `unverified` (rows,), `unindexed` (groups, 2).
    """

    def __init__(
        self, complete: Array, unverified: Array, unindexed: Array, row_groups: Array
    ) -> None:
        self._complete, self._unverified, self._unindexed = complete, unverified, unindexed
        self.row_groups = row_groups
        row_totals, column_totals = complete.sum(1), self.sum_by_group(complete[None])[0]
        self.row_rates = divide_or_zero(unverified, unverified + row_totals)
        self.column_rates = divide_or_zero(unindexed, unindexed + column_totals)
        if unverified.any() and unindexed.any():
            self._maximize_likelihood()
        else:  # written as a ratio of totals, since 1 - a loses digits when few rows are verified
            self.factors = np.asarray(
                1
                + divide_or_zero(unverified, row_totals)[:, None]
                + divide_or_zero(unindexed, column_totals)[row_groups]
            )

    def sum_by_group(self, values: Array) -> Array:
        """Return the totals of `values`: from shape (k, rows, j) to (k, groups, j)."""
        totals = np.zeros((len(self._unindexed), len(values), values.shape[2]))
        np.add.at(totals, self.row_groups, values.swapaxes(0, 1))
        return totals.swapaxes(0, 1)

    def solve_information(self, row_values: Array, column_values: Array) -> tuple[Array, Array]:
        """Return the inverse information matrix times a vector, with 0 for each rate that is 0.

        The vector and the result have two parts, of shapes (k, rows) and (k, groups, 2). The rows
        are eliminated first, which leaves a 2 x 2 system for each group.
        """
        curvature = self._complete * self.factors**2
        row_information = curvature.sum(1) + divide_or_zero(self._unverified, self.row_rates**2)
        row_inverse = divide_or_zero(1.0 * (self._unverified > 0), row_information)
        if not self._unindexed.any():
            return row_values * row_inverse, np.zeros(column_values.shape)
        scaled = curvature * row_inverse[:, None]
        diagonal = self.sum_by_group((curvature * (1 - scaled))[None])[0]
        diagonal += divide_or_zero(self._unindexed, self.column_rates**2)
        is_free = self._unindexed > 0
        coupling = self.sum_by_group((curvature[:, :1] * scaled[:, 1:])[None])[0]
        coupling *= is_free.all(1, keepdims=True)
        diagonal[~is_free] = 1
        reduced = (column_values - self.sum_by_group(row_values[..., None] * scaled)) * is_free
        columns = (reduced * diagonal[:, ::-1] + reduced[..., ::-1] * coupling) / (
            diagonal.prod(1, keepdims=True) - coupling**2
        )
        rows = row_values * row_inverse - (columns[:, self.row_groups] * scaled).sum(2)
        return rows, columns

    def _maximize_likelihood(self) -> None:
        """Set `row_rates`, `column_rates` and `factors` to their maximum-likelihood values.

        Use Newton's method, with each group's step damped so that no probability falls by half.
        """
        self.row_rates, self.column_rates = self.row_rates / 2, self.column_rates / 2
        groups, is_occupied = self.row_groups, self._complete > 0
        complete_rates = 1 - self.row_rates[:, None] - self.column_rates[groups]
        change = np.inf
        for _ in range(_MAX_ITERATIONS):
            self.factors = 1 / np.where(is_occupied, complete_rates, 1)
            if change < FLOAT32_TOLERANCE:  # convergence is quadratic, so the error is its square
                return
            totals = self._complete * self.factors
            (row_step,), (column_step,) = self.solve_information(
                (divide_or_zero(self._unverified, self.row_rates) - totals.sum(1))[None],
                divide_or_zero(self._unindexed, self.column_rates)
                - self.sum_by_group(totals[None]),
            )
            complete_step = -row_step[:, None] - column_step[groups]
            changes = abs(divide_or_zero(column_step, self.column_rates)).max(1)
            np.maximum.at(changes, groups, abs(divide_or_zero(row_step, self.row_rates)))
            np.maximum.at(changes, groups, abs(complete_step * self.factors * is_occupied).max(1))
            step_sizes, change = 1 / np.maximum(2 * changes, 1), float(changes.max())
            self.row_rates = self.row_rates + step_sizes[groups] * row_step
            self.column_rates = self.column_rates + step_sizes[:, None] * column_step
            complete_rates = complete_rates + step_sizes[groups, None] * complete_step
        raise RuntimeError(
            f"The adjustment for missing results did not converge in {_MAX_ITERATIONS} iterations. "
            "This is a bug in dilstat: please report it, with the counts."
        )


class AuditRates:
    """Each pattern's rate of true cases, post-stratified by subpopulation.

    A subpopulation with no audited row in a cell takes the rate of its level of `verified_by` if
    chance explains the gap, and is unresolved otherwise. Incomplete patterns are used only if every
    subpopulation has an audited row in them.

    Attributes: `rates`, of shape (patterns,); `factors`, of shape (records,), which turn an audited
    record's weight into its share of its pattern's estimate; `is_unresolved`, of the same shape,
    which marks the records that the rates exclude; and `borrowed_count`, the number of rows that
    take the rate of other strata.
    """

    def __init__(self, records: Records, adjusted_weights: Array) -> None:
        assert records.truth is not None
        self._records, level_count = records, records.level_count
        cell_count = 2 * level_count
        subpopulations, self._covariate_codes = records.subpopulations
        if records.audit_classes is not None:  # these act as further strata
            subpopulations, parents, _ = encode_pairs(subpopulations, records.audit_classes)
            self._covariate_codes = self._covariate_codes[parents]
        self._subpopulations = subpopulations
        self._indices = subpopulations * (records.pattern_count + 1) + records.patterns
        is_audited, is_case = records.truth >= 0, records.truth == 1
        # Shape (patterns, cells): the cells that a row of each pattern could be in.
        identity = np.eye(level_count)
        self._pattern_cells = np.vstack(
            [np.eye(cell_count), np.tile(identity, 2), np.eye(2).repeat(level_count, axis=1)]
        )
        # The local arrays below have the shape (subpopulations, patterns).
        rows = self._tabulate_values(records.counts)
        audited_rows = self._tabulate_values(records.counts * is_audited)
        audited_weights = self._tabulate_values(records.weights * is_audited)
        case_weights = self._tabulate_values(records.weights * is_case)
        totals = self._tabulate_values(adjusted_weights)[:, :cell_count] @ self._pattern_cells.T

        is_skipped = (audited_rows == 0) & (totals > 0)
        is_used = (audited_rows * totals).any(0)
        is_used[cell_count:] &= ~is_skipped[:, cell_count:].any(0)
        is_unresolved = self._find_systematic_gaps(rows, audited_rows, is_skipped)
        is_resolved = ~is_unresolved & is_used
        self.borrowed_count = int((rows * is_skipped * is_resolved).sum())
        self.is_unresolved = self._gather_values(is_unresolved & is_used)

        totals = totals * is_resolved
        sampled, pattern_totals = totals * ~is_skipped, totals.sum(0)
        expansion = divide_or_zero(self._sum_over_strata(totals), self._sum_over_strata(sampled))
        factors = divide_or_zero(sampled * expansion, audited_weights * pattern_totals)
        self.rates = (factors * case_weights).sum(0).clip(0, 1)
        self.factors = self._gather_values(factors) * is_audited

        # As for a stratum with one unit, a single audited row is centred at the overall rate. Other
        # residuals get the factor n / (n - 1) of their subpopulation, relative to their pattern's.
        has_variance = audited_rows > 1
        centres = np.where(has_variance, divide_or_zero(case_weights, audited_weights), self.rates)
        df_ratios = [1 + 1 / np.maximum(n - 1, 1) for n in (audited_rows, audited_rows.sum(0))]
        scales = self._gather_values(np.sqrt(np.where(has_variance, np.divide(*df_ratios), 1)))
        self._residuals = self.factors * (is_case - self._gather_values(centres)) * scales
        pooled_rates = divide_or_zero(*map(self._sum_over_strata, (sampled * centres, sampled)))
        deviations = pooled_rates - divide_or_zero((totals * pooled_rates).sum(0), pattern_totals)
        deviations += (centres - pooled_rates) * expansion * ~is_skipped
        self._total_derivatives = divide_or_zero(deviations * is_resolved, pattern_totals)

    def compute_derivatives(self) -> tuple[Array, Array]:
        """Return the rates' derivatives in the unadjusted weights and in the adjusted weights.

        Both have the shape (patterns, records). The second moves the subpopulations' shares.
        """
        records = self._records
        patterns, cell_count = records.patterns, 2 * records.level_count
        direct = self._residuals * (patterns == np.arange(records.pattern_count)[:, None])
        in_pattern = self._pattern_cells[:, patterns.clip(max=cell_count - 1)] * records.is_complete
        return direct, in_pattern * self._total_derivatives[self._subpopulations].T

    def _find_systematic_gaps(self, rows: Array, audited_rows: Array, is_skipped: Array) -> Array:
        """Return the `is_skipped` entries, which have no audited row, that chance cannot explain.

        All arrays have the shape (subpopulations, patterns). The test is `is_systematic_gap`.
        """
        pooled = self._sum_over_strata(audited_rows), self._sum_over_strata(rows)
        is_gap = is_skipped & is_systematic_gap(rows, *pooled, np.count_nonzero(rows))
        # A subpopulation with no audited row at all is one gap, however small some of its cells.
        sizes, audit_sizes = (counts.sum(1, keepdims=True) for counts in (rows, audited_rows))
        pooled = self._sum_over_strata(audit_sizes), self._sum_over_strata(sizes)
        has_gap = is_gap.any(1, keepdims=True) | is_systematic_gap(sizes, *pooled, len(sizes))
        return np.asarray(is_gap | (is_skipped & has_gap & (audit_sizes == 0)))

    def _tabulate_values(self, values: Array) -> Array:
        """Return the totals of `values`: from shape (records,) to (subpopulations, patterns)."""
        width = self._records.pattern_count + 1
        totals = np.bincount(self._indices, values, len(self._covariate_codes) * width)
        return totals.reshape(-1, width)[:, :-1]

    def _gather_values(self, table: Array) -> Array:
        """Return each record's entry of a (subpopulations, patterns) table; 0 without a pattern."""
        return np.asarray(np.pad(table, ((0, 0), (0, 1))).ravel()[self._indices])

    def _sum_over_strata(self, table: Array) -> Array:
        """Replace each subpopulation's row of `table` by the total for its `verified_by` code."""
        return np.asarray(sum_by_code(self._covariate_codes, table.T).T[self._covariate_codes])
