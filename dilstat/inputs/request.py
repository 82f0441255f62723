"""The columns and options that the user asked to count, independent of the counting engine."""

__lazy_modules__ = ["dilstat.inputs.formula"]

from collections.abc import Collection, Hashable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, TypedDict

import numpy as np
import pandas as pd

from dilstat.inputs.formula import FormulaTerm
from dilstat.inputs.labels.rule import LabelRule
from dilstat.inputs.text import match_name
from dilstat.tables.axes import FREQUENCY, ROLES


def is_name(term: object) -> bool:
    """Return whether `term` is a column name or an expression, and not an array of values."""
    return isinstance(term, FormulaTerm | tuple) or pd.api.types.is_scalar(term)


def to_term_list(terms: Any, columns: Collection[Hashable] = (), row_count: int = -1) -> Any:
    """Return an option that takes one column or several as a sequence of terms.

    A list of length `row_count` is one column of values, unless every item names one of `columns`.
    """
    if isinstance(terms, pd.DataFrame):
        return [column for _, column in terms.items()]
    # A matrix of labels has one term per column. Fractions may be one model's class probabilities.
    is_matrix = isinstance(terms, np.ndarray) and terms.ndim == 2
    if is_matrix and not (terms.dtype.kind == "f" and (terms % 1 > 0).any()):
        return list(terms.T)
    if not isinstance(terms, list | tuple | pd.Index):
        return [] if terms is None else [terms]
    if not len(terms):
        return terms
    first = terms[0]
    if not (isinstance(terms, pd.Index) or is_name(first)) and getattr(first, "ndim", None) == 0:
        return [list(terms)]  # the elements of one tensor
    if len(terms) != row_count or row_count < 2 or isinstance(first, FormulaTerm):
        return terms
    if not is_name(first) and len(first) > 1:  # a list of arrays
        return terms
    if all(is_name(term) and match_name(term, columns) is not None for term in terms):
        return terms
    return [terms if isinstance(terms, pd.Index) else list(terms)]


def build_index_terms(tests: object, default_name: str = "t") -> dict[str, Any]:
    """Return the `indexes` and `default_names` of a Request. `tests` may be a frame or a dict."""
    if not isinstance(tests, Mapping | pd.DataFrame):
        return {"indexes": to_term_list(tests), "default_names": [default_name]}
    columns = [x.rename(str(name)) if isinstance(x, pd.Series) else x for name, x in tests.items()]
    return {"indexes": columns, "default_names": [str(name) for name in tests]}


class RowOptions(TypedDict, total=False):
    """The arguments that every constructor from rows shares. See `DilationModel` for each."""

    positive: object
    negative: object
    indeterminate: Mapping[Any, Any] | None
    missing: str
    subset: object
    verified_by: object
    case_control_prevalence: object
    # One key for each member of ROLES.
    freq_weights: object
    weights: object
    strata: object
    cluster: object


@dataclass(frozen=True, kw_only=True)
class Request:
    """The columns to count. Each term is a column name, an expression or one value per row."""

    indexes: Sequence[Any]
    # For indexes that are unnamed arrays: a name for each, or one prefix to number.
    default_names: Sequence[str] = ("t",)
    reference: Any
    has_reference: bool = True  # see `allow_no_reference`
    has_classes: bool = False  # whether the tests hold class labels, and not binary results
    truth_count: int = 0  # 1 if the last of `indexes` is an audit's true labels
    groups: Sequence[Any] = ()
    verified_by: Sequence[Any] = ()
    rule: LabelRule = field(default_factory=LabelRule)
    subset: Any = None
    roles: Mapping[str, Any] = field(default_factory=dict)  # by the role's option
    variables: Mapping[str, Any] = field(default_factory=dict)  # for expressions

    def __post_init__(self) -> None:
        if not len(self.indexes) or self.reference is None:
            raise ValueError("t and r must each name a column.")
        check_verified_by(self.verified_by, self.rule)

    def get_shared_terms(self) -> dict[str, Any]:
        """Return the terms that all index tests share, by the keys that `read_rows` expects."""
        groups = {f"group{index}": term for index, term in enumerate(self.groups)}
        verified = {f"verified{index}": term for index, term in enumerate(self.verified_by)}
        return {"r": self.reference, **groups, **verified, **self.roles}

    @property
    def needs_full_design(self) -> bool:
        """Whether the rows outside the subset count as sampling units."""
        return self.subset is not None and bool(self.roles.keys() - {FREQUENCY.option})


def check_verified_by(terms: Sequence[object], rule: LabelRule) -> None:
    """Raise if `verified_by` has `terms`, but missing results are not adjusted for."""
    if len(terms) and rule.missing != "adjust":
        raise ValueError(
            "verified_by is for rows that lack a result and are adjusted for, so it needs "
            "missing='adjust' and no case_control_prevalence. Leave it out."
        )


def build_request(
    options: RowOptions,
    variables: Mapping[str, object],
    *,
    indexes: Sequence[object],
    reference: object,
    groups: Sequence[object] = (),
    default_names: Sequence[str] = ("t",),
    rule: LabelRule | None = None,
) -> Request:
    """Return the request for these terms. `rule` defaults to the one that `options` describe."""
    roles = {role.option: options.get(role.option) for role in ROLES}
    return Request(
        indexes=indexes,
        default_names=default_names,
        reference=reference,
        groups=groups,
        rule=rule or build_label_rule(options),
        verified_by=to_term_list(options.get("verified_by")),
        subset=options.get("subset"),
        roles={option: term for option, term in roles.items() if term is not None},
        variables=variables,
    )


def build_label_rule(options: Mapping[str, Any]) -> LabelRule:
    """Return the rule for the label options in `options`, which has the keys of `RowOptions`."""
    names = ("positive", "negative", "indeterminate", "missing")
    rule = LabelRule(**{name: options[name] for name in names if name in options})
    if options.get("case_control_prevalence") is not None and rule.missing == "adjust":
        # Rows were sampled by reference result, so the complete rows of each class suffice.
        rule.missing = "drop"
    return rule
