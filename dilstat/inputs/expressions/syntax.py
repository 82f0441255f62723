"""The syntax tree of an expression, and its construction from Python code or R operators."""

import ast
import builtins
from collections.abc import Callable, Collection, Hashable, Iterator, Mapping
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import numpy as np
import pandas as pd

from dilstat.inputs.text import find_column, match_name

# The `Operation.symbol` of each R operator, Python operator, pandas method and NumPy function.
R_OPERATORS = {x: x for x in ("&", "|", "==", "!=", "<", "<=", ">", ">=", "+", "-", "*", "/")}
R_OPERATORS |= {"!": "~", "xor": "^", "^": "**", "%%": "%", "%/%": "//", "%in%": "in"}
R_OPERATORS |= {"is.na": "isna"}
_PYTHON_OPERATORS: dict[type[ast.AST], str] = {
    ast.And: "&",
    ast.BitAnd: "&",
    ast.Or: "|",
    ast.BitOr: "|",
    ast.BitXor: "^",
    ast.Add: "+",
    ast.UAdd: "+",
    ast.Sub: "-",
    ast.USub: "-",
    ast.Mult: "*",
    ast.Pow: "**",
    ast.Div: "/",
    ast.FloorDiv: "//",
    ast.Mod: "%",
    ast.In: "in",
    ast.NotIn: "not in",
    ast.Eq: "==",
    ast.NotEq: "!=",
    ast.Lt: "<",
    ast.LtE: "<=",
    ast.Gt: ">",
    ast.GtE: ">=",
}
_METHODS = {"eq": "==", "ne": "!=", "lt": "<", "le": "<=", "gt": ">", "ge": ">=", "isin": "in"}
_METHODS |= {"fillna": "fillna", "add": "+", "sub": "-", "mul": "*", "div": "/"}
_NUMPY = {"abs": "abs", "logical_and": "&", "logical_or": "|", "logical_not": "~"}

_BETWEEN = {"both": (">=", "<="), "neither": (">", "<"), "left": (">=", "<"), "right": (">", "<=")}
_NESTED_SCOPES = ast.Lambda | ast.ListComp | ast.SetComp | ast.DictComp | ast.GeneratorExp
_UNDEFINED = object()


@dataclass(frozen=True)
class ColumnReference:
    name: Hashable


@dataclass(frozen=True, eq=False)
class Constant:
    value: object


@dataclass(frozen=True, eq=False)
class Operation:
    """A built-in operation: a Python operator, or "in", "not in", "abs", "isna" or "fillna"."""

    symbol: str
    operands: tuple[Node, ...]


@dataclass(frozen=True, eq=False)
class PythonCall:
    """Arbitrary Python code. Its result is missing in each row where an operand is missing."""

    text: str
    function: Callable[..., object]  # takes one pandas Series for each operand
    operands: tuple[Node, ...]


@dataclass(frozen=True, eq=False)
class RCall:
    """A call that R has already evaluated, under R's rules for missing values."""

    text: str  # also the name of the column that holds the result
    operands: tuple[Node, ...]


Node = ColumnReference | Constant | Operation | PythonCall | RCall


def iter_nodes(node: Node) -> Iterator[Node]:
    """Yield `node` and all its descendants."""
    stack = [node]
    while stack:
        yield (node := stack.pop())
        stack.extend(node.operands if isinstance(node, Operation | PythonCall | RCall) else ())


def get_referenced_columns(node: Node) -> set[Hashable]:
    return {child.name for child in iter_nodes(node) if isinstance(child, ColumnReference)}


def build_r_operation(operator: str, operands: list[Node]) -> Node:
    """Return the tree of a call to `operator`, which is a key of `R_OPERATORS`."""
    if operator in ("+", "-") and len(operands) == 1:
        operands = [Constant(0), *operands]
    if operator != "%in%":
        return Operation(R_OPERATORS[operator], tuple(operands))
    # In R, `NA %in% x` is never NA, and x may be a scalar.
    left, right = operands
    if not isinstance(right, Constant):
        raise ValueError("the right operand of %in% must be a constant vector.")
    choices = right.value if isinstance(right.value, list) else [right.value]
    return Operation("fillna", (Operation("in", (left, Constant(choices))), Constant(False)))


def get_caller_variables(eval_env: object) -> Mapping[str, object]:
    """Return the namespace in which the user called the function that calls this one.

    As in statsmodels, `eval_env` is a mapping, a patsy environment, a stack depth, or -1 for none.
    """
    from patsy import EvalEnvironment

    if isinstance(eval_env, Mapping):
        return eval_env
    if eval_env == -1:
        return {}
    namespace: Mapping[str, object] = EvalEnvironment.capture(eval_env, reference=2).namespace
    return namespace


def parse_expression(
    text: str, columns: Collection[Hashable], variables: Mapping[str, object], row_count: int
) -> Node:
    """Return the tree of `text`, which is a column name or Python code.

    A name resolves to one of `columns`, or else to one of `variables`. An array variable of length
    `row_count` is rejected, because columns must come from the data.
    """
    if (name := match_name(text, columns)) is not None:
        return ColumnReference(name)
    try:
        root = ast.parse(text.strip(), mode="eval").body
    except SyntaxError as error:
        if any(character in text for character in "<>=("):
            raise ValueError(f"it is neither a column nor valid Python: {error.msg}.") from None
        return ColumnReference(find_column(text, columns))
    if isinstance(root, ast.Name):
        return ColumnReference(find_column(root.id, columns))
    node = _PythonParser(root, columns, variables, row_count).parse(root)
    if isinstance(node, Constant):
        raise ValueError("it uses no column of the data.")
    return node


class _PythonParser:
    """Converts Python's AST to a `Node`. The constructor resolves every name in `root`."""

    def __init__(
        self,
        root: ast.expr,
        columns: Collection[Hashable],
        variables: Mapping[str, object],
        row_count: int,
    ) -> None:
        self.namespace: dict[str, object] = {"I": lambda x: x, "C": lambda x: x, "np": np}
        self.references: dict[ast.AST, ColumnReference] = {}
        descendants = list(ast.walk(root))
        identifiers = [x for x in descendants if isinstance(x, ast.Name)]
        callees = {x.func for x in descendants if isinstance(x, ast.Call)}
        local_names = {x.arg for x in descendants if isinstance(x, ast.arg)}
        local_names |= {x.id for x in identifiers if isinstance(x.ctx, ast.Store)}
        for identifier in identifiers:
            name = identifier.id
            if name in local_names or (identifier in callees and name in ("I", "C", "Q")):
                continue
            if name in columns and identifier not in callees:
                self.references[identifier] = ColumnReference(name)
            elif (variable := variables.get(name, _UNDEFINED)) is not _UNDEFINED:
                shape = variable.shape if isinstance(variable, pd.Series | np.ndarray) else None
                if isinstance(variable, pd.DataFrame) or shape == (row_count,):
                    raise ValueError(f"{name!r} is not in the data. Add it as a column.")
                self.namespace[name] = variable
            elif name not in self.namespace and not hasattr(builtins, name):
                self.references[identifier] = ColumnReference(find_column(name, columns))
        for syntax in descendants:
            match syntax:
                case ast.Call(ast.Name("Q"), [argument], []):
                    column = find_column(self._execute(argument), columns)
                    self.references[syntax] = ColumnReference(column)

    def parse(self, syntax: ast.expr) -> Node:
        """Return the tree of `syntax`. A subexpression with no column is folded to a constant."""
        if not self._has_column(syntax):
            return Constant(self._execute(syntax))
        return self._parse_builtin(syntax) or self._parse_call(syntax)

    def _has_column(self, syntax: ast.AST) -> bool:
        """Return whether `syntax` refers to a column at any depth."""
        return any(child in self.references for child in ast.walk(syntax))

    def _execute(self, syntax: ast.expr, **variables: object) -> Any:
        """Return the result of running `syntax` as Python, with extra `variables` in scope."""
        code = compile(ast.fix_missing_locations(ast.Expression(syntax)), "<formula>", "eval")
        return eval(code, self.namespace | variables)

    def _build_operation(self, symbol: str, *operands: ast.expr) -> Operation:
        """Return the operation `symbol` on the parsed `operands`."""
        return Operation(symbol, tuple(map(self.parse, operands)))

    def _parse_builtin(self, syntax: ast.AST) -> Node | None:
        """Return the tree of a column or an operation that dilstat implements, or else None."""
        match syntax:
            case _ if syntax in self.references:
                return self.references[syntax]
            case ast.Call(ast.Name("I" | "C"), [argument], []):
                return self.parse(argument)
            case ast.Call(ast.Name("abs"), [argument], []):
                return self._build_operation("abs", argument)
            case ast.Call(ast.Attribute(ast.Name("np"), name), arguments, []) if name in _NUMPY:
                return self._build_operation(_NUMPY[name], *arguments)
            case ast.Call(ast.Attribute(ast.Name("np"), "where"), [test, *branches], []):
                condition = ast.BoolOp(ast.And(), [test])  # coerces `test` by the label rule
                return self._parse_call(ast.Call(syntax.func, [condition, *branches], []))
            case ast.BinOp(_, ast.BitAnd(), ast.Constant(int(bitmask))) if bitmask > 1:
                return None
            case ast.Call(ast.Attribute(receiver, method)) if self._has_column(receiver):
                return self._parse_method(receiver, method, syntax)
            case ast.BoolOp(operator, operands):
                return self._build_operation(_get_symbol(operator), *operands)
            case ast.UnaryOp(ast.USub() | ast.UAdd() as operator, operand):
                return Operation(_get_symbol(operator), (Constant(0), self.parse(operand)))
            case ast.UnaryOp(_, operand):
                return self._build_operation("~", operand)
            case ast.BinOp(left, operator, right) if not _is_string_concatenation(syntax):
                if symbol := _get_symbol(operator):
                    return self._build_operation(symbol, left, right)
            case ast.Compare():
                return self._parse_comparison(syntax)
        return None

    def _parse_comparison(self, syntax: ast.Compare) -> Operation:
        """Return the tree of a comparison. ``a < b < c`` becomes ``(a < b) & (b < c)``."""
        if not all(symbols := list(map(_get_symbol, syntax.ops))):
            raise ValueError("'is' does not work row by row. Use == or .isna().")
        for operand in syntax.comparators:
            match operand:
                case ast.BinOp(left, ast.BitAnd() | ast.BitOr()) if not self._has_column(left):
                    raise ValueError("& and | bind first. Put each comparison in parentheses.")
        operand_pairs = pairwise(map(self.parse, [syntax.left, *syntax.comparators]))
        comparisons = tuple(map(Operation, symbols, operand_pairs, strict=True))
        return Operation("&", comparisons) if len(comparisons) > 1 else comparisons[0]

    def _parse_method(self, receiver: ast.expr, method: str, call: ast.Call) -> Node | None:
        """Return the tree of ``receiver.method(...)``, or None if only pandas implements it."""
        keywords = {keyword.arg: keyword.value for keyword in call.keywords}
        if method == "between":
            keywords |= zip(("left", "right", "inclusive"), call.args, strict=False)
            inclusive = self._execute(keywords.pop("inclusive", ast.Constant("both")))
            if keywords.keys() != {"left", "right"} or inclusive not in _BETWEEN:
                raise ValueError(f"between takes left, right and one of {list(_BETWEEN)}.")
            value, left, right = map(self.parse, (receiver, keywords["left"], keywords["right"]))
            lower, upper = _BETWEEN[inclusive]
            return Operation(
                "&", (Operation(lower, (value, left)), Operation(upper, (value, right)))
            )
        match method, [*call.args, *keywords.values()]:
            case "isin", [choices] if self._has_column(choices):
                return None
            case _, [other] if method in _METHODS and set(keywords) <= {"value", "values", "other"}:
                return self._build_operation(_METHODS[method], receiver, other)
            case "abs", []:
                return self._build_operation("abs", receiver)
            case "isna" | "isnull", []:
                return self._build_operation("isna", receiver)
            case "notna" | "notnull", []:
                return Operation("~", (self._build_operation("isna", receiver),))
        return None

    def _parse_call(self, syntax: ast.expr) -> PythonCall:
        """Return `syntax` as a Python function of its maximal built-in subexpressions."""
        operands: dict[str, Node] = {}

        def replace_subexpressions(child: Any, in_nested_scope: bool) -> Any:
            """Copy an AST node or field, with a variable for each entry added to `operands`."""
            if isinstance(child, list):
                return [replace_subexpressions(item, in_nested_scope) for item in child]
            if not (isinstance(child, ast.AST) and self._has_column(child)):
                return child
            # In a lambda or comprehension, an operation may involve a local variable.
            parse = self.references.get if in_nested_scope else self._parse_builtin
            if child is not syntax and (node := parse(child)):
                operands[name := f"_operand{len(operands)}"] = node
                return ast.Name(name, ast.Load())
            is_nested = in_nested_scope or isinstance(child, _NESTED_SCOPES)
            fields = ast.iter_fields(child)
            return type(child)(**{key: replace_subexpressions(x, is_nested) for key, x in fields})

        template = replace_subexpressions(syntax, False)

        def execute_template(*columns: object) -> object:
            return self._execute(template, **dict(zip(operands, columns, strict=True)))

        return PythonCall(ast.unparse(syntax), execute_template, tuple(operands.values()))


def _get_symbol(operator: ast.AST) -> str:
    """Return the `Operation.symbol` of a Python operator, or "" if dilstat has none."""
    return _PYTHON_OPERATORS.get(type(operator), "")


def _is_string_concatenation(syntax: ast.expr) -> bool:
    """Return whether `syntax` is a string literal, or a sum that has one among its terms."""
    if isinstance(syntax, ast.BinOp) and isinstance(syntax.op, ast.Add):
        return _is_string_concatenation(syntax.left) or _is_string_concatenation(syntax.right)
    return isinstance(syntax, ast.Constant) and isinstance(syntax.value, str)
