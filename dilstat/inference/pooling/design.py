"""The design matrix of a pool whose mean logits depend on covariates, or on each study's s."""

import ast
import re
import warnings
from collections.abc import Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from dilstat.assumptions.reference import Reference
from dilstat.numerics.arrays import Array

REFERENCE_TERMS = ("reference_fpr", "reference_fnr")  # 1 - s, in the order of `Accuracy`
# A formula may come from a saved file, so it may hold only arithmetic and these functions.
_FUNCTIONS = ("C", "I", "bs", "center", "exp", "log", "log2", "log10", "poly", "scale", "Treatment")
_RANK_TOLERANCE = 1e-9  # on the singular values of columns with unit norm
_QUOTED_NAME = re.compile(r"`([\w .%/()-]*)`")
_SYNTAX = (
    *(ast.Expression, ast.Name, ast.Load, ast.Constant, ast.List, ast.keyword),
    *(ast.BinOp, ast.UnaryOp, ast.Compare, ast.operator, ast.unaryop, ast.cmpop),
)


@dataclass(frozen=True, eq=False)
class StudyDesign:
    """What the mean logits are linear in: the terms of `formula`, and the error rates 1 - s.

    Without a target, the pool's medians are over the studies' own rows of the design matrix.
    """

    references: Sequence[Reference]  # by study
    formula: str | None = None
    covariates: Mapping[str, Sequence[Hashable]] = field(default_factory=dict)  # by study
    target: Mapping[str, Hashable] = field(default_factory=dict)  # the covariates of a prediction
    target_reference: Reference | None = None  # its s; None unless it is a prediction

    @cached_property
    def _model_matrix(self) -> Any:
        """The formula's matrix from formulaic, with the intercept first."""
        from formulaic.errors import FormulaicError

        formula = parse_formula(self.formula or "")
        try:
            with np.errstate(all="ignore"):
                return formula.get_model_matrix(pd.DataFrame(self.covariates), na_action="ignore")
        except FormulaicError as error:
            raise ValueError(f"Cannot evaluate covariates {self.formula!r}: {error}") from None

    @cached_property
    def _all_columns(self) -> pd.DataFrame:
        """The intercept, the formula's columns and REFERENCE_TERMS, with a row for each study."""
        errors = pd.DataFrame(_compute_error_rates(self.references), columns=REFERENCE_TERMS)
        if not self.formula:
            return pd.concat([pd.Series(1.0, errors.index, name="Intercept"), errors], axis=1)
        return pd.concat([pd.DataFrame(self._model_matrix, dtype=float), errors], axis=1)

    @cached_property
    def matrix(self) -> pd.DataFrame:
        """The design matrix, of full rank: it omits an error rate that other columns determine."""
        columns, selected = self._all_columns, list[str]()
        for name in columns.columns:
            if not np.isfinite(columns[name]).all():
                raise ValueError(f"The covariate {name!r} is not finite in every study.")
            if has_full_rank(columns[[*selected, name]].to_numpy()):
                selected.append(name)
            elif name not in REFERENCE_TERMS:
                raise ValueError(
                    f"The covariate {name!r} is constant, or the other covariates determine it, in "
                    f"these {len(columns)} studies. Remove a term from covariates, or merge levels."
                )
        return columns[selected]

    @property
    def terms(self) -> dict[str, list[int]]:
        """The indices of each term's columns in `matrix`, without the intercept."""
        indices = self._model_matrix.model_spec.term_indices if self.formula else {}
        terms = {str(term): list(columns) for term, columns in indices.items() if term != "1"}
        errors = [index for index, name in enumerate(self.matrix) if name in REFERENCE_TERMS]
        return terms | ({"reference accuracy": errors} if errors else {})

    @cached_property
    def centre(self) -> Array:
        """The target's row of `matrix` or, without a target, the mean row."""
        if self.target_reference is None:
            return np.asarray(self.matrix.to_numpy().mean(0))
        row = self._evaluate_target() if self.formula else np.ones(1)
        row = np.append(row, _compute_error_rates([self.target_reference])).astype(float)
        if not np.isfinite(row).all():
            raise ValueError(f"The terms of {self.formula!r} are not finite at {self.target}.")
        is_selected = self._all_columns.columns.isin(self.matrix.columns)
        # Each omitted column is a linear function of the others, which the target must satisfy.
        weights = np.linalg.lstsq(self.matrix, self._all_columns)[0]
        if len(set(self.references)) > 1 and not np.allclose(row[is_selected] @ weights, row):
            raise ValueError(
                f"The studies do not determine a prediction at s = ({self.target_reference}). Give "
                "the s of a reference that was used, with covariates that it was used with."
            )
        return np.asarray(row[is_selected])

    def _evaluate_target(self) -> Array:
        """Return the formula's columns at `target`. Raise ValueError for an unknown level."""
        from formulaic.errors import FormulaicError

        specification = self._model_matrix.model_spec
        try:
            with warnings.catch_warnings(action="error"), np.errstate(all="ignore"):
                return np.ravel(specification.get_model_matrix(pd.DataFrame([self.target])))
        except FormulaicError, Warning:
            levels = {name: list(dict.fromkeys(x))[:8] for name, x in self.covariates.items()}
            raise ValueError(
                f"Cannot predict at {self.target}: give a number for a numeric covariate, and "
                f"otherwise one of the studies' levels. Their values include {levels}."
            ) from None

    @cached_property
    def scale(self) -> Array:
        """The standard deviation of each column of `matrix` but the intercept."""
        return np.asarray(self.matrix.to_numpy()[:, 1:].std(0))

    @cached_property
    def regressors(self) -> Array:
        """`matrix` less `centre`, over `scale`, without the intercept: (studies, columns)."""
        return np.asarray((self.matrix.to_numpy() - self.centre)[:, 1:] / self.scale)

    @cached_property
    def study_order(self) -> Array:
        """The studies' indices, sorted so that results do not depend on the order of the sheet."""
        keys = [s.vertices for s in self.references], self.matrix.to_numpy().tolist()
        return np.array(sorted(range(len(self.references)), key=lambda i: (keys[0][i], keys[1][i])))

    def drop_target(self) -> StudyDesign:
        """Return the design whose centre is the studies' mean row."""
        return replace(self, target={}, target_reference=None)

    def drop_study(self, index: int) -> StudyDesign:
        """Return the design without the study at `index`."""
        covariates = {name: (*x[:index], *x[index + 1 :]) for name, x in self.covariates.items()}
        references = *self.references[:index], *self.references[index + 1 :]
        return replace(self, references=references, covariates=covariates)


def _compute_error_rates(references: Sequence[Reference]) -> Array:
    """Return rows (1 - specificity, 1 - sensitivity), at the centre of each reference's set."""
    outlines = (s.vertices if s.error_set else s.estimate_outline for s in references)
    return 1 - np.array([np.mean(outline, axis=0) for outline in outlines]).round(12)


def has_full_rank(matrix: Array) -> bool:
    """Return whether the columns of `matrix` are linearly independent, whatever their units."""
    norms = np.linalg.norm(matrix, axis=0)
    return bool(
        norms.all() and np.linalg.matrix_rank(matrix / norms, tol=_RANK_TOLERANCE) == len(norms)
    )


def parse_formula(text: str) -> Any:
    """Return formulaic's formula for the option `covariates`, after checking its syntax."""
    from formulaic import Formula, SimpleFormula
    from formulaic.errors import FormulaicError

    usage = "covariates must be a one-sided formula with an intercept, such as 'year + setting'"
    if not isinstance(text, str):
        raise TypeError(f"{usage}; got {text!r}.")
    try:
        formula = Formula(text)
    except (FormulaicError, SyntaxError) as error:
        raise ValueError(f"{usage}; got {text!r}: {str(error).splitlines()[0]}") from None
    if not isinstance(formula, SimpleFormula) or len(formula) < 2 or formula[0] != "1":
        raise ValueError(f"{usage}; got {text!r}.")
    for factor in (x for term in formula for x in term.factors if x.eval_method.value == "python"):
        for node in _walk_expression(factor.expr):
            is_call = isinstance(node, ast.Call) and ast.unparse(node.func) in _FUNCTIONS
            if not (is_call or isinstance(node, _SYNTAX)):
                raise ValueError(
                    f"covariates may use arithmetic and the functions {', '.join(_FUNCTIONS)}; got "
                    f"{factor.expr!r}. Compute that term as a column of the frame."
                )
    return formula


def _walk_expression(expression: str) -> Iterator[ast.AST]:
    """Yield the syntax nodes of a term's `expression`, with 0 for each name in backticks."""
    return ast.walk(ast.parse(_QUOTED_NAME.sub("0", expression), mode="eval"))


def list_formula_columns(text: str, columns: Sequence[str]) -> list[str]:
    """Return the `columns` that the formula `text` uses. Raise ValueError if it names another."""
    # formulaic's `required_variables` omits the arguments of center() and poly().
    names: set[str] = set()
    for factor in (x for term in parse_formula(text) for x in term.factors):
        if factor.eval_method.value == "lookup":
            names.add(factor.expr)
        else:
            names.update(x.id for x in _walk_expression(factor.expr) if isinstance(x, ast.Name))
            names.update(_QUOTED_NAME.findall(factor.expr))
    if unknown := names - {*columns, *_FUNCTIONS}:
        raise ValueError(
            f"covariates names {min(unknown)!r}, which is no column of the studies. They have "
            f"{', '.join(map(repr, columns))}."
        )
    return [name for name in columns if name in names]
