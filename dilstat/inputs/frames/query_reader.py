"""The reader of polars, Arrow, DuckDB and Dask frames, which fetches only grouped totals."""

import operator
from collections.abc import Hashable, Iterator, Mapping
from contextlib import contextmanager, nullcontext
from functools import reduce
from itertools import batched
from typing import Any

import narwhals.stable.v2 as nw
import numpy as np
import pandas as pd

from dilstat.inputs.counting.levels import Thresholds
from dilstat.inputs.counting.rows import (
    MARKS_SUFFIX,
    EncodedRows,
    count_units,
    read_joint_totals,
    read_totals,
)
from dilstat.inputs.expressions.arithmetic import compare_numbers
from dilstat.inputs.expressions.evaluation import Evaluator
from dilstat.inputs.expressions.syntax import ColumnReference
from dilstat.inputs.expressions.values import (
    Condition,
    Labels,
    Numbers,
    Times,
    Value,
    decode_labels,
    mask_series,
)
from dilstat.inputs.frames.columns import (
    MAX_UNSCALED_WEIGHT,
    build_label_count_error,
    compute_weight_scale,
    read_weights,
)
from dilstat.inputs.frames.query_engine import GroupableColumn, LazyFrame, QueryEngine, run_query
from dilstat.inputs.frames.reader import Reader, add_term_to_errors
from dilstat.inputs.labels.column import wrap_reference_errors
from dilstat.inputs.limits import MAX_ENGINE_THRESHOLDS, MAX_LABELS, MAX_TOTALS, check_limit
from dilstat.inputs.request import Request, is_name
from dilstat.inputs.text import is_blank
from dilstat.numerics.arrays import Array
from dilstat.tables.axes import FREQUENCY, ROLES, WEIGHT, Role
from dilstat.tables.count_table import SampleMetadata

# The weights and frequencies, which are summed and not grouped by.
type _Amounts = dict[Role, Numbers[nw.Expr]]


class _GroupKey:
    """The group-by expressions that encode one column, and their decoding from a query's result.

    Attributes
    ----------
    role
        The column's name in the totals, such as "t", "r" or "group0".
    expressions
        By alias: the values under `role`, and perhaps a mask that identifies the missing rows.
    """

    def __init__(self, role: str, value: Value | GroupableColumn) -> None:
        self.role, self.value = role, value
        self.expressions: dict[str, Any]
        if isinstance(value, GroupableColumn):
            self.expressions = {role: value.expression}
        elif isinstance(value, Condition):
            self.expressions = {role: value.is_true, f"{role} mask": value.is_false}
        else:
            assert isinstance(value, Labels | Numbers | Times)
            self.expressions = {role: value.values}
            if not isinstance(value, Labels) and value.missing is not None:
                self.expressions[f"{role} mask"] = value.missing

    def decode(self, totals: pd.DataFrame) -> pd.Series:
        """Return the column's value in each row of `totals`, with NA where it is missing."""
        value, column = self.value, totals[self.role]
        if isinstance(value, GroupableColumn):
            if value.categories is None:
                return column
            categories = [x for x in dict.fromkeys(value.categories) if not is_blank(x)]
            dtype = pd.CategoricalDtype(categories, value.is_ordered)
            return column.astype(object).where(column.isin(categories)).astype(dtype)
        if isinstance(value, Labels):
            index_by_key = {key: index for index, key in enumerate(value.keys)}
            indices = [index_by_key[None if pd.isna(key) else key] for key in column.astype(object)]
            return decode_labels(value, np.array(indices, int))
        if isinstance(value, Condition):  # whose mask holds the false rows
            is_true = column.to_numpy(bool)
            return mask_series(is_true, ~(is_true | totals[f"{self.role} mask"].to_numpy(bool)))
        return mask_series(column, totals.get(f"{self.role} mask"))


class QueryReader(Reader):
    """Reads a request with one group-by query for each index test, or one for all of them."""

    engine: QueryEngine

    def __init__(
        self, engine: QueryEngine, request: Request, thresholds: Thresholds | None = None
    ) -> None:
        terms = [*request.indexes, *request.get_shared_terms().values()]
        if not all(map(is_name, terms)) or not isinstance(request.subset, str | None):
            raise TypeError(
                "With a polars, Arrow, DuckDB or Dask frame, give options as column names and "
                "subset as a condition in a string, such as 'age >= 18'."
            )
        super().__init__(request, engine.schema, thresholds)
        self.engine = engine
        self._reject_frequency_table()
        if request.needs_full_design:
            units = count_units(self._fetch_design_totals(), self.names)
            self.sample_metadata = SampleMetadata(stratum_sizes=units)
        if request.subset is not None:
            engine.filter_rows(self._evaluate_subset(request.subset).is_true)

    def iter_tests(self) -> Iterator[tuple[EncodedRows, pd.Series]]:
        shared_keys, amounts = self._compile_terms(self.request.get_shared_terms())

        def fetch_test_totals(term: Hashable, name: str) -> dict[str, pd.Series]:
            if self.thresholds is None:
                (key,) = self._build_keys("t", term)
                self._check_label_counts({name: key}, shared_keys[0])
            else:
                key = self._build_level_key(term, self.thresholds)
                self._check_label_counts({}, shared_keys[0])
            return self._fetch_totals([key, *shared_keys], amounts)

        totals = map(fetch_test_totals, self.request.indexes, self.names.indexes, strict=True)
        return read_totals(totals, self.names, self.request.rule, self.sample_metadata)

    def read_jointly(self, *, scores: bool) -> tuple[EncodedRows, list[Any]]:
        shared_keys, amounts = self._compile_terms(self.request.get_shared_terms())
        test_keys = {}
        score_count = scores * (len(self.request.indexes) - self.request.truth_count)
        for index, term in enumerate(self.request.indexes):
            key, *state_keys = self._build_keys(f"t{index}", term, is_score=index < score_count)
            test_keys[self.names.indexes[index]] = key
            shared_keys += state_keys
        if not self.request.has_classes:
            self._check_label_counts({} if scores else test_keys, shared_keys[0])
        totals = self._fetch_totals([*test_keys.values(), *shared_keys], amounts)
        return read_joint_totals(totals, self.names, self.request.rule, self.sample_metadata)

    def _read_head(self, row_count: int, *expressions: nw.Expr) -> dict[str, Array]:
        """Return the first rows of the `expressions`, or by default of every column."""
        with self._translate_query_errors():
            head = self.engine.read_head(row_count)
            result = run_query(head.select(expressions) if expressions else head)
            return {column.name: column.to_numpy() for column in result.iter_columns()}

    @contextmanager
    def _translate_query_errors(self) -> Iterator[None]:
        """Re-raise a library's error as a ValueError with a remedy, unless it is I/O or memory."""
        try:
            yield
        except OSError, MemoryError:
            raise
        except Exception as error:
            first_line = str(error).partition("\n")[0]
            raise ValueError(
                f"The {self.engine.frame.implementation} frame could not be counted. Check the "
                "types of its columns, or compute each expression as a column first. The library "
                f"reported: {first_line}"
            ) from error

    def _compile_terms(self, terms: Mapping[str, Hashable]) -> tuple[list[_GroupKey], _Amounts]:
        """Return the group-by keys and the weight expressions of `terms`, which are by role."""
        amounts, key_terms = {}, dict(terms)
        for role in ROLES:
            if role.is_weight and role.option in terms:
                node = self._parse_term(key_terms.pop(role.option))
                numbers = Evaluator(node, self.engine).evaluate_numbers()
                missing = self.engine.get_missing_mask(numbers)
                amounts[role] = Numbers(numbers.values.cast(nw.Float64), missing)
        keys = [self._build_keys(role, x, is_test=role == "r")[0] for role, x in key_terms.items()]
        return keys, amounts

    def _build_keys(
        self, role: str, term: Hashable, *, is_test: bool = True, is_score: bool = False
    ) -> list[_GroupKey]:
        """Return the group-by key of `term`, and for a score perhaps one for its recoded states.

        The label rule applies to the columns of an expression only if it `is_test`.
        """
        node = self._parse_term(term)
        with add_term_to_errors(term):
            if isinstance(node, ColumnReference):
                return [_GroupKey(role, self.engine.get_groupable_column(node.name))]
            evaluator = Evaluator(node, self.engine, self.request.rule if is_test else None)
            values = evaluator.evaluate_score() if is_score else [evaluator.evaluate_outcome()]
        return list(map(_GroupKey, (role, role + MARKS_SUFFIX), values, strict=False))

    def _build_level_key(self, term: Hashable, thresholds: Thresholds) -> _GroupKey:
        """Return the group-by key that bins the score `term` by the `thresholds` that it passes."""
        count, symbol = len(thresholds.values), thresholds.edge_operator
        check_limit(count, MAX_ENGINE_THRESHOLDS, "thresholds", "Use fewer, or use pandas.")

        def count_passed_edges(score: Numbers, edges: Array) -> nw.Expr:
            passes = (
                compare_numbers(self.engine, symbol, score, x).is_true for x in edges.tolist()
            )
            terms: list[nw.Expr] = [is_passed.cast(nw.Int16) for is_passed in passes]
            while len(terms) > 1:  # pairwise summation keeps the expression tree shallow
                terms = [reduce(operator.add, pair) for pair in batched(terms, 2, strict=False)]
            return terms[0]

        evaluator = Evaluator(self._parse_term(term), self.engine, self.request.rule)
        return _GroupKey("t", Numbers(thresholds.compute_levels(evaluator, count_passed_edges)))

    def _fetch_design_totals(self) -> dict[str, pd.Series]:
        """Return the row counts by stratum and cluster, of all rows that have positive weight."""
        keys, amounts = self._compile_terms(self.request.roles)
        is_positive = {f"{role.option} positive": x.values > 0 for role, x in amounts.items()}
        totals = self._aggregate(_merge_expressions(keys) | is_positive, amounts)
        for role in amounts:
            is_counted = totals[f"{role.option} positive"].to_numpy(bool, na_value=False)
            totals = totals[is_counted & ~_get_missing_mask(totals, role)]
        return _decode_totals(totals.reset_index(drop=True), keys)

    def _fetch_totals(self, keys: list[_GroupKey], amounts: _Amounts) -> dict[str, pd.Series]:
        """Return the totals by role, with one row for each combination of the `keys`.

        Raise if a weight or frequency is invalid.
        """
        names = self.names
        totals = self._aggregate(_merge_expressions(keys), amounts)
        for role in amounts:
            observed = totals[~_get_missing_mask(totals, role)]
            extremes = pd.concat([observed[f"{role.option} min"], observed[f"{role.option} max"]])
            weights = read_weights(
                extremes, names.roles[role.option], is_frequency=role is FREQUENCY
            )
            if role is WEIGHT and (scale := compute_weight_scale(weights.max(initial=0))) != 1:
                totals = self._aggregate(_merge_expressions(keys), amounts, scale)

        columns = _decode_totals(totals, keys)
        if FREQUENCY in amounts:
            missing = _get_missing_mask(totals, FREQUENCY)
            missing_count = totals["count"][missing].sum()
            self.request.rule.check_missing(names.roles[FREQUENCY.option], missing_count)
            columns["r"] = mask_series(columns["r"], missing)
            columns["unplaced"] = pd.Series(missing)
        if WEIGHT in amounts:
            columns |= {name: totals[name] for name in ("squares", "cubes")}
            columns["weights"] = totals["weights"].mask(_get_missing_mask(totals, WEIGHT))
        return columns

    def _aggregate(
        self, keys: dict[str, Any], amounts: _Amounts, weight_scale: float = 1.0
    ) -> pd.DataFrame:
        """Group by `keys`, and return "count" and the sums "weights", "squares" and "cubes".

        The result also has "<option> missing", "<option> min" and "<option> max" for each of the
        `amounts`, because a sum would hide an invalid weight.
        """
        keys = keys | {f"{role.option} missing": x.missing for role, x in amounts.items()}
        raw_amounts = {f"{role.option} raw": x.values for role, x in amounts.items()}
        summands = {}
        if FREQUENCY in amounts:
            is_missing = keys[f"{FREQUENCY.option} missing"]
            counts = self.engine.where(is_missing, 1.0, amounts[FREQUENCY].values)
            summands["count"], keys["is fractional"] = counts, counts != counts.floor()
        if WEIGHT in amounts:
            weights = amounts[WEIGHT].values
            keys["is zero weight"] = weights == 0
            # Clipping keeps the first pass finite. Larger weights cause a second, scaled pass.
            if weight_scale == 1:
                weights = weights.clip(upper_bound=MAX_UNSCALED_WEIGHT)
            else:
                weights = weights * weight_scale
            summands["weights"] = weights * summands["count"] if "count" in summands else weights
            summands["squares"] = summands["weights"] * weights
            summands["cubes"] = summands["squares"] * weights
        aggregations = [nw.col(name).sum() for name in summands]
        for role in amounts:
            raw = nw.col(f"{role.option} raw")
            aggregations.append(raw.min().alias(f"{role.option} min"))
            aggregations.append(raw.max().alias(f"{role.option} max"))
        if "count" not in summands:
            aggregations.append(nw.len().alias("count"))

        def build_query(frame: LazyFrame) -> LazyFrame:
            groups = frame.select(**keys, **summands, **raw_amounts).group_by(*keys)
            return groups.agg(aggregations).head(MAX_TOTALS + 1)

        with self._translate_query_errors():
            totals = self.engine.collect(build_query)
        check_limit(len(totals), MAX_TOTALS, "or more totals", "Use coarser clusters or groups.")
        return totals

    def _check_label_counts(self, tests: dict[str, _GroupKey], reference: _GroupKey) -> None:
        """Raise if a binary test has over `MAX_LABELS` values in the first rows, as a score would.

        This avoids an expensive group-by on a continuous column. `tests` is by name.
        """
        keys = tests | {self.names.reference: reference}
        expressions = [
            key.expressions[key.role].alias(name)
            for name, key in keys.items()
            if not isinstance(key.value, Condition)  # which has two values
        ]
        if not expressions:
            return
        for name, column in self._read_head(10 * MAX_LABELS, *expressions).items():
            if len(pd.factorize(column)[1]) > MAX_LABELS:
                with wrap_reference_errors(name) if name == self.names.reference else nullcontext():
                    raise build_label_count_error(name)


def _merge_expressions(keys: list[_GroupKey]) -> dict[str, nw.Expr]:
    """Return the group-by expressions of all `keys`, by alias."""
    return {alias: expression for key in keys for alias, expression in key.expressions.items()}


def _decode_totals(totals: pd.DataFrame, keys: list[_GroupKey]) -> dict[str, pd.Series]:
    """Return the decoded column of each key, by role, and the "count" column of `totals`."""
    return {key.role: key.decode(totals) for key in keys} | {"count": totals["count"]}


def _get_missing_mask(totals: pd.DataFrame, role: Role) -> Array:
    """Return the mask of the rows of `totals` in which the weight column `role` is missing."""
    return totals[f"{role.option} missing"].to_numpy(bool)
