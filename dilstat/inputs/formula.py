"""Formulas of the form ``a + b ~ reference | group``, from a Python string or an rpy2 object."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, NamedTuple

import pandas as pd

from dilstat.inputs.expressions.evaluation import Evaluator
from dilstat.inputs.expressions.syntax import (
    R_OPERATORS,
    ColumnReference,
    Constant,
    Node,
    Operation,
    RCall,
    build_r_operation,
)
from dilstat.inputs.expressions.values import ArrayEngine
from dilstat.inputs.frames.r_objects import (
    call_base_r,
    convert_from_r,
    convert_r_vector,
    convert_to_r_vector,
    get_r_attribute,
    get_r_element,
    is_r_object,
    normalize_r_numbers,
)
from dilstat.inputs.labels.rule import LabelRule
from dilstat.inputs.text import find_column
from dilstat.messages.language import choose_by_language
from dilstat.tables.axes import NO_REFERENCE

if TYPE_CHECKING:
    from patsy.infix_parser import ParseNode
    from rpy2.rinterface import Sexp

FORMULA_OPERATORS = ("~", "|", "(", "cbind", "+", "-", "*", "/", ":", "^", "**", ".")
_USAGE = "Write index ~ reference, a + b ~ reference or index ~ reference | group."
NO_REFERENCE_ERROR = (
    "There is no reference, so the model needs true labels for some rows. Pass their column as "
    "truth to an audit, or to a model of paired tests or scores; or name a reference after the ~."
)
# R functions that evaluate their arguments in a scope of their own.
_R_SCOPING_FUNCTIONS = ("function", "with", "within", "local", "subset", "$", "[[")


@dataclass(frozen=True)
class FormulaTerm:
    """A column name, or an expression in the columns."""

    text: str
    node: Node | None = field(default=None, compare=False)  # its tree, if it was written in R


NO_REFERENCE_TERM = FormulaTerm(NO_REFERENCE)  # the 1 of ``index ~ 1``


class FormulaParts[T](NamedTuple):
    indexes: list[T]
    reference: T
    groups: list[T]


def split_formula[T](
    formula: T,
    decompose: Callable[[T], tuple[str | None, Sequence[T]]],
    to_text: Callable[[T], str],
) -> FormulaParts[T]:
    """Return the index tests, reference and groups of a parse tree, in Python's syntax or R's.

    `decompose` returns the operator and operands of a node, and `to_text` its source code.
    """

    def list_terms(root: T, *separators: str) -> list[T]:
        """Return the distinct terms that the operators `separators` join, from left to right."""
        terms, stack = {}, [root]
        while stack:  # recursion would overflow on a thousand classifiers
            operator, operands = decompose(node := stack.pop())
            if operator in ("(", "cbind") or (operator in separators and len(operands) == 2):
                stack.extend(reversed(operands))
            elif operator in FORMULA_OPERATORS and operator != "|":  # in R, a | b is a term
                quoting = choose_by_language("Q('')", r="backticks")
                raise ValueError(
                    f"{to_text(node)!r} has no meaning in the formula. {_USAGE} Put arithmetic "
                    f"inside I(), and a column name with special characters inside {quoting}."
                )
            else:
                terms[to_text(node)] = node
        return list(terms.values())

    if len(sides := decompose(formula)[1]) != 2:
        raise ValueError(f"The formula needs a test on each side of '~'. {_USAGE}")
    left, right = sides
    groups = []
    if decompose(right)[0] == "|":
        right, grouping = decompose(right)[1]
        groups = list_terms(grouping, "+", ":", "*")
    if len(references := list_terms(right, "+")) > 1:
        raise ValueError(f"The formula has more than one reference. {_USAGE}")
    return FormulaParts(list_terms(left, "+"), references[0], groups)


def parse_formula(formula: str) -> FormulaParts[FormulaTerm]:
    """Return the index tests, reference and groups of a formula string."""
    from patsy import PatsyError
    from patsy.infix_parser import Operator
    from patsy.parse_formula import parse_formula as parse_with_patsy

    if not isinstance(formula, str):
        raise TypeError(f"formula must be a string; got {type(formula).__name__}. {_USAGE}")
    try:
        # patsy would read "|" as Python's bitwise or. Its precedence is between "~" and "+".
        root = parse_with_patsy(formula, extra_operators=[Operator("|", 2, 0)])
    except (PatsyError, SyntaxError) as error:
        raise ValueError(
            f"Cannot read the formula: {error}\n"
            "Quote a column name with special characters, as in Q('day 1 (%)')."
        ) from None

    right = root.args[-1].args[0] if root.args[-1].type == "|" else root.args[-1]
    constant = right if right.type == "ONE" else None

    def decompose_node(node: ParseNode) -> tuple[str, list[ParseNode]]:
        # A number or a misplaced "|" is reported as ".", which `split_formula` rejects.
        is_misplaced_bar = node.type == "|" and node is not root.args[-1]
        is_number = node.type in ("ZERO", "ONE", "NUMBER") and node is not constant
        is_invalid = is_misplaced_bar or is_number
        return "." if is_invalid else node.type, node.args

    def get_source_text(node: ParseNode) -> str:
        return str(node.token.extra if node.type == "PYTHON_EXPR" else node.origin.relevant_code())

    indexes, reference, groups = split_formula(root, decompose_node, get_source_text)
    *indexes, reference = (FormulaTerm(get_source_text(node)) for node in (*indexes, reference))
    reference = NO_REFERENCE_TERM if constant else reference
    return FormulaParts(indexes, reference, [FormulaTerm(get_source_text(x)) for x in groups])


def is_r_formula(formula: Any) -> bool:
    return is_r_object(formula) and "formula" in formula.rclass


def read_r_formula(
    formula: Sexp, data: object, rule: LabelRule
) -> tuple[FormulaParts[FormulaTerm], pd.DataFrame]:
    """Return the parts of an R formula, and `data` in pandas with a column for each R call."""
    indexes, reference, groups = split_formula(formula, _decompose_r_code, _to_source_text)
    parser = _RTermParser(formula, data)
    *indexes, reference = (parser.parse_term(code, rule) for code in (*indexes, reference))
    if reference.text == "1" and isinstance(reference.node, Constant):
        reference = NO_REFERENCE_TERM
    groups = [parser.parse_term(code, None) for code in groups]
    return FormulaParts(indexes, reference, groups), parser.frame


class _RTermParser:
    """Converts R code to a `Node`. Operators get dilstat's semantics, and R runs all other calls.

    The result of each call is added to `frame`, as a column named by its source code.
    """

    def __init__(self, formula: Sexp, data: Any) -> None:
        frame = convert_from_r(data)
        if not isinstance(frame, pd.DataFrame):
            raise TypeError(f"An R formula needs an R or pandas frame; got {type(data).__name__}.")
        self.data, self.frame, self.columns = data, frame.copy(deep=False), list(frame.columns)
        self.environment = get_r_attribute(formula, ".Environment")
        self.engine = ArrayEngine(self.frame.__getitem__, frame.index)

    def parse_term(self, code: Sexp, rule: LabelRule | None) -> FormulaTerm:
        text = _to_source_text(code)
        if code.typeof.name == "SYMSXP":
            return FormulaTerm(text, ColumnReference(find_column(text, self.columns)))
        return FormulaTerm(text, self._parse_expression(code, rule))

    def _parse_expression(self, code: Sexp, rule: LabelRule | None) -> Node:
        """Return the syntax tree of R `code`. `rule` applies to the arguments of its calls."""
        function, columns = _get_callee_name(code), self._find_columns(code)
        if function in ("(", "I"):
            return self._parse_expression(get_r_element(code, 1), rule)
        if function is None and columns:
            return ColumnReference(_to_source_text(code))
        is_date_arithmetic = function in ("+", "-") and any(map(self._is_date_column, columns))
        if function in R_OPERATORS and not is_date_arithmetic:  # R's dates arrive as text
            operands = [self._parse_expression(operand, rule) for operand in _list_arguments(code)]
            if not all(isinstance(operand, Constant) for operand in operands):
                return build_r_operation(function, operands)
        return self._evaluate_in_r(code, rule)

    def _evaluate_in_r(self, code: Sexp, rule: LabelRule | None) -> Constant | RCall:
        """Run `code` in R, once dilstat has evaluated the operators inside it.

        Return an `RCall` if the result has one value a row, and otherwise a `Constant`.
        """
        operands: list[Node] = []
        variables: dict[str, Sexp] = {}

        def bind_operand(name: str, node: Node) -> None:
            """Evaluate `node`, and define it as the R variable `name` unless it is unchanged."""
            operands.append(node)
            if (column := Evaluator(node, self.engine, rule).evaluate_argument()) is not None:
                variables[name] = convert_to_r_vector(column)

        def replace_subexpressions(call: Sexp) -> Sexp:
            """Return `call` with a bound variable in place of each operation on columns."""
            if _get_callee_name(call) in _R_SCOPING_FUNCTIONS:
                return call
            for position, argument in enumerate(_list_arguments(call), start=2):
                if argument.typeof.name != "LANGSXP" or not self._find_columns(argument):
                    continue
                is_operator = _get_callee_name(argument) in R_OPERATORS
                node = self._parse_expression(argument, rule) if is_operator else None
                if isinstance(node, Operation):
                    bind_operand(name := f".part{len(operands)}", node)
                    replacement = call_base_r("as.name", name)
                else:
                    replacement = replace_subexpressions(argument)
                call = call_base_r("[[<-", call, position, replacement)
            return call

        template = replace_subexpressions(code) if _get_callee_name(code) else code
        columns = self._find_columns(template)
        for name in columns if rule else ():
            bind_operand(name, ColumnReference(name))
        for name in columns - variables.keys():
            variables[name] = normalize_r_numbers(self._get_r_column(name))
        environment = call_base_r("new.env", parent=self.environment)
        for name, value in variables.items():
            call_base_r("assign", name, value, envir=environment)
        values = convert_r_vector(call_base_r("eval", template, environment))
        if len(values) != len(self.frame) or (len(values) == 1 and not columns):
            return Constant(values[0] if len(values) == 1 else list(values))
        self.frame[_to_source_text(code)] = values
        return RCall(_to_source_text(code), tuple(operands))

    def _find_columns(self, code: Sexp) -> set[str]:
        """Return the variables of R `code` that are columns of the data."""
        return set(call_base_r("all.vars", code)).intersection(self.columns)

    def _get_r_column(self, name: str) -> Sexp:
        """Return the column `name` of the original data, as an R vector."""
        if is_r_object(self.data):
            return get_r_element(self.data, self.columns.index(name))
        return convert_to_r_vector(self.data[name])

    def _is_date_column(self, name: str) -> bool:
        return not {"Date", "POSIXct", "difftime"}.isdisjoint(self._get_r_column(name).rclass)


def _decompose_r_code(code: Sexp) -> tuple[str, list[Sexp]]:
    """Return the function name and arguments of an R call, or the text of a symbol and []."""
    function = _get_callee_name(code)
    return (function, _list_arguments(code)) if function else (_to_source_text(code), [])


def _get_callee_name(code: Sexp) -> str | None:
    """Return the function or operator that R `code` calls, or None if it is not a call."""
    return _to_source_text(get_r_element(code, 0)) if code.typeof.name == "LANGSXP" else None


def _list_arguments(call: Sexp) -> list[Sexp]:
    """Return the unevaluated arguments of an R call."""
    return [get_r_element(call, index) for index in range(1, call_base_r("length", call)[0])]


def _to_source_text(code: Sexp) -> str:
    """Return the source text of R `code`. A symbol has no backticks."""
    return str(call_base_r("as.character" if code.typeof.name == "SYMSXP" else "deparse1", code)[0])
