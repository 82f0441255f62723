"""The base class of frame readers, and the reader of pandas frames."""

from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Collection, Hashable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import numpy as np
import pandas as pd

from dilstat.inputs.counting.levels import Thresholds
from dilstat.inputs.counting.rows import ColumnNames, EncodedRows, count_units, read_rows
from dilstat.inputs.expressions.evaluation import Evaluator
from dilstat.inputs.expressions.syntax import (
    ColumnReference,
    Node,
    get_referenced_columns,
    parse_expression,
)
from dilstat.inputs.expressions.values import ArrayEngine, Condition, Engine
from dilstat.inputs.formula import NO_REFERENCE_ERROR, NO_REFERENCE_TERM, FormulaTerm
from dilstat.inputs.frames.columns import RecodedScore, align_to_index, normalize_dtype
from dilstat.inputs.frames.frequency_tables import (
    INSPECTED_ROW_COUNT,
    MAX_UNUSED_COLUMNS,
    reject_frequency_table,
)
from dilstat.inputs.frames.r_objects import convert_from_r
from dilstat.inputs.labels.rule import LabelRule
from dilstat.inputs.limits import check_table_count
from dilstat.inputs.request import Request, is_name
from dilstat.inputs.text import find_column, format_values
from dilstat.numerics.arrays import Array
from dilstat.tables.axes import FREQUENCY, NO_REFERENCE
from dilstat.tables.count_table import SampleMetadata


class Reader(ABC):
    """Resolves the terms of a `Request` against a frame, and returns columns ready to count.

    A term is a column name, a `FormulaTerm`, or an array-like with one value a row.
    """

    engine: Engine

    def __init__(
        self,
        request: Request,
        columns: Collection[Hashable],
        thresholds: Thresholds | None,
        row_count: int = -1,
    ) -> None:
        if request.reference is NO_REFERENCE_TERM:
            raise ValueError(NO_REFERENCE_ERROR)
        self.request, self.columns, self.thresholds = request, columns, thresholds
        self._row_count = row_count
        self._parsed_terms: dict[FormulaTerm, Node] = {}
        self.names = self._resolve_names()
        self.sample_metadata = SampleMetadata()
        request.rule.has_subset = request.subset is not None

    @abstractmethod
    def iter_tests(self) -> Iterator[tuple[EncodedRows, pd.Series]]:
        """Yield each index test's rows and results, or with `thresholds` a score's levels."""

    @abstractmethod
    def read_jointly(self, *, scores: bool) -> tuple[EncodedRows, list[pd.Series | RecodedScore]]:
        """Return one set of rows, and the column of every index test or score in those rows."""

    @abstractmethod
    def _read_head(self, row_count: int) -> pd.DataFrame | Mapping[str, Array]:
        """Return the first `row_count` rows of all columns, ignoring the subset."""

    def _parse_term(self, term: Hashable) -> Node:
        """Return the syntax tree of a column name or a `FormulaTerm`."""
        if not isinstance(term, FormulaTerm):
            return ColumnReference(find_column(term, self.columns))
        if term not in self._parsed_terms:
            with add_term_to_errors(term):
                self._parsed_terms[term] = term.node or parse_expression(
                    term.text, self.columns, self.request.variables, self._row_count
                )
        return self._parsed_terms[term]

    def _evaluate_subset(self, text: str) -> Condition:
        """Return the rows in which the `subset` expression `text` is true, and false."""
        node = self._parse_term(term := FormulaTerm(text))
        with add_term_to_errors(term, " as a subset, which must be true or false in each row"):
            return Evaluator(node, self.engine).evaluate_condition()

    def _reject_frequency_table(self) -> None:
        """Raise if the frame seems to be a frequency table, and `freq_weights` is not given."""
        request = self.request
        reference_columns, *other_columns = (
            get_referenced_columns(self._parse_term(term)) if is_name(term) else set()
            for term in (*request.get_shared_terms().values(), *request.indexes)
        )
        used_columns = reference_columns.union(*other_columns)
        unused_count = len(self.columns) - len(used_columns)
        if FREQUENCY.option not in request.roles and 0 < unused_count <= MAX_UNUSED_COLUMNS:
            try:
                head = self._read_head(INSPECTED_ROW_COUNT)
            except ValueError:  # An unused column is unreadable. A used one fails when counted.
                return
            reject_frequency_table(head, used_columns, reference_columns)

    def _resolve_names(self) -> ColumnNames:
        """Return the display name of each term. Raise if an index test or a group is repeated."""
        request, expressions = self.request, set()
        check_table_count(len(request.indexes))

        def get_term_name(term: Any, default: str) -> str:
            if not is_name(term):
                name = getattr(term, "name", None)
                return default if name is None or name == "" else str(name)
            if isinstance(node := self._parse_term(term), ColumnReference):
                return str(node.name).strip()
            expressions.add(term.text)
            return str(term.text)

        defaults = request.default_names
        if len(defaults) != len(request.indexes):
            defaults = [f"{defaults[0]}{index + 1}" for index in range(len(request.indexes))]
        indexes = tuple(map(get_term_name, request.indexes, defaults, strict=True))
        groups = tuple(get_term_name(term, "group") for term in request.groups)
        for name, count in (Counter(indexes) | Counter(groups)).items():
            if count > 1:
                raise ValueError(f"{name!r} is given twice. Name each column once.")
        reference = get_term_name(request.reference, "r") if request.has_reference else NO_REFERENCE
        roles = {option: get_term_name(term, option) for option, term in request.roles.items()}
        verified_by = tuple(get_term_name(term, "verified_by") for term in request.verified_by)
        computed, has_classes = frozenset(expressions), request.has_classes
        return ColumnNames(indexes, reference, groups, roles, verified_by, computed, has_classes)


@contextmanager
def add_term_to_errors(term: object, context: str = "") -> Iterator[None]:
    """Re-raise any error as a ValueError that quotes `term`, unless that is a bare column name."""
    try:
        yield
    except Exception as error:
        if not isinstance(term, FormulaTerm) or (term.text.isidentifier() and not context):
            raise
        raise ValueError(f"Cannot evaluate {term.text!r}{context}: {error}") from error


class PandasReader(Reader):
    """Reads the columns of a pandas frame, and copies them only to apply a subset."""

    engine: ArrayEngine

    def __init__(
        self, frame: pd.DataFrame, request: Request, thresholds: Thresholds | None = None
    ) -> None:
        super().__init__(request, get_column_names(frame), thresholds, len(frame))
        if not len(frame):
            raise ValueError("data has no rows.")
        self.frame = frame
        self._reject_frequency_table()
        self._subset_mask: Array | None = None
        self.engine = ArrayEngine(self._get_column, frame.index)
        if request.needs_full_design:
            roles = {option: self._read_term(term) for option, term in request.roles.items()}
            self.sample_metadata = SampleMetadata(stratum_sizes=count_units(roles, self.names))
        if request.subset is not None:
            self._subset_mask = self._build_subset_mask(convert_from_r(request.subset))
            if not self._subset_mask.any():
                raise ValueError("subset leaves no rows.")
            self.engine = ArrayEngine(self._get_column, frame.index[self._subset_mask])

    def iter_tests(self) -> Iterator[tuple[EncodedRows, pd.Series]]:
        rows, rule = self._read_shared_columns(), self.request.rule
        for term in self.request.indexes:
            if self.thresholds is None:
                yield rows, self._read_term(term, rule)
            else:
                score, name = self._read_term(term), self.names.indexes[0]
                yield (
                    rows,
                    pd.Series(self.thresholds.compute_column_levels(score, name, rule), copy=False),
                )

    def read_jointly(self, *, scores: bool) -> tuple[EncodedRows, list[pd.Series | RecodedScore]]:
        rows, rule = self._read_shared_columns(), self.request.rule
        terms = self.request.indexes
        score_count = scores * (len(terms) - self.request.truth_count)
        return rows, [
            self._read_score(term) if index < score_count else self._read_term(term, rule)
            for index, term in enumerate(terms)
        ]

    def _read_shared_columns(self) -> EncodedRows:
        """Read the reference, group and design columns, which all index tests share."""
        rule = self.request.rule
        columns = {
            role: self._read_term(term, rule if role == "r" else None)
            for role, term in self.request.get_shared_terms().items()
        }
        return read_rows(columns, self.names, rule, self.sample_metadata)

    def _read_head(self, row_count: int) -> pd.DataFrame:
        head = self.frame if len(self.frame) <= row_count else self.frame.iloc[:row_count]
        if self.columns is self.frame.columns:
            return head
        return head.reset_index([name for name in self.columns if name not in head.columns])

    def _get_column(self, name: Any) -> pd.Series:
        """Return the subset's rows of the column or index level `name`."""
        if name not in self.frame.columns:
            return self._align_and_subset(self.frame.index.get_level_values(name))
        column: pd.Series | pd.DataFrame = self.frame[name]
        if isinstance(column, pd.DataFrame):
            raise ValueError(f"The data have {column.shape[1]} columns named {name!r}. Keep one.")
        return column if self._subset_mask is None else normalize_dtype(column)[self._subset_mask]

    def _align_and_subset(self, values: object) -> pd.Series:
        """Return the subset's rows of an array-like that is as long as the whole frame."""
        column = align_to_index(convert_from_r(values), self.frame.index)
        return column if self._subset_mask is None else column[self._subset_mask]

    def _read_term(self, term: Any, rule: LabelRule | None = None) -> pd.Series:
        """Return the values of `term` in the subset. An expression that is a test takes `rule`."""
        if not is_name(term):
            return self._align_and_subset(term)
        if isinstance(node := self._parse_term(term), ColumnReference):
            return self._get_column(node.name)
        with add_term_to_errors(term):
            return self.engine.to_series(Evaluator(node, self.engine, rule).evaluate_outcome())

    def _read_score(self, term: Any) -> pd.Series | RecodedScore:
        """Return the values of the score `term`, with the states of any indeterminate rows."""
        if not is_name(term) or isinstance(node := self._parse_term(term), ColumnReference):
            return self._read_term(term)
        with add_term_to_errors(term):
            values = Evaluator(node, self.engine, self.request.rule).evaluate_score()
            column, *states = (self.engine.to_series(value) for value in values)
        return RecodedScore(column, *states) if states else column

    def _build_subset_mask(self, subset: Any) -> Array:
        """Return the boolean row mask of an expression, a mask, or a collection of index labels."""
        if isinstance(subset, str):
            return np.asarray(self._evaluate_subset(subset).is_true)
        if not pd.api.types.is_list_like(subset):
            raise TypeError(f"subset must be a condition, a mask or index labels; got {subset!r}.")
        index = self.frame.index
        values = pd.Series(list(subset) if isinstance(subset, set) else subset)
        is_boolean = pd.api.types.infer_dtype(values.dropna()) == "boolean"
        if is_boolean or (len(values) == len(index) > 2 and values.dropna().isin([0, 1]).all()):
            return align_to_index(subset, index).astype("boolean").to_numpy(bool, na_value=False)
        if len(absent := values[~values.isin(index)]):
            raise ValueError(f"subset lists {format_values(absent[:9])}, not in the data's index.")
        return index.isin(values)


def get_column_names(frame: pd.DataFrame) -> Collection[Hashable]:
    """Return the names of the index levels, which also serve as columns, and of the columns."""
    levels = [name for name in frame.index.names if name is not None and name not in frame.columns]
    return dict.fromkeys([*levels, *frame.columns]) if levels else frame.columns


def build_empty_frame(*arrays: Any) -> pd.DataFrame:
    """Return a frame with no columns and the index of `arrays`, for a call that has no `data`."""
    for array in arrays:
        if is_name(array):
            raise TypeError(f"{array!r} is not an array. To name a column, also pass data=.")
    if len(lengths := sorted({len(array) for array in arrays})) > 1:
        raise ValueError(f"The tests must have the same length; got {format_values(lengths)}.")
    indexes = (array.index for array in arrays if isinstance(array, pd.Series | pd.DataFrame))
    return pd.DataFrame(index=next(indexes, pd.RangeIndex(lengths[0])))
