"""Apply the label options to each column, and then validate their use across all columns."""

from collections import defaultdict
from collections.abc import Hashable, Iterable, Mapping, Sequence
from itertools import compress
from typing import Any, NamedTuple

import pandas as pd

from dilstat.inputs.labels.column import LabelColumn, NamedLabels, check_case, format_label_option
from dilstat.inputs.labels.values import (
    BINARY_KEYS,
    NEGATIVE_KEY,
    PASS_FAIL,
    POSITIVE_KEY,
    IndeterminateAction,
    LabelEncoding,
    get_label_keys,
    parse_number,
    to_canonical_key,
    to_key,
)
from dilstat.inputs.text import (
    format_row_count,
    format_values,
    is_blank,
    join_items,
    match_name,
    normalize_value,
)
from dilstat.messages.language import PLACEHOLDER, format_arguments, format_literal
from dilstat.tables.axes import State

# An option is held as a dict by scope: the name of one column, or _ALL_COLUMNS.
_ALL_COLUMNS = None


class _InferredLabel(NamedTuple):
    """A label that was classified by elimination, because the other class was named."""

    canonical_key: str
    description: str
    is_confirmed: bool  # whether its column also holds the named label
    is_shared: bool  # whether the options imply the same remaining label in every column


class LabelRule:
    """The options `positive`, `negative`, `indeterminate` and `missing` of one model.

    It records each column that it reads, so that `check_usage` can reject an option that matched
    nothing or is ambiguous. "Key" and "canonical key" are defined in `labels.values`.
    """

    def __init__(
        self,
        positive: object = None,
        negative: object = None,
        indeterminate: Mapping[Any, Any] | None = None,
        missing: str = "adjust",
    ) -> None:
        if missing not in ("adjust", "drop", "raise"):
            raise ValueError(f"missing must be 'adjust', 'drop' or 'raise'; got {missing!r}.")
        self.missing = missing
        self.has_subset = False  # if so, a label that matches nothing may be in the other rows
        self.level_orders: dict[str, str] = {}  # of the columns that were read as ranks
        self._options = {"positive": positive, "negative": negative, "indeterminate": indeterminate}
        self._positive, self._negative = _split_by_scope(positive), _split_by_scope(negative)
        self._classes = {"positive": self._positive, "negative": self._negative}
        self._actions = _parse_actions(indeterminate)
        for option, scopes in self._classes.items():
            for labels in scopes.values():
                _parse_labels(option, labels)

        # The record of what has been read.
        self._columns: dict[str, None] = {}  # an ordered set of all that the tests use
        self._binary_columns: dict[str, set[str]] = {}  # each one's canonical keys
        self._pass_fail_columns: list[str] = []
        self._matched_keys: dict[tuple[str, Hashable], set[str]] = defaultdict(set)  # by scope too
        self._inferred_labels: dict[_InferredLabel, None] = {}
        self._unnamed_negatives: dict[str, dict[str, object]] = {}  # by column and canonical key
        self._one_is_positive: list[tuple[str, bool]] = []  # for columns that hold 0 and 1
        # For an indeterminate key of all columns: a test that holds it, and a score that may.
        self._test_by_key: dict[str, str] = {}
        self._score_by_key: dict[str, str] = {}

    def reject_options(self, subject: str) -> None:
        """Raise if any option is set, for data without labels. `subject` is like "An array has"."""
        names = [name for name, value in self._options.items() if value is not None]
        if self.missing == "raise":
            names.append("missing")
        if names:
            raise ValueError(
                f"{subject} no labels, but positive, negative, indeterminate and missing need "
                f"labels. Leave out {' and '.join(names)}."
            )

    def check_missing(self, name: str, count: float) -> None:
        """Raise if the column `name` is missing in `count` > 0 rows, under missing="raise"."""
        if count and self.missing == "raise":
            raise ValueError(
                f"{name!r} is missing in {format_row_count(count)}. Pass missing='adjust' to allow "
                "for them, or missing='drop' to leave them out."
            )

    def is_indeterminate(self, label: object) -> bool:
        """Return whether `indeterminate` names `label` for any column."""
        return any(to_key(label) in actions for actions in self._actions.values())

    def is_named(self, name: str, option: str | None = None) -> bool:
        """Return whether `option`, or by default either class's option, names the column `name`."""
        options = [self._classes[option]] if option else self._classes.values()
        return any(_find_scope(name, scopes) is not _ALL_COLUMNS for scopes in options)

    def get_actions(self, name: str) -> dict[str, IndeterminateAction]:
        """Return the action for each indeterminate key of the column `name`, and record its use."""
        self._columns[name] = None
        shared = self._actions.get(_ALL_COLUMNS, {})
        return shared | self._actions.get(_find_scope(name, self._actions), {})

    def match_actions(
        self, name: str, values: Sequence[object]
    ) -> list[IndeterminateAction | None]:
        """Return the action, or None, for each of the `values` that occur in the column `name`."""
        matches: list[IndeterminateAction | None] = [None] * len(values)
        if actions := self.get_actions(name):
            for index, value in enumerate(values):
                for key in () if is_blank(value) else get_label_keys(value) & actions.keys():
                    matches[index] = actions[key]
                    self._matched_keys["indeterminate", self._find_action_scope(name, key)].add(key)
        return matches

    def record_score_codes(
        self, name: str, codes: Iterable[object], low: float, high: float
    ) -> None:
        """Record the indeterminate `codes` in a score whose other values span `low` to `high`."""
        for key in map(to_key, codes):
            code, span = parse_number(key), high - low
            is_shared = self._find_action_scope(name, key) is _ALL_COLUMNS
            if is_shared and code is not None and low - span <= code <= high + span:
                self._score_by_key[key] = name

    def get_named_labels(self, name: str) -> NamedLabels:
        """Return the labels that are named for the column `name`, or else for all columns."""
        positive, negative = (x.get(_find_scope(name, x)) for x in self._classes.values())
        is_rest = isinstance(negative, str) and to_key(negative) == "rest"
        return NamedLabels(
            _parse_labels("positive", positive),
            _parse_labels("negative", None if is_rest else negative),
            is_rest,
        )

    def read(
        self,
        name: str,
        values: Sequence[object],
        counts: Sequence[float],
        *,
        is_condition: bool = False,
    ) -> LabelEncoding:
        """Return the state of each of a column's distinct `values`, which occur in `counts` rows.

        A `condition` such as ``score > 0.5`` defines its own positive class, so only labels that
        are given under its name apply to it.
        """
        values = [value if count else None for value, count in zip(values, counts, strict=True)]
        applied = [value if isinstance(value, IndeterminateAction) else None for value in values]
        actions = applied if is_condition else self._match_test_actions(name, values)
        mask = [not (action or is_blank(x)) for x, action in zip(values, actions, strict=True)]
        column = LabelColumn(name, compress(zip(values, counts, strict=True), mask))
        self._binary_columns[name] = set() if is_condition else column.canonical_keys
        named = self._select_labels(column, is_condition)
        for scopes in filter(None, self._classes.values() if any(named) else ()):
            constants = _to_list(scopes.get(_find_scope(name, scopes)))
            check_case(name, compress(values, mask), constants)
        if any(applied) and (NEGATIVE_KEY in named.positive or POSITIVE_KEY in named.negative):
            raise ValueError(f"indeterminate cannot apply to {name!r} reversed. Reverse its text.")

        positives, inferred = column.split_classes(named)
        negatives = column.labels.keys() - positives
        self._unnamed_negatives[name] = {
            to_canonical_key(key): column.labels[key]
            for key in sorted(negatives - column.resolve_keys(named.negative))
            if named.rest or (key.startswith("-") and parse_number(key) is not None)
        }
        for key in sorted(inferred):
            label = _InferredLabel(
                to_canonical_key(key),
                f"{column.describe_labels([key])} in {name!r}",
                is_confirmed=bool(positives and negatives),
                is_shared=not (self.is_named(name) or named.rest),
            )
            self._inferred_labels[label] = None
        if column.labels.keys() >= BINARY_KEYS and not (is_condition or self.is_named(name)):
            self._one_is_positive.append((name, POSITIVE_KEY in positives))

        states = [action.value if action else State.MISSING for action in actions]
        for index in compress(range(len(values)), mask):
            states[index] = State(to_key(values[index]) in positives)
        return LabelEncoding(
            tuple(states),
            _format_class([column.labels[key] for key in positives] or named.positive.values()),
            _format_class([column.labels[key] for key in negatives] or named.negative.values()),
        )

    def check_usage(self, index_names: Sequence[str] = ()) -> None:
        """Raise if an option is unused or ambiguous. Call it after every test has been read."""
        self._check_scopes()
        self._check_inferred_labels()
        self._check_labels_matched()
        self._check_columns_agree(index_names)

    def check_truth_labels(self, name: str) -> None:
        """Raise if a label that only the truth `name` holds is negative without being named."""
        shared = set().union(*(x for other, x in self._binary_columns.items() if other != name))
        if labels := [x for key, x in self._unnamed_negatives[name].items() if key not in shared]:
            argument = format_arguments(indeterminate={name: {labels[0]: "drop"}})
            raise ValueError(
                f"Only the truth column {name!r} holds {format_values(labels)}, which may be "
                "negative or mean not audited. Exclude a label that means not audited, as in "
                f"{argument}. If they are negative, list every negative label in negative=."
            )

    def _find_action_scope(self, name: str, key: str) -> Hashable:
        """Return the scope of the `indeterminate` entry that covers `key` in the column `name`."""
        scope = _find_scope(name, self._actions)
        return scope if key in self._actions.get(scope, ()) else _ALL_COLUMNS

    def _match_test_actions(
        self, name: str, values: Sequence[object]
    ) -> list[IndeterminateAction | None]:
        """Return `match_actions` for a binary test, and record the shared keys that it holds."""
        actions = self.match_actions(name, values)
        for key in map(to_key, compress(values, actions)):
            if self._find_action_scope(name, key) is _ALL_COLUMNS:
                self._test_by_key[key] = name
        return actions

    def _select_labels(self, column: LabelColumn, is_condition: bool) -> NamedLabels:
        """Return the named labels if they apply to `column`, and otherwise no labels."""
        name, named = column.name, self.get_named_labels(column.name)
        keys_by_option = {"positive": named.positive, "negative": named.negative}
        all_keys = keys_by_option | {"indeterminate": self.get_actions(name)}
        for key, label in (*named.positive.items(), *named.negative.items()):
            if len(options := [option for option in all_keys if key in all_keys[option]]) > 1:
                raise ValueError(f"{label!r} is given both as {options[0]} and as {options[1]}.")
        if not any(named) and column.labels and column.labels.keys() <= PASS_FAIL:
            self._pass_fail_columns.append(name)
            return NamedLabels({"pass": "pass"}, {"fail": "fail"})
        if not any(named) or (is_condition and not self.is_named(name)):
            return NamedLabels()
        applies = self.is_named(name) or column.should_use(named, has_positive=bool(self._positive))
        for option, keys in keys_by_option.items():
            matches = {key for key in keys if column.resolve_keys([key]) <= column.labels.keys()}
            self._matched_keys[option, _ALL_COLUMNS] |= matches
        if applies and named.rest:
            self._matched_keys["negative", _ALL_COLUMNS].add("rest")
        return named if applies else NamedLabels()

    def _check_scopes(self) -> None:
        """Raise if an option names a column from which no labels were read."""
        options: dict[str, Mapping[Hashable, object]] = {**self._classes}
        for option, scopes in (options | {"indeterminate": self._actions}).items():
            columns = self._columns if scopes is self._actions else self._binary_columns
            used = {_find_scope(name, scopes) for name in columns}
            for scope in scopes.keys() - used - {_ALL_COLUMNS}:
                raise ValueError(
                    f"{option} names the column {scope!r}, but labels are read only from "
                    f"{format_values(columns)}."
                )

    def _check_inferred_labels(self) -> None:
        """Raise unless elimination left one label, which some column holds with the named one."""
        labels = self._inferred_labels
        confirmed = {label.canonical_key for label in labels if label.is_confirmed}
        shared = {label.canonical_key for label in labels if label.is_shared}
        ambiguous = [
            label.description
            for label in labels
            if label.canonical_key not in confirmed or (label.is_shared and len(shared) > 1)
        ]
        if ambiguous:
            option, other = ("positive", "negative") if self._positive else ("negative", "positive")
            raise ValueError(
                f"{format_arguments(**{option: self._options[option]})} would leave these to count "
                f"as {other}: {join_items(ambiguous, 20)}. Name the labels of each class with "
                "positive= and negative=, which take several, and exclude any that is neither "
                f"with {format_arguments(indeterminate={PLACEHOLDER: 'drop'})}."
            )

    def _check_labels_matched(self) -> None:
        """Raise if the labels of an option match no value in any column."""
        has_rest = "rest" in self._matched_keys["negative", _ALL_COLUMNS]
        for option, class_key in (("positive", POSITIVE_KEY), ("negative", NEGATIVE_KEY)):
            labels = _parse_labels(option, self._classes[option].get(_ALL_COLUMNS))
            matched = self._matched_keys[option, _ALL_COLUMNS]
            absent = [x for x in labels if x not in matched and to_canonical_key(x) != class_key]
            if not absent or (self.has_subset and option == "negative"):
                continue
            # Under "rest", a misspelt positive label would silently make its rows negative.
            is_misspelt = has_rest and not self.has_subset and None in map(parse_number, absent)
            if is_misspelt or len(absent) == len(labels):
                raise ValueError(
                    f"{format_label_option(option, map(labels.get, absent))} is not a value of any "
                    "test's column, or has none to apply to. Correct it, or leave it out."
                )
        for scope, actions in self._actions.items():
            if not (self._matched_keys["indeterminate", scope] or self.has_subset):
                columns = self._columns if scope is _ALL_COLUMNS else [scope]
                raise ValueError(
                    f"indeterminate applies to nothing: no test meets {format_values(actions)} in "
                    f"{format_values(columns)}. Correct it, or leave it out."
                )

    def _check_columns_agree(self, index_names: Sequence[str]) -> None:
        """Raise if one label may have different meanings in two columns."""
        for name in self._pass_fail_columns:
            if others := [x for x, keys in self._binary_columns.items() if keys - PASS_FAIL]:
                raise ValueError(
                    f"{name!r} holds pass and fail, and {others[0]!r} holds other labels, so "
                    "either word could be positive. Pass positive='pass' or positive='fail'."
                )
        for key in self._score_by_key.keys() & self._test_by_key.keys():
            test, score = self._test_by_key[key], self._score_by_key[key]
            example = {test: {parse_number(key): self._actions[_ALL_COLUMNS][key].name}}
            if test != score:
                raise ValueError(
                    f"indeterminate names {key}, which is a label of {test!r} but could be an "
                    f"ordinary value of {score!r}. Say which columns it is for, as in "
                    f"{format_arguments(indeterminate=example)}."
                )
        binary, graded = (
            [name for name, flag in self._one_is_positive if flag == value and name in index_names]
            for value in (True, False)
        )
        if binary and graded:
            raise ValueError(
                f"1 is negative in {graded[0]!r}, but would be positive in {binary[0]!r}, which "
                "holds only 0 and 1. Give a label for each column, as in "
                f"{format_arguments(positive={graded[0]: PLACEHOLDER, binary[0]: PLACEHOLDER})}."
            )


def _split_by_scope(option: object) -> dict[Hashable, object]:
    """Return the value of `positive` or `negative` as a dict by column name or _ALL_COLUMNS."""
    if isinstance(option, Mapping):
        return dict(option)
    return {} if option is None else {_ALL_COLUMNS: option}


def _find_scope(name: str, scopes: Mapping[Hashable, object]) -> Hashable:
    """Return the key of `scopes` that matches the column `name`, or else _ALL_COLUMNS."""
    if not scopes:
        return _ALL_COLUMNS
    return match_name(name, [scope for scope in scopes if scope is not _ALL_COLUMNS])


def _to_list(labels: Any) -> list[Any]:
    """Return one label, or a list-like of labels, as a list."""
    is_list = pd.api.types.is_list_like(labels) and not isinstance(labels, Mapping)
    return list(labels) if is_list else [labels]


def _parse_labels(option: str, value: object) -> dict[str, object]:
    """Return the one or more labels in `value` by key. Raise if one is blank or not a scalar."""
    if value is None:
        return {}
    labels = _to_list(value)
    if not labels or any(not pd.api.types.is_scalar(x) or is_blank(x) for x in labels):
        raise ValueError(
            f"{option} must be a label or several, for all columns or by column as in "
            f"{format_arguments(**{option: {'grade': [2, 3]}})}; got {format_literal(value)}."
        )
    return {to_key(label): normalize_value(label) for label in labels}


def _parse_actions(indeterminate: object) -> dict[Hashable, dict[str, IndeterminateAction]]:
    """Return the option `indeterminate` as actions by scope, and then by label key."""
    error = ValueError(
        "indeterminate must map each label to 'drop', 'positive' or 'negative', as in "
        f"{format_literal({'invalid': 'drop'})}, or each column to such a mapping; got "
        f"{format_literal(indeterminate)}."
    )
    if not isinstance(indeterminate, Mapping | None):
        raise error
    actions: dict[Hashable, dict[str, IndeterminateAction]] = {}
    for key, value in (indeterminate or {}).items():
        scope, names = (key, value) if isinstance(value, Mapping) else (_ALL_COLUMNS, {key: value})
        for label, name in names.items():
            is_action = isinstance(name, str) and name in IndeterminateAction.__members__
            if is_blank(label) or not is_action:
                raise error
            actions.setdefault(scope, {})[to_key(label)] = IndeterminateAction[name]
    return actions


def _format_class(labels: Iterable[object]) -> str | None:
    """Return up to four of a class's labels as sorted text for a summary, or None if empty."""
    texts = (format_literal(label) if type(label) is bool else str(label) for label in labels)
    return join_items(sorted(texts), 4) or None
