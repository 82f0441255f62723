"""What the constructors share, and the base of every model that counts columns jointly."""

__lazy_modules__ = ["dilstat.inputs.formula", "dilstat.results.collection", "dilstat.results.joint"]

import inspect
from annotationlib import Format
from collections.abc import Callable
from difflib import get_close_matches
from typing import ClassVar, Self, Unpack, cast

from dilstat.assumptions.reference import Reference
from dilstat.fitting import fit_joint
from dilstat.inputs.data import build_formula_request, count_joint_tests
from dilstat.inputs.expressions.syntax import get_caller_variables
from dilstat.inputs.formula import NO_REFERENCE_TERM
from dilstat.inputs.references import resolve_prevalences, resolve_references
from dilstat.inputs.request import (
    Request,
    RowOptions,
    build_index_terms,
    build_request,
    to_term_list,
)
from dilstat.inputs.truth import add_truth, separate_truth
from dilstat.messages.errors import NotEstimableError, warn_user
from dilstat.report.explanations import explain_inestimable_tests
from dilstat.results.collection import ResultCollection
from dilstat.results.joint import JointResults
from dilstat.tables.joint import JointTables

_DEFAULTS = {"missing": "adjust"}  # of the row options whose default is not None


def list_row_options[F: Callable[..., object]](constructor: F) -> F:
    """Replace `**options` by the keys of `RowOptions` in the signature that help() shows."""
    signature = inspect.signature(constructor, annotation_format=Format.STRING)
    *parameters, _ = signature.parameters.values()
    parameters += [
        inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=_DEFAULTS.get(name))
        for name in RowOptions.__annotations__
    ]
    vars(constructor)["__signature__"] = signature.replace(parameters=parameters)
    return constructor


def check_row_options(options: RowOptions) -> RowOptions:
    """Return `options`. Raise TypeError for an unknown one, as an explicit signature would."""
    for name in sorted(options.keys() - RowOptions.__optional_keys__):
        matches = get_close_matches(name, [*RowOptions.__annotations__, "dependence", "by"], 1)
        advice = f" Did you mean {matches[0]!r}?" if matches else ""
        if name == "s_by":
            advice = " s_by is for a binary test in DilationModel. Use groups, each with its s."
        elif name == "truth":
            advice = " For one binary test with true labels, use AuditModel."
        raise TypeError(f"The model got an unexpected keyword argument {name!r}.{advice}")
    return options


def resolve_audit_references(s: object, keyed_tables: JointTables) -> list[Reference]:
    """Return each audited table's reference, or None for each if `s` is None."""
    if s is None:
        return cast("list[Reference]", [None] * len(keyed_tables.tables))
    next(iter(keyed_tables.tables.values())).metadata[0].require_reference("s")
    return [check_audit_shape(each) for each in resolve_references(s, keyed_tables)]


def reject_audit_options(case_control_prevalence: object, dependence: object) -> None:
    """Raise ValueError if either option is given, since an audit can use neither."""
    if case_control_prevalence is not None:
        raise ValueError(
            "An audit cannot take case_control_prevalence. If the reference's classes were sampled "
            "separately, pass weights that restore their shares, and the reference as strata."
        )
    if dependence is not None:
        raise ValueError(
            "An audit cannot take dependence: it measures how the two tests err together. Leave it "
            "out, and audit some rows of every cell."
        )


def check_audit_shape(s: Reference, has_labels: bool = True) -> Reference:
    """Return `s`, or raise ValueError if it is a polygon, segment or disk and there are labels."""
    # True labels can identify s more finely than the grid of points that stands for a shape.
    if has_labels and not (s.is_plain or s.validation or s.error_set):
        raise ValueError(
            "With true labels, an audit takes s as values, ranges, an error rate or a validation "
            f"study, and not as a {s.kind}. Give the ranges of its sensitivity and specificity."
        )
    return s


def count_with_truth(
    count: Callable[[object, Request], JointTables], data: object, request: Request, truth: object
) -> JointTables:
    """Return the tables that `count` makes of `data`, with any `truth` as their true labels."""
    request = add_truth(data, request, truth)
    return separate_truth(count(data, request), request.truth_count)


class JointModel[Result: JointResults]:
    """A model of several tests on the same rows. A subclass names its `_results_class`."""

    _results_class: ClassVar[type[JointResults]]

    @list_row_options
    def __init__(
        self,
        data: object = None,
        s: object = None,
        *,
        t: object,
        r: object = "r",
        truth: object = None,
        by: object = None,
        dependence: None = None,
        **options: Unpack[RowOptions],
    ) -> None:
        variables = get_caller_variables(0) if isinstance(options.get("subset"), str) else {}
        request = build_request(
            check_row_options(options),
            variables,
            **build_index_terms(t),
            reference=NO_REFERENCE_TERM if r is None else r,
            groups=to_term_list(by),
        )
        keyed_tables = count_with_truth(count_joint_tests, data, request, truth)
        self._initialize(keyed_tables, s, dependence, options.get("case_control_prevalence"))

    @classmethod
    @list_row_options
    def from_formula(
        cls,
        formula: str,
        data: object,
        s: object = None,
        *,
        truth: object = None,
        eval_env: object = 0,
        dependence: None = None,
        **options: Unpack[RowOptions],
    ) -> Self:
        """Make a model from ``a + b ~ reference``, as in `DilationModel.from_formula`.

        Examples
        --------
        >>> from dilstat import PairedModel, datasets
        >>> rows = datasets.CASS.load_pandas().data
        >>> PairedModel.from_formula("history + exercise ~ r", rows, s=(1, 0.9))
        <PairedModel: history, exercise; sensitivity 0.9, specificity 1>
        """
        variables = get_caller_variables(eval_env)
        frame, request = build_formula_request(formula, data, check_row_options(options), variables)
        keyed_tables = count_with_truth(count_joint_tests, frame, request, truth)
        return cls._from_tables(keyed_tables, s, dependence, options.get("case_control_prevalence"))

    def fit(self, alpha: float = 0.05) -> Result | ResultCollection[Result]:
        """Return the result, or with groups a `ResultCollection` of them.

        Parameters
        ----------
        alpha : float, default 0.05
            The significance level, between 0 and 0.5.
        """
        tables, key_names = self._keyed_tables.tables, self._keyed_tables.key_names
        fits = fit_joint(self._keyed_tables, self._references, self._prevalences, alpha)
        results = cast(list[Result], list(map(self._results_class, fits)))
        if key_names:
            return ResultCollection(dict(zip(tables, results, strict=True)), key_names)
        if not fits[0].failure:
            if results[0].reason:
                raise NotEstimableError(results[0].reason)
            for reason in explain_inestimable_tests(fits[0].joint):
                warn_user(reason)
        return results[0]

    def __repr__(self) -> str:
        tables, names = self._keyed_tables.tables, self._keyed_tables.key_names
        detail = f"{len(tables):,} groups by {', '.join(names)}" if names else self._references[0]
        detail = detail or "no assumed accuracy"
        return f"<{type(self).__name__}: {', '.join(self._test_names)}; {detail}>"

    @classmethod
    def _from_tables(
        cls, keyed_tables: JointTables, s: object, dependence: object, prevalence: object
    ) -> Self:
        """Return the model of rows that are already counted."""
        model = cls.__new__(cls)
        model._initialize(keyed_tables, s, dependence, prevalence)
        return model

    def _initialize(
        self, keyed_tables: JointTables, s: object, dependence: object, prevalence: object
    ) -> None:
        """Store `keyed_tables` with each group's reference and case-control `prevalence`."""
        if dependence is not None:
            raise ValueError(
                "dependence restricts how one binary test errs with the reference, and says "
                "nothing of two tests or of a score. Leave it out: the bounds then hold whatever "
                "the dependence is."
            )
        self._keyed_tables = keyed_tables
        if next(iter(keyed_tables.tables.values())).truth is None:
            self._references = resolve_references(s, keyed_tables)
        else:
            reject_audit_options(prevalence, dependence)
            self._references = resolve_audit_references(s, keyed_tables)
        self._prevalences = resolve_prevalences(prevalence, keyed_tables)

    @property
    def _test_names(self) -> list[str]:
        """The names of the model's tests or scores."""
        return next(iter(self._keyed_tables.tables.values())).names
