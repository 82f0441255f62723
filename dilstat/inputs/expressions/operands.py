"""Coercion of an expression's operands to booleans and numbers, under the user's label rule."""

import math
from collections.abc import Collection, Iterable, Mapping
from dataclasses import replace
from itertools import compress
from typing import Any

from dilstat.inputs.expressions.arithmetic import compare_numbers
from dilstat.inputs.expressions.values import (
    Condition,
    Engine,
    Labels,
    Mask,
    Numbers,
    Value,
    Vector,
    merge_masks,
    subtract_mask,
)
from dilstat.inputs.frames.columns import build_non_numeric_error
from dilstat.inputs.labels.order import check_order
from dilstat.inputs.labels.rule import LabelRule
from dilstat.inputs.labels.values import (
    BINARY_KEYS,
    PASS_FAIL,
    IndeterminateAction,
    ValueLabel,
    get_label_keys,
    map_canonical_keys,
    parse_number,
    to_key,
)
from dilstat.messages.language import format_formula_term
from dilstat.tables.axes import State


class OperandCoercer:
    """Coerces the operands of one expression, and records the rows that `indeterminate` affects.

    Parameters
    ----------
    rule
        The user's label options if the expression is a test. With None, only the built-in labels
        apply.
    compared_labels
        By column name, the normalized labels that the expression tests for equality. The
        `indeterminate` option does not apply to them.

    Attributes
    ----------
    dropped, recoded
        The rows that `indeterminate` drops, and those that it recodes as positive or negative.
    recoded_scores
        The recoded rows that have no numeric value, by class (True for positive).
    imputed_count
        The number of comparisons whose result was imputed in such rows.
    """

    def __init__(
        self, engine: Engine, rule: LabelRule | None, compared_labels: Mapping[str, Collection[str]]
    ) -> None:
        self.engine, self.compared_labels = engine, compared_labels
        self.is_test = rule is not None
        self.rule = rule or LabelRule()
        self.dropped: Mask = None
        self.recoded: Mask = None
        self.recoded_scores: dict[bool, Mask] = {}
        self.imputed_count = 0

    def to_condition(self, value: object) -> Condition:
        """Return `value` as booleans: true for a positive label, and false for a negative one."""
        if isinstance(value, Condition):
            return value
        if not isinstance(value, Numbers | Labels):
            raise ValueError(
                "each side of 'and', 'or' and 'not' must be true or false in each row."
            )
        name = value.display_name
        column = value if isinstance(value, Labels) else self.to_labels(value, name)
        rule = self.rule if value.name else LabelRule()
        states = rule.read(name, column.labels, [math.nan] * len(column.labels)).states

        def mask_states(*selected: State) -> Any:
            return self.engine.mask_labels(column, [state in selected for state in states])

        if State.INDETERMINATE in states:
            self.dropped = merge_masks(self.dropped, mask_states(State.INDETERMINATE))
        if recoded_states := {State.RECODED_NEGATIVE, State.RECODED_POSITIVE}.intersection(states):
            self.recoded = merge_masks(self.recoded, mask_states(*recoded_states))
        is_true = mask_states(State.POSITIVE, State.RECODED_POSITIVE)
        is_false = mask_states(State.NEGATIVE, State.RECODED_NEGATIVE)
        return self.apply_recoding(Condition(is_true, is_false), value.recoded)

    def to_labels(self, numbers: Numbers, name: str) -> Labels:
        """Return the numbers of the column `name` as labels, with None for a missing one."""
        values = self.engine.cast(numbers.values, "float64")
        if numbers.missing is not None:
            values = self.engine.where(numbers.missing, math.nan, values)
        return self.engine.factorize(values, name)

    def to_numbers(self, value: object, *, as_votes: bool = False) -> Numbers:
        """Return `value` as numbers. With `as_votes`, a binary test's labels become 1 and 0."""
        if isinstance(value, Labels) and as_votes and self._is_binary_test(value):
            value = self.to_condition(value)
        if isinstance(value, Labels):
            column = self.mask_indeterminate_labels(value)
            numbers = [math.nan if x is None else float(x) for x in self.parse_numbers(column)]
            self.check_level_order(column, by_value=True)
            return Numbers(self.engine.map_labels(column, numbers), recoded=column.recoded)
        if isinstance(value, Condition):
            values = self.engine.cast(value.is_true, "int64")
            return Numbers(values, self.engine.get_missing_mask(value), is_integer=True)
        if not isinstance(value, Numbers):
            raise ValueError("it needs numbers where it has dates.")
        return self._mask_indeterminate_codes(value, as_votes)

    def to_summand(self, value: Value) -> Value:
        """Return a column that is added to another: as booleans if the rule names its labels.

        Raise if it holds two adjacent codes, such as 1 and 2, that could be numbers or votes.
        """
        if value.name is None:
            return value
        if self.rule.is_named(value.name):
            return self.to_condition(value)
        named = self.rule.get_named_labels(value.name)
        codes = {x for x in map(parse_number, (*named.positive, *named.negative)) if x is not None}
        labels = self._get_determinate_labels(value) if isinstance(value, Labels) else []
        if isinstance(value, Labels) and not self.is_numeric(value):
            return value
        # Value labels from Stata or SPSS are words that are stored as numbers.
        is_labelled = bool(labels) and all(to_key(x) != to_key(parse_number(x)) for x in labels)
        if codes or (
            is_labelled and set(map_canonical_keys(map(to_key, labels)).values()) <= BINARY_KEYS
        ):
            numbers = self.to_numbers(value)
            low, high = self._compute_range(numbers, self.engine.get_missing_mask(numbers))
            if high - low == 1 and low != 0 and (is_labelled or codes & {low, high}):
                example = f"({format_formula_term(value.name)} == <positive code>)"
                raise ValueError(
                    f"{value.name!r} holds the codes {low:g} and {high:g}, which could be added as "
                    f"numbers or as votes. For a vote write {example}; for a number, 1 * it."
                )
        return value

    def parse_numbers(self, column: Labels) -> list[float | None]:
        """Return each label's number: None if it is missing, or is text in `compared_labels`.

        Raise if any other label is not a number.
        """
        numbers = [None if label is None else parse_number(label) for label in column.labels]
        invalid_labels = [
            label
            for label, number in zip(column.labels, numbers, strict=True)
            if number is None and label is not None and not self.is_compared(column, label)
        ]
        if invalid_labels:
            raise build_non_numeric_error(
                column.display_name,
                invalid_labels,
                is_test=self.is_test,
                is_mostly_numeric=len(numbers) - numbers.count(None) > len(invalid_labels),
            )
        return [None if number != number else number for number in numbers]

    def check_level_order(self, column: Labels, *, by_value: bool = False) -> None:
        """Raise if the categories' order is implausible, and the comparison depends on it.

        A comparison `by_value` depends on it only for value labels, which are ordered by code.
        """
        levels = column.categories or [None]
        if isinstance(levels[0], ValueLabel) or (column.is_ordered and not by_value):
            observed = {label for label in column.labels if not self.is_compared(column, label)}
            check_order(column.display_name, levels, observed, self.rule, in_test=self.is_test)

    def is_numeric(self, column: Labels) -> bool:
        """Return whether there are determinate labels, and all of them parse as numbers."""
        numbers = [parse_number(label) for label in self._get_determinate_labels(column)]
        return bool(numbers) and None not in numbers

    def is_compared(self, column: Value, label: object) -> bool:
        """Return whether the expression itself tests `column` for equality with `label`."""
        return not get_label_keys(label).isdisjoint(self.compared_labels.get(column.name or "", ()))

    def mask_indeterminate_labels(self, column: Labels) -> Labels:
        """Return `column` with its indeterminate labels missing, and record their rows."""
        if column.name is None:
            return column
        actions = self.rule.match_actions(column.name, column.labels)
        if not any(actions):
            return column
        pairs = list(zip(column.labels, actions, strict=True))
        if self.is_numeric(column) and not self._is_binary_test(column):
            scores = [parse_number(label) or 0 for label in self._get_determinate_labels(column)]
            codes = [label for label, action in pairs if action]
            self.rule.record_score_codes(column.name, codes, min(scores), max(scores))
        actions = [
            None if action and self.is_compared(column, x) else action for x, action in pairs
        ]
        masks = {
            action: self.engine.mask_labels(column, [other is action for other in actions])
            for action in filter(None, set(actions))
        }
        labels = [None if action else x for x, action in zip(column.labels, actions, strict=True)]
        return self._record_indeterminate(replace(column, labels=labels), masks)

    def apply_recoding(
        self, condition: Condition, recoded: Mapping[bool, Mask], *, is_imputed: bool = True
    ) -> Condition:
        """Return `condition` set to true in ``recoded[True]`` and to false in ``recoded[False]``.

        A row that is in both masks is dropped. `is_imputed` is False if the recoding determines
        the result exactly, as in ``result == "neg"``.
        """
        if not recoded:
            return condition
        self.imputed_count += is_imputed
        positive, negative = recoded.get(True), recoded.get(False)
        if positive is not None and negative is not None:
            self.dropped = merge_masks(self.dropped, positive & negative)
        is_true = condition.is_true if positive is None else condition.is_true | positive
        is_false = condition.is_false if negative is None else condition.is_false | negative
        return Condition(subtract_mask(is_true, negative), subtract_mask(is_false, positive))

    def _get_determinate_labels(self, column: Labels) -> list[object]:
        """Return the labels that are neither missing nor named by the `indeterminate` option."""
        actions = self.rule.get_actions(column.name) if column.name else {}
        return [x for x in column.labels if x is not None and get_label_keys(x).isdisjoint(actions)]

    def _is_binary_test(self, column: Labels) -> bool:
        """Return whether the labels are test results, as opposed to measurements or grades."""
        words = set(map(to_key, self._get_determinate_labels(column)))
        has_named_labels = any(self.rule.get_named_labels(column.name or ""))
        if self.is_numeric(column):  # `positive=` does not turn numbers into votes
            return words <= BINARY_KEYS and not has_named_labels
        are_builtin = set(map_canonical_keys(words).values()) <= BINARY_KEYS or words <= PASS_FAIL
        return bool(words) and (are_builtin or has_named_labels)

    def _mask_indeterminate_codes(self, numbers: Numbers, as_votes: bool) -> Numbers:
        """Return a numeric column with its indeterminate codes, such as 999, missing.

        With `as_votes`, a recoded row of a 0/1 column gets the value of its class instead.
        """
        engine, name = self.engine, numbers.name
        actions = {
            code: action
            for word, action in (self.rule.get_actions(name) if name else {}).items()
            if (code := parse_number(word)) is not None
        }
        if name is None or not actions:
            return numbers
        code_masks = {
            code: compare_numbers(engine, "==", numbers, code).is_true for code in actions
        }
        excluded = merge_masks(engine.get_missing_mask(numbers), *code_masks.values())
        floats = engine.cast(numbers.values, "float64")
        is_non_binary = subtract_mask((floats != 0) & (floats != 1), excluded)
        low, high, *flags = self._compute_range(
            numbers, excluded, is_non_binary, *code_masks.values()
        )
        is_score, *is_observed = (flag > 0 for flag in flags)
        codes = list(compress(actions, is_observed))
        self.rule.match_actions(name, codes)  # marks these entries of the option as used
        if is_score:
            self.rule.record_score_codes(name, codes, low, high)
        masks = _merge_masks_by_key(
            (actions[code], code_masks[code])
            for code in codes
            if not self.is_compared(numbers, code)
        )
        missing = merge_masks(numbers.missing, *masks.values())
        numbers = self._record_indeterminate(replace(numbers, name=None, missing=missing), masks)
        if as_votes and numbers.recoded and not is_score and high > -math.inf:
            is_one = compare_numbers(engine, "==", numbers, 1)
            return self.to_numbers(self.apply_recoding(is_one, numbers.recoded, is_imputed=False))
        return numbers

    def _compute_range(self, numbers: Numbers, excluded: Mask, *masks: Vector) -> list[float]:
        """Return the minimum and maximum outside `excluded`, then 1 for each non-empty mask or 0.

        All come from one query.
        """
        values = self.engine.cast(numbers.values, "float64")
        signed = [0.0 - values, values]
        if excluded is not None:
            signed = [self.engine.where(excluded, -math.inf, vector) for vector in signed]
        indicators = [self.engine.cast(mask, "float64") for mask in masks]
        negated_minimum, *maxima = self.engine.compute_maxima(*signed, *indicators)
        return [-negated_minimum, *maxima]

    def _record_indeterminate[T: Value](
        self, value: T, masks: Mapping[IndeterminateAction, Mask]
    ) -> T:
        """Record the rows of each action, and return `value` with the recoded ones attached."""
        self.dropped = merge_masks(self.dropped, masks.get(IndeterminateAction.drop))
        recoded = [
            (x is IndeterminateAction.positive, mask)
            for x, mask in masks.items()
            if x is not IndeterminateAction.drop
        ]
        self.recoded = merge_masks(self.recoded, *(mask for _, mask in recoded))
        self.recoded_scores = _merge_masks_by_key([*self.recoded_scores.items(), *recoded])
        return replace(value, recoded=_merge_masks_by_key([*value.recoded.items(), *recoded]))


def merge_recoded(operands: Iterable[object]) -> dict[bool, Mask]:
    """Return the union, by class, of the `Value.recoded` masks. Constants are skipped."""
    values = [operand for operand in operands if isinstance(operand, Value)]
    return _merge_masks_by_key(pair for value in values for pair in value.recoded.items())


def _merge_masks_by_key[K](pairs: Iterable[tuple[K, Mask]]) -> dict[K, Mask]:
    """Return, for each key of the (key, mask) `pairs`, the union of its masks."""
    masks: dict[K, Mask] = {}
    for key, mask in pairs:
        masks[key] = merge_masks(masks.get(key), mask)
    return masks
