"""Encode an index test or a score as integer levels: by state, by rank or by threshold."""

from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from dilstat.inputs.expressions.evaluation import Evaluator
from dilstat.inputs.expressions.matching import has_levels, rank_levels
from dilstat.inputs.expressions.syntax import ColumnReference
from dilstat.inputs.expressions.values import ArrayEngine, Mask, Numbers, Vector
from dilstat.inputs.frames.columns import RecodedScore, StateColumn, normalize_dtype, read_numbers
from dilstat.inputs.labels.order import check_order
from dilstat.inputs.labels.rule import LabelRule
from dilstat.inputs.labels.values import LabelEncoding, parse_number, to_key
from dilstat.inputs.limits import MAX_THRESHOLDS, check_limit
from dilstat.inputs.text import format_values
from dilstat.numerics.arrays import Array
from dilstat.numerics.tolerances import FLOAT32_TOLERANCE, THRESHOLD_TOLERANCE
from dilstat.sampling.records import EXCLUDED, MISSING
from dilstat.tables.axes import STATES, State
from dilstat.tables.count_table import iter_chunks
from dilstat.tables.joint import match_term

OPPOSITE_DIRECTIONS = {">=": "<", ">": "<=", "<=": ">", "<": ">="}
# The lowest codes of a score are for rows that have no score, but one of these states.
UNSCORED = (State.MISSING, State.RECODED_NEGATIVE, State.RECODED_POSITIVE, State.INDETERMINATE)
SCORED = len(UNSCORED)  # the first code of a row that has a score


class EncodedTest(NamedTuple):
    """A binary test or a score as one code per record, with lookup tables by code."""

    name: str
    encoding: LabelEncoding
    codes: Array  # shape (records,)
    states: Array  # each code's State
    levels: Array  # each code's level from 0, or LACKING or LEFT_OUT
    values: Array | None = None  # for a score, the value to display for each level


def encode_test(column: StateColumn) -> EncodedTest:
    """Return a binary test with its states as codes, and the levels 0 and 1."""
    states = np.array(STATES[: column.states.max() + 1], np.int8)
    levels = np.where(states < State.ZERO_WEIGHT, states % 2, EXCLUDED)
    levels[states == State.MISSING] = MISSING
    return EncodedTest(column.name, column.reading, column.states, states, levels.astype(np.int8))


def check_direction(direction: object) -> str:
    """Return `direction`, the comparison with a threshold that makes a score positive."""
    if not isinstance(direction, str) or direction not in OPPOSITE_DIRECTIONS:
        raise ValueError(
            f"direction must be one of {format_values(OPPOSITE_DIRECTIONS)}, as in 'a row is "
            f"positive when its score is >= the threshold'; got {direction!r}."
        )
    return direction


def resolve_directions(direction: object, names: Sequence[str]) -> list[str]:
    """Return each score's direction, from one for all or a mapping whose default is ">="."""
    if not isinstance(direction, Mapping):
        return [check_direction(direction)] * len(names)
    by_name = {match_term(key, names): value for key, value in direction.items()}
    if None in by_name:
        raise ValueError(
            f"direction names {format_values(direction)}, but the scores are "
            f"{format_values(names)}."
        )
    return [check_direction(by_name.get(name, ">=")) for name in names]


class Score(NamedTuple):
    """A score's number in each record, before it is ranked."""

    name: str
    direction: str
    numbers: Array  # shape (records,)
    statuses: Array | None  # each record's index in UNSCORED, or SCORED; None if all are SCORED
    labels: Array | None  # the levels of an ordered category, which `numbers` index

    @classmethod
    def read(
        cls, column: pd.Series | RecodedScore, name: str, rule: LabelRule, direction: str
    ) -> Score:
        """Return the score in a column of numbers, numeric text or ordered categories."""
        if isinstance(column, RecodedScore):
            marks = column.states.to_numpy()
            score = cls.read(column.column, name, rule, direction)
            return score._mask_unscored([marks == state for state in UNSCORED])
        column = normalize_dtype(column)
        if isinstance(column.dtype, pd.CategoricalDtype) and column.dtype.ordered:
            labels, numbers = column.dtype.categories.to_numpy(object), column.array.codes
            actions = rule.match_actions(name, labels.tolist())
            check_order(name, labels.tolist(), set(column.unique()), rule, in_test=True)
            by_level = [UNSCORED.index(action.value) if action else SCORED for action in actions]
            by_level.append(UNSCORED.index(State.MISSING))  # a missing value has the code -1
            return cls(name, direction, numbers, np.array(by_level, np.int8)[numbers], labels)
        if column.dtype.kind in "mM":
            raise ValueError(f"{name!r} holds dates or durations. Convert it to numbers of days.")
        evaluation = _build_evaluation(column, name, rule)
        numbers = evaluation.evaluate_numbers()
        score = cls(name, direction, numbers.values, None, None)
        return score._mask_unscored(_get_unscored_masks(evaluation, numbers))

    def _mask_unscored(self, masks: Sequence[Mask]) -> Score:
        """Return the score with the records in `masks[i]` set to the state `UNSCORED[i]`."""
        statuses = self.statuses
        for status, mask in enumerate(masks):
            if mask is not None and (rows := np.asarray(mask)).any():
                statuses = np.full(len(rows), SCORED, np.int8) if statuses is None else statuses
                statuses[rows] = status
        return self._replace(statuses=statuses)

    def aggregate_by_class(self, classes: Array) -> tuple[Score, Array, Array]:
        """Return the score, class and row count of each distinct (class, status, number), sorted.

        Sorting each class's numbers is several times faster than ranking every row.
        """
        width = SCORED + 1
        keys = classes if self.statuses is None else classes.astype(np.int8) * width + self.statuses
        numbers, counts, distinct_keys = [], [], np.flatnonzero(np.bincount(keys))
        for key in distinct_keys:
            values = self.numbers[keys == key]
            values.sort()
            has_score = self.statuses is None or key % width == SCORED
            starts = (
                np.flatnonzero(np.append(True, values[1:] != values[:-1])) if has_score else [0]
            )
            numbers.append(values if len(starts) == len(values) else values[starts])
            counts.append(np.diff(starts, append=len(values)))
        keys = distinct_keys.astype(np.int8).repeat(list(map(len, counts)))
        classes, statuses = (keys, None) if self.statuses is None else np.divmod(keys, width)
        score = self._replace(numbers=np.concatenate(numbers), statuses=statuses)
        return score, classes, np.concatenate(counts, dtype=float)

    def encode(self, *, has_sorted_runs: bool = False) -> EncodedTest:
        """Return the score with a level for each distinct number, from most negative to positive.

        If the numbers are a few sorted runs, `has_sorted_runs` lets a stable sort merge them.
        """
        has_score = None if self.statuses is None else self.statuses == SCORED
        numbers = self.numbers if has_score is None else self.numbers[has_score]
        order = numbers.argsort(kind="stable" if has_sorted_runs else None)
        values, is_first = numbers[order], np.ones(len(order), bool)
        np.not_equal(values[1:], values[:-1], out=is_first[1:])
        values = values if is_first.all() else values[is_first]
        codes = np.empty(len(order), np.int32)
        codes[order] = is_first.cumsum(dtype=np.int32) + (SCORED - 1)
        has_status = np.zeros(SCORED + 1, bool)
        if self.statuses is not None:
            has_status[self.statuses] = True
            codes, ranks = self.statuses.astype(np.int32), codes
            codes[has_score] = ranks

        # Rows recoded as negative or positive get an extra level below or above every score.
        below = int(has_status[UNSCORED.index(State.RECODED_NEGATIVE)])
        above = int(has_status[UNSCORED.index(State.RECODED_POSITIVE)])
        levels = np.arange(below - SCORED, below + len(values), dtype=np.int32)
        extremes = np.array([-np.inf, np.inf])
        if self.direction.startswith("<"):
            levels[SCORED:] = levels[: SCORED - 1 : -1].copy()
            values, extremes = values[::-1], -extremes
        if self.labels is not None:
            values, extremes = self.labels[values], np.array(["(negative)", "(positive)"], object)
        levels[:SCORED] = MISSING, 0, below + len(values), EXCLUDED
        if below or above:
            values = np.concatenate([extremes[:below], values, extremes[1:][:above]])
        states = np.zeros(len(levels), np.int8)
        states[:SCORED] = UNSCORED
        encoding = LabelEncoding((), self.direction, None)
        return EncodedTest(self.name, encoding, codes, states, levels, values)


@dataclass(frozen=True)
class Thresholds:
    """The thresholds of a score: sorted numbers, or the names of levels of an ordered category."""

    values: Array  # as displayed, without floating-point noise
    edges: Array  # as compared, so that a score ties with the rounded and the original threshold
    direction: str
    ranks: dict[Hashable, int] = field(default_factory=dict)  # of level names; set on evaluation

    @classmethod
    def from_arguments(cls, thresholds: Any, direction: str) -> Thresholds:
        """Validate and deduplicate the arguments `thresholds` and `direction`."""
        check_direction(direction)
        size = len(thresholds) if isinstance(thresholds, range) else int(np.size(thresholds))
        check_limit(size, MAX_THRESHOLDS, "thresholds", "Use quantiles of the score.")
        texts = [x.strip() for x in np.ravel(thresholds).tolist() if isinstance(x, str)]
        if len(texts) == size and None in map(parse_number, texts):
            levels = list({to_key(text): text for text in texts}.values())
            return cls(np.array(levels, object), np.array([]), direction)
        numbers = np.unique(read_numbers(pd.Series(np.ravel(thresholds)), "thresholds"))
        if not len(numbers) or np.isnan(numbers).any():
            raise ValueError(f"thresholds must be one or more numbers; got {thresholds!r}.")
        rounded = _round_thresholds(numbers)
        variants = pd.Series(np.append(numbers, rounded)).groupby(np.tile(rounded, 2))
        edges = variants.min() if direction in (">=", "<") else variants.max()
        return cls(edges.index.to_numpy(), edges.to_numpy(), direction)

    @property
    def edge_operator(self) -> str:
        """The comparison, ">=" or ">", under which a score lies above an edge."""
        return ">=" if self.direction in (">=", "<") else ">"

    def compute_levels(
        self, score: Evaluator, count_edges: Callable[[Numbers, Array], Vector] | None = None
    ) -> Vector:
        """Return each row's index in UNSCORED, or SCORED plus the number of edges below its score.

        A query engine passes its own `count_edges(numbers, edges)`.
        """
        edges, column = self.edges, score.evaluate()
        if not len(edges) or has_levels(score.coercer, column, self.values.tolist()):
            numbers, ranks = rank_levels(score.coercer, column, self.values.tolist())
            self.ranks.update(zip(self.values, ranks, strict=True))
            edges = np.sort(ranks).astype(float)
        else:
            numbers = score.coercer.to_numbers(column)
        levels = (count_edges or self._count_edges_below)(numbers, edges) + SCORED
        for level, mask in enumerate(_get_unscored_masks(score, numbers)):
            levels = levels if mask is None else score.engine.where(mask, level, levels)
        return levels

    def compute_column_levels(self, column: pd.Series, name: str, rule: LabelRule) -> Array:
        """Return `compute_levels` for a pandas column."""
        return np.asarray(self.compute_levels(_build_evaluation(column, name, rule)))

    def _count_edges_below(self, score: Numbers, edges: Array) -> Array:
        """Return how many of the sorted `edges` each row's score lies above, as int16."""
        # Compare in the score's precision, so that a float32 0.1 ties with the threshold 0.1.
        with np.errstate(over="ignore"):
            edges = edges.astype(f"float{score.bits}")
        counts = np.empty(len(score.values), np.int16)
        for chunk in iter_chunks(len(counts)):
            values = score.values[chunk].astype(edges.dtype, copy=False)
            counts[chunk] = edges.searchsorted(
                values, "left" if self.edge_operator == ">" else "right"
            )
        return counts


def _build_evaluation(column: pd.Series, name: str, rule: LabelRule) -> Evaluator:
    """Return the evaluation of one pandas column as an expression, under the label `rule`."""
    return Evaluator(ColumnReference(name), ArrayEngine(lambda _: column, column.index), rule)


def _get_unscored_masks(score: Evaluator, numbers: Numbers) -> list[Mask]:
    """Return a row mask, or None, for each state in UNSCORED. Later masks take precedence."""
    recoded = map(numbers.recoded.get, (False, True))
    return [score.engine.get_missing_mask(numbers), *recoded, score.coercer.dropped]


def _round_thresholds(thresholds: Array) -> Array:
    """Remove floating-point noise from sorted thresholds: 0.7000000000000001 is 0.7, 2e-16 is 0."""
    values = thresholds.astype(str).astype(float)  # a float32 0.7 becomes the float64 0.7
    rounded = np.array([float(f"{value:.10g}") for value in values])
    finite = np.where(np.isfinite(values), values, 0)
    gaps = abs(np.diff(finite, prepend=np.inf, append=np.inf))
    # A threshold must not move materially towards its neighbour.
    max_shift = FLOAT32_TOLERANCE * np.minimum(gaps[1:], gaps[:-1])
    tolerance = np.minimum(THRESHOLD_TOLERANCE * abs(finite).max(), max_shift)
    tolerance = np.maximum(tolerance, 4 * np.spacing(abs(finite)))
    is_zero = (rounded != values) & (abs(values) <= tolerance)
    with np.errstate(invalid="ignore"):
        is_close = abs(rounded - values) <= tolerance
    return np.where(is_zero, 0.0, np.where(is_close, rounded, values))
