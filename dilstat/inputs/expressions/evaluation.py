"""Evaluation of a syntax tree on any engine. docs/inputs.md states the semantics."""

import operator
from collections import defaultdict
from collections.abc import Collection, Hashable, Sequence
from dataclasses import replace
from functools import reduce
from typing import Any, TypeGuard

import numpy as np
import pandas as pd
from pandas.api.types import is_list_like

from dilstat.inputs.expressions import arithmetic, matching
from dilstat.inputs.expressions.arithmetic import ARITHMETIC, COMPARISONS, coerce_number
from dilstat.inputs.expressions.operands import OperandCoercer, merge_recoded
from dilstat.inputs.expressions.syntax import (
    ColumnReference,
    Constant,
    Node,
    Operation,
    PythonCall,
    RCall,
    get_referenced_columns,
    iter_nodes,
)
from dilstat.inputs.expressions.values import (
    ArrayEngine,
    Condition,
    Engine,
    Labels,
    Mask,
    Numbers,
    Times,
    Value,
    merge_masks,
    subtract_mask,
)
from dilstat.inputs.labels.rule import LabelRule
from dilstat.inputs.labels.values import IndeterminateAction, to_key
from dilstat.inputs.text import is_blank

_REFLECTED = {"<": ">", "<=": ">=", ">": "<", ">=": "<="}
_LOGICAL_OPERATORS = {"&": operator.and_, "|": operator.or_, "^": operator.xor}
_OUTCOMES = [
    False,
    True,
    IndeterminateAction.negative,
    IndeterminateAction.positive,
    IndeterminateAction.drop,
    None,
]
_NOT_A_VECTOR = "it must give one value a row."


class Evaluator:
    """Evaluates one expression on one frame.

    With a `rule`, the expression is a test and the user's label options apply to its columns.
    The private methods take and return a `Value`, or any other object as a constant.
    """

    def __init__(self, node: Node, engine: Engine, rule: LabelRule | None = None) -> None:
        self.node, self.engine = node, engine
        self.coercer = OperandCoercer(engine, rule, _find_compared_labels(node))
        self._has_one_column = len(get_referenced_columns(node)) == 1

    @np.errstate(all="ignore")
    def evaluate(self) -> Value:
        if not isinstance(value := self._evaluate_node(self.node), Value):
            raise ValueError(_NOT_A_VECTOR)
        return value

    def evaluate_condition(self) -> Condition:
        return self.coercer.to_condition(self.evaluate())

    @np.errstate(all="ignore")
    def evaluate_numbers(self) -> Numbers:
        return self.coercer.to_numbers(self.evaluate())

    @np.errstate(all="ignore")
    def evaluate_argument(self) -> pd.Series | None:
        """Return the column to pass to an R function, or None if the stored column is unchanged."""
        assert isinstance(self.engine, ArrayEngine)
        value, is_stored = self._prepare_argument(self.node, self._evaluate_node(self.node))
        assert isinstance(value, Value)
        return None if is_stored else self.engine.to_series(value)

    def evaluate_outcome(self) -> Value:
        """Return a test's result. Rows that `indeterminate` affects have its action as a label."""
        value, engine, coercer = self.evaluate(), self.engine, self.coercer
        if coercer.dropped is None and coercer.recoded is None:
            return value
        condition = coercer.to_condition(value)
        if coercer.imputed_count and self._has_one_column:  # the recoded class is then the result
            condition = coercer.apply_recoding(condition, coercer.recoded_scores)
        codes = engine.cast(condition.is_true, "int64")
        if coercer.recoded is not None:
            codes = engine.where(
                coercer.recoded, codes + _OUTCOMES.index(IndeterminateAction.negative), codes
            )
        codes = engine.where(engine.get_missing_mask(condition), _OUTCOMES.index(None), codes)
        if coercer.dropped is not None:
            codes = engine.where(coercer.dropped, _OUTCOMES.index(IndeterminateAction.drop), codes)
        return Labels(codes, range(len(_OUTCOMES)), _OUTCOMES, categories=_OUTCOMES[:-1])

    def evaluate_score(self) -> list[Value]:
        """Return the fields of a `RecodedScore`, or only the first if no row is indeterminate."""
        value = self.evaluate()
        if value.recoded and not self._has_one_column:
            raise ValueError(
                "a label that counts as positive or negative has no number to combine with other "
                "columns. Drop it, or compute the score as a column first."
            )
        masks = {
            IndeterminateAction.positive if key else IndeterminateAction.negative: x
            for key, x in value.recoded.items()
        }
        masks[IndeterminateAction.drop] = self.coercer.dropped
        states = 0
        for action, mask in masks.items():
            states = states if mask is None else self.engine.where(mask, int(action.value), states)
        return [value] if isinstance(states, int) else [value, Numbers(states, is_integer=True)]

    def _evaluate_node(self, node: Node) -> object:
        """Return the value of the subtree `node`, recursively."""
        match node:
            case Constant(value):
                return value
            case ColumnReference(name):
                return self.engine.load_column(name)
            case Operation(symbol, operands):
                values = [self._evaluate_operand(node, operand) for operand in operands]
                if symbol in _LOGICAL_OPERATORS or symbol == "~":
                    return self._apply_logical_operator(symbol, values)
                return self._apply_operator(symbol, *values)
        if not isinstance(self.engine, ArrayEngine):
            raise ValueError(f"only pandas can compute {node.text}. Add it as a column first.")
        return self._evaluate_call(node, self.engine)

    def _evaluate_operand(self, parent: Operation | PythonCall | RCall, operand: Node) -> object:
        """Return the value of `operand`. Raise if `parent` could reverse an imputed comparison.

        For example, a label that is recoded as negative makes ``ct < 35`` false, and must not then
        make ``~(ct < 35) & x`` true.
        """
        previous_count = self.coercer.imputed_count
        value = self._evaluate_node(operand)
        is_imputed = self.coercer.imputed_count > previous_count
        if is_imputed and not (self._has_one_column or _is_increasing_in(parent, operand)):
            raise ValueError(
                "it negates, or passes on, a comparison with an indeterminate label, whose answer "
                "is then unclear. Write when the test is positive with &, | and +, as in "
                "(x < 35) | (y < 35)."
            )
        return value

    def _apply_logical_operator(self, symbol: str, values: Sequence[object]) -> Condition:
        """Apply &, |, ^ or ~ in three-valued logic, as in R and SQL: true | missing is true."""
        conditions = [self.coercer.to_condition(x) for x in values if isinstance(x, Value)]
        if not conditions:
            raise ValueError(_NOT_A_VECTOR)
        no_rows = conditions[0].is_true & conditions[0].is_false
        for constant in (x for x in values if not isinstance(x, Value)):
            always_true = Condition(~no_rows, no_rows)
            conditions.append(always_true if coerce_number(constant) else ~always_true)
        return ~conditions[0] if symbol == "~" else reduce(_LOGICAL_OPERATORS[symbol], conditions)

    def _apply_operator(self, symbol: str, left: object, right: object = None) -> object:
        """Return the result of a non-logical `Operation`, dispatched on its operands' types."""
        engine, coercer = self.engine, self.coercer
        if not isinstance(left, Value) and not isinstance(right, Value):  # as in x.mean() + 1
            functions = COMPARISONS | ARITHMETIC | {"abs": lambda x, _: abs(x)}
            return functions[symbol](left, right)
        if symbol in ("in", "not in"):
            return self._match_choices(left, right, is_negated=symbol == "not in")
        if isinstance(left, Value):
            if symbol == "fillna":
                return self._fill_missing(left, right)
            if symbol == "abs":
                return arithmetic.compute_absolute_value(engine, coercer.to_numbers(left))
            is_blank_test = symbol in ("==", "!=") and isinstance(right, str) and is_blank(right)
            if symbol == "isna" or is_blank_test:
                return ~self._detect_missing(left) if symbol == "!=" else self._detect_missing(left)
        elif symbol == "fillna":
            raise ValueError("fillna() needs a column on its left.")
        if isinstance(left, Times) or isinstance(right, Times):
            if symbol in COMPARISONS:
                return arithmetic.compare_times(engine, symbol, left, right)
            return arithmetic.apply_time_arithmetic(engine, symbol, left, right)
        if symbol in COMPARISONS:
            return self._compare(symbol, left, right)
        if symbol == "+" and isinstance(left, Value) and isinstance(right, Value):
            left, right = coercer.to_summand(left), coercer.to_summand(right)
        a, b = (self._to_numeric_operand(operand, as_votes=True) for operand in (left, right))
        result = arithmetic.apply_arithmetic(engine, symbol, a, b)
        return replace(result, recoded=merge_recoded([a, b]))

    def _detect_missing(self, value: Value) -> Condition:
        """Return ``value.isna()``. A row that `indeterminate` recodes is not missing."""
        if (missing := self.engine.get_missing_mask(value)) is None:
            assert isinstance(value, Numbers | Times)
            missing = value.values != value.values  # false in every row
        is_recoded = merge_masks(*value.recoded.values())
        return Condition.from_mask(subtract_mask(missing, is_recoded), None)

    def _to_numeric_operand(self, operand: object, *, as_votes: bool) -> arithmetic.NumericOperand:
        """Return a `Value` as `Numbers`, or a constant as a number."""
        if isinstance(operand, Value):
            return self.coercer.to_numbers(operand, as_votes=as_votes)
        return coerce_number(operand)

    def _compare(self, symbol: str, left: object, right: object) -> Condition:
        """Return the comparison ``left <symbol> right`` of labels, booleans or numbers."""
        if not isinstance(left, Value):
            symbol, left, right = _REFLECTED.get(symbol, symbol), right, left
        coercer, is_equality = self.coercer, symbol in ("==", "!=")
        if not isinstance(right, Value) and is_blank(right):
            raise ValueError(f"nothing compares with {right!r}. Test for a missing value instead.")
        if is_list_like(right):
            raise ValueError(f"{symbol} compares with one value. For several, use 'in'.")
        if isinstance(left, Labels) and isinstance(right, Labels):
            return matching.compare_label_columns(coercer, symbol, left, right)
        if isinstance(left, Labels) and not isinstance(right, Value):
            if not is_equality:
                return matching.compare_label_order(coercer, symbol, left, right)
            return matching.compare_label_equality(
                coercer, left, [right], is_negated=symbol != "=="
            )
        a = coercer.to_numbers(left, as_votes=is_equality)
        b = self._to_numeric_operand(right, as_votes=is_equality)
        result = arithmetic.compare_numbers(self.engine, symbol, a, b)
        return coercer.apply_recoding(result, merge_recoded([a, b]))

    def _match_choices(self, value: object, choices: object, *, is_negated: bool) -> Condition:
        """Return ``value in choices``, or its negation. A blank choice matches the missing rows."""
        if not (isinstance(value, Value) and _is_collection(choices)):
            raise ValueError("'in' needs a column on its left, and a list on its right.")
        constants = [choice for choice in choices if not is_blank(choice)]
        recoded = {}
        if len(constants) < len(choices):
            is_missing = self._detect_missing(value)
            result = is_missing | self._match_choices(value, constants, is_negated=False)
        elif not constants:
            is_missing = self._detect_missing(value)
            result = Condition(is_missing.is_true & is_missing.is_false, is_missing.is_false)
        elif isinstance(value, Labels):
            return matching.compare_label_equality(
                self.coercer, value, constants, is_negated=is_negated
            )
        elif isinstance(value, Times):
            matches = (
                arithmetic.compare_times(self.engine, "==", value, x).is_true for x in constants
            )
            result = Condition.from_mask(reduce(operator.or_, matches), value.missing)
        else:
            numbers = self.coercer.to_numbers(value, as_votes=True)
            result = arithmetic.match_numbers(self.engine, numbers, constants)
            recoded = dict(numbers.recoded)
        return self.coercer.apply_recoding(~result if is_negated else result, recoded)

    def _fill_missing(self, value: Value, filler: object) -> Value:
        """Return ``value.fillna(filler)``."""
        engine, coercer = self.engine, self.coercer
        if isinstance(value, Times) or isinstance(filler, Times):
            return arithmetic.fill_times(engine, value, filler)
        if isinstance(value, Condition) and isinstance(filler, bool):
            return Condition.from_mask(~value.is_false if filler else value.is_true, None)
        is_text = isinstance(filler, Labels | str)
        if is_text and not isinstance(value, Labels):
            numbers = coercer.to_numbers(replace(value, name=None))
            value = replace(coercer.to_labels(numbers, str(value.name)), name=value.name)
        if isinstance(value, Labels) and (is_text or not isinstance(filler, Value)):
            return matching.fill_labels(engine, value, filler)
        numbers = value if isinstance(value, Numbers) else coercer.to_numbers(value, as_votes=True)
        numeric_filler = self._to_numeric_operand(filler, as_votes=True)
        filled = arithmetic.fill_numbers(engine, numbers, numeric_filler)
        if isinstance(value, Condition) and isinstance(filler, Condition):
            return arithmetic.compare_numbers(engine, "==", filled, 1)
        if isinstance(numeric_filler, Numbers) and numeric_filler.recoded:
            is_filled: Any = engine.get_missing_mask(numbers)
            recoded = {key: mask & is_filled for key, mask in numeric_filler.recoded.items()}
            return replace(filled, recoded=merge_recoded([filled, Value(recoded=recoded)]))
        return filled

    def _prepare_argument(self, node: Node, value: object) -> tuple[object, bool]:
        """Mask the indeterminate codes of a numeric operand of a call.

        Return its value, and whether it is an unchanged column that can be passed as stored.
        """
        coercer, is_stored = self.coercer, isinstance(node, ColumnReference)
        if not isinstance(value, Numbers | Labels):
            return value, is_stored
        is_score = isinstance(value, Numbers) or coercer.is_numeric(value)
        if not (is_score and value.name and coercer.rule.get_actions(value.name)):
            return value, is_stored
        numbers = coercer.to_numbers(value)
        is_unchanged = numbers is value or (coercer.dropped is None and not numbers.recoded)
        return numbers, is_stored and is_unchanged

    def _evaluate_call(self, call: PythonCall | RCall, engine: ArrayEngine) -> object:
        """Return the result of user code, with the missing and recoded rows of its operands.

        An `RCall` has been run already, and R has propagated the missing values.
        """
        coercer, values, arguments = self.coercer, [], list[object]()
        for node in call.operands:
            value, is_stored = self._prepare_argument(node, self._evaluate_operand(call, node))
            values.append(value)
            if isinstance(node, ColumnReference) and is_stored:
                value = engine.get_column(node.name)
            arguments.append(engine.to_call_argument(value) if isinstance(value, Value) else value)
        missing: Mask = None
        if isinstance(call, RCall):
            output: object = engine.get_column(call.text)
        else:
            output = call.function(*arguments)
            handled_columns = _find_columns_with_missing_checks(call)
            for node, value in zip(call.operands, values, strict=True):
                if isinstance(value, Value) and not handled_columns & get_referenced_columns(node):
                    missing = merge_masks(missing, engine.get_missing_mask(value))
        if not is_list_like(output):
            return output
        result = engine.to_value(output, call.text, missing)
        if isinstance(result, Labels):  # the rule is applied to these new labels later
            return replace(result, recoded=merge_recoded(values))
        recoded = merge_recoded(
            [coercer.mask_indeterminate_labels(x) if isinstance(x, Labels) else x for x in values]
        )
        if isinstance(result, Condition):
            return coercer.apply_recoding(result, recoded)
        return replace(result, name=None, recoded=recoded)


def _is_collection(value: object) -> TypeGuard[Collection[object]]:
    """Return whether `value` is list-like, as opposed to a scalar or a string."""
    return is_list_like(value)


def _is_increasing_in(parent: Operation | PythonCall | RCall, operand: Node) -> bool:
    """Return whether the result of `parent` is taken to be non-decreasing in `operand`."""
    if not isinstance(parent, Operation):
        return False
    first, last = parent.operands[0], parent.operands[-1]
    if parent.symbol == "==":  # a vote count, as in a + b == 2
        return isinstance(last, Constant) and bool(last.value)
    increasing = {">": first, ">=": first, "-": first, "/": first, "<": last, "<=": last}
    is_always_increasing = parent.symbol in ("&", "|", "+", "*", "fillna")
    return is_always_increasing or increasing.get(parent.symbol) is operand


def _find_columns_with_missing_checks(root: Node) -> set[Hashable]:
    """Return the columns inside any isna() or fillna() of `root`, which handles their NAs."""
    return {
        name
        for node in iter_nodes(root)
        if isinstance(node, Operation) and node.symbol in ("isna", "fillna")
        for name in get_referenced_columns(node)
    }


def _find_compared_labels(root: Node) -> dict[str, set[str]]:
    """Return, by column name, the normalized constants that `root` tests it for equality with."""
    labels: dict[str, set[str]] = defaultdict(set)
    for node in iter_nodes(root):
        match node:
            case Operation(
                "==" | "!=" | "in" | "not in",
                (ColumnReference(name), Constant(value)) | (Constant(value), ColumnReference(name)),
            ):
                constants = value if _is_collection(value) else [value]
                labels[str(name).strip()].update(map(to_key, constants))
    return labels
