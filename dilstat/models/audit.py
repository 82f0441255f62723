"""The model of an audit: counted tables in which some rows have the truth."""

from collections.abc import Hashable, Mapping
from dataclasses import replace
from typing import Any, Unpack, cast

import pandas as pd

from dilstat.assumptions.reference import Reference
from dilstat.inference.audit.fit import AuditFit, fit_audits
from dilstat.inference.estimability import explain_missing_audit_variance
from dilstat.inputs.data import build_formula_request, count_joint_tests
from dilstat.inputs.expressions.syntax import get_caller_variables
from dilstat.inputs.formula import NO_REFERENCE_TERM, FormulaTerm
from dilstat.inputs.published.counts import read_audit, read_index_audit
from dilstat.inputs.published.crosstab import is_crosstab
from dilstat.inputs.references import resolve_references
from dilstat.inputs.request import Request, RowOptions, build_request, to_term_list
from dilstat.inputs.truth import add_truth, allow_no_reference
from dilstat.messages.errors import NotEstimableError, check_alpha, warn_user
from dilstat.models.base import (
    check_audit_shape,
    check_row_options,
    list_row_options,
    reject_audit_options,
)
from dilstat.results.audit import AuditResults, build_counts_frame, build_plans
from dilstat.results.base import Measures
from dilstat.results.collection import ResultCollection
from dilstat.tables.audit import AnnotatedAuditSample, build_audit_sample
from dilstat.tables.joint import JointTables

type OneOrSeveral = AuditResults | ResultCollection[AuditResults]


class AuditModel[Fitted]:
    """An index test and a reference, with the truth known for some of the rows.

    The audited rows must be chosen at random within each cell of the two tests' table. The cells
    may be audited at different rates, and a cell may be skipped. The data are counted once, when
    the model is made. It keeps the counts and never the rows.

    Parameters
    ----------
    data : frame
        All the rows, audited or not, in any frame that `DilationModel` takes. Leave it out if
        ``t``, ``r`` and ``truth`` are the values themselves.
    s : Reference, dict or pair, optional
        The reference's accuracy, if something is known of it: values, ranges or a validation
        study, or a mapping from each group to its own.
    t, r : str, default "t" and "r"
        The columns of the index test and the reference. Pass ``r=None`` if there is no reference.
    truth : str, optional
        The column of true labels, which is blank in the rows that were not audited. Leave it out
        to plan a first audit.
    missing : {"adjust", "drop", "raise"}, default "adjust"
        What to do with a row that lacks one test's result. It never applies to the truth.
    verified_by : str, list of str or array, optional
        Further columns on which it depended whether a row was audited, or got its reference result.
    by, positive, negative, indeterminate, subset, freq_weights, weights, cluster, strata
        As in `DilationModel`. A row whose truth is dropped as indeterminate counts as not audited.

    Examples
    --------
    >>> import pandas as pd
    >>> from dilstat import AuditModel
    >>> rows = pd.DataFrame({
    ...     "model": [1, 1, 1, 1, 1, 0, 0, 0, 0, 0],
    ...     "crowd": [1, 1, 0, 0, 0, 1, 1, 1, 0, 0],
    ...     "gold": [1, None, 1, 0, None, 1, 0, None, 0, None],
    ...     "n": [20, 280, 8, 12, 40, 15, 5, 30, 40, 550],
    ... })
    >>> AuditModel(rows, t="model", r="crowd", truth="gold", freq_weights="n").fit()
    <AuditResults: informative, p = ..., n = 1000, 100 audited>
    >>> model = AuditModel.from_formula("model ~ crowd", rows, truth="gold", freq_weights="n")
    >>> model.fit().estimates("sensitivity").round(3).tolist()
    [0.896]
    """

    __slots__ = ("_key_names", "_keyed_tables", "_references")

    @list_row_options
    def __init__(
        self: AuditModel[OneOrSeveral],
        data: object = None,
        s: object = None,
        *,
        t: object = "t",
        r: object = "r",
        truth: object = None,
        by: object = None,
        dependence: None = None,
        **options: Unpack[RowOptions],
    ) -> None:
        variables = get_caller_variables(0) if isinstance(options.get("subset"), str) else {}
        reject_audit_options(options.get("case_control_prevalence"), dependence)
        request = build_request(
            check_row_options(options),
            variables,
            indexes=to_term_list(t),
            reference=NO_REFERENCE_TERM if r is None else r,
            groups=to_term_list(by),
        )
        self._initialize_from_joint(_count_rows(data, request, truth), s)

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
    ) -> AuditModel[OneOrSeveral]:
        """Make a model from a formula, ``index ~ reference`` or ``index ~ reference | group``.

        The formula and `eval_env` are as in `DilationModel.from_formula`, and the rest as in
        `AuditModel`. `truth` may be an expression too, such as ``"I(grade >= 2)"``. With no
        reference, write ``index ~ 1``.
        """
        reject_audit_options(options.get("case_control_prevalence"), dependence)
        variables = get_caller_variables(eval_env)
        frame, request = build_formula_request(formula, data, check_row_options(options), variables)
        return cls._from_tables(_count_rows(frame, request, truth), s)

    @classmethod
    def from_counts(
        cls,
        *,
        tp: int | None = None,
        fp: int | None = None,
        fn: int | None = None,
        tn: int | None = None,
        audited: object = None,
        cases: object = None,
        s: object = None,
        unverified_positive: int = 0,
        unverified_negative: int = 0,
        index_positive: int | None = None,
        index_negative: int | None = None,
    ) -> AuditModel[AuditResults]:
        """Make a model from one table's counts and its audit's.

        Parameters
        ----------
        tp, fp, fn, tn : int
            The index test against the reference, in all the rows, audited or not.
        audited, cases : dict or four counts, optional
            For each cell, how many of its rows have a true label, and how many of those are truly
            positive. A dict is by the cells' names, and one that it leaves out was not audited.
        s : Reference, dict or pair, optional
            As in `AuditModel`.
        unverified_positive, unverified_negative : int, default 0
            Further index positives and negatives, which have no reference result. `audited` and
            `cases` may name these too.
        index_positive, index_negative : int, optional
            The two cells of an audit with no reference, in place of all the counts above.

        Examples
        --------
        Resolving only the discordant results leaves wide bounds, unless s is known.

        >>> from dilstat import AuditModel
        >>> counts = dict(tp=90, fp=20, fn=10, tn=380)
        >>> audit = dict(audited={"fp": 20, "fn": 10}, cases={"fp": 12, "fn": 7})
        >>> AuditModel.from_counts(**counts, **audit).fit().is_point
        False
        >>> s = {"sensitivity": 0.85, "specificity": 0.99}
        >>> AuditModel.from_counts(**counts, **audit, s=s).fit().is_point
        True

        With no reference:

        >>> counts = dict(index_positive=3000, index_negative=7000)
        >>> result = AuditModel.from_counts(**counts, audited=(60, 140), cases=(48, 10)).fit()
        >>> result.conf_int(measures="prevalence").round(3).to_numpy().tolist()
        [[0.246, 0.337]]
        """
        cells, unverified = (tp, fp, fn, tn), (unverified_positive, unverified_negative)
        if index_positive is None and index_negative is None and None not in cells:
            annotated = read_audit(cells, unverified, audited, cases)
        elif cells == (None,) * 4 and not any(unverified):
            annotated = read_index_audit((index_positive, index_negative), audited, cases)
        else:
            raise TypeError(
                "Give all of tp, fp, fn and tn or, if there is no reference, only index_positive "
                "and index_negative."
            )
        model = cls.__new__(cls)
        model._initialize({(): annotated}, (), s)
        return cast("AuditModel[AuditResults]", model)

    @classmethod
    def _from_tables(cls, keyed_tables: JointTables, s: object) -> AuditModel[Any]:
        """A model of rows that are already counted, with any true labels as a second test."""
        model = cls.__new__(cls)
        model._initialize_from_joint(keyed_tables, s)
        return model

    def _initialize_from_joint(self, keyed_tables: JointTables, s: object) -> None:
        """Store each group's joint counts as an audited table."""
        tables = {
            key: build_audit_sample(joint, explain_missing_audit_variance(joint))
            for key, joint in keyed_tables.tables.items()
        }
        self._initialize(tables, keyed_tables.key_names, s)

    def _initialize(
        self, tables: Mapping[Hashable, AnnotatedAuditSample], key_names: tuple[str, ...], s: object
    ) -> None:
        """Store `tables` with each one's reference, which is None without `s`."""
        self._keyed_tables, self._key_names = tables, key_names
        self._references: list[Reference | None] = [None] * len(tables)
        if s is not None:
            next(iter(tables.values())).metadata.require_reference("s")
            keys = JointTables(cast(Any, tables), key_names)  # only its keys are read
            self._references = [
                check_audit_shape(each, bool(annotated.sample.audited.any()))
                for each, annotated in zip(
                    resolve_references(s, keys), tables.values(), strict=True
                )
            ]

    @property
    def counts(self) -> pd.DataFrame:
        """For each cell, unweighted: its `rows`, those `audited`, and the true `cases` in those."""
        frames = {
            key: build_counts_frame(annotated.sample, annotated.metadata)
            for key, annotated in self._keyed_tables.items()
        }
        return pd.concat(frames, names=list(self._key_names)) if self._key_names else frames[()]

    def fit(self, alpha: float = 0.05) -> Fitted:
        """Estimate both tests' accuracy, and test whether the index test is related to the truth.

        Parameters
        ----------
        alpha : float, default 0.05
            The significance level, between 0 and 0.5.

        Returns
        -------
        AuditResults or ResultCollection
            The latter if there are groups.

        Notes
        -----
        The likelihood is that of the table's three proportions, and of each cell's rate of true
        cases among its audited rows. An s restricts the same unknowns. The test is its likelihood
        ratio against a Youden's index of 0. Without true labels, the results are those of
        `DilationModel`. :doc:`/audit` has the details.
        """
        fits = self._fit_tables(alpha)
        if self._key_names:
            results = dict(zip(self._keyed_tables, map(AuditResults, fits), strict=True))
            return cast(Fitted, ResultCollection(results, self._key_names))
        (fit,) = fits
        if fit.has_no_data:
            raise NotEstimableError(fit.known_outcome.reason)
        if fit.known_outcome.reason:
            warn_user(fit.known_outcome.reason)
        return cast(Fitted, AuditResults(fit))

    def plan(self, budget: int, *, measures: Measures = None, alpha: float = 0.05) -> Any:
        """Say how many further rows to audit in each cell, and what widths to expect.

        It needs no true label yet. What the audit will find is then guessed from s, which only
        guides the plan: the planned audit gives point estimates without it.

        Parameters
        ----------
        budget : int
            The further rows that can be audited; with groups, in each group.
        measures : str or list of str, optional
            Those to make precise, by default sensitivity and specificity.
        alpha : float, default 0.05
            Sets the level of the intervals.

        Returns
        -------
        AuditPlan
            Or a dict of them by group.

        Notes
        -----
        Neyman's allocation: a cell's rows are proportional to its standard deviation, times the
        measures' slope in its rate of true cases.

        Examples
        --------
        >>> from dilstat import AuditModel
        >>> s = {"sensitivity": 0.75, "specificity": 0.98}
        >>> model = AuditModel.from_counts(tp=3075, fp=1619, fn=1619, tn=43687, s=s)
        >>> model.plan(300, measures="ppv").allocation[["fn", "tn"]].tolist()
        [0, 0]
        """
        prefixes = (f"{key!r}: " * bool(self._key_names) for key in self._keyed_tables)
        fits = dict(zip(prefixes, self._fit_tables(alpha), strict=True))
        plans = dict(zip(self._keyed_tables, build_plans(fits, budget, measures), strict=True))
        return plans if self._key_names else plans[()]

    def _fit_tables(self, alpha: float) -> list[AuditFit]:
        """Return the audit's fit for each group, at the significance level `alpha`."""
        return fit_audits(list(self._keyed_tables.values()), self._references, check_alpha(alpha))

    def __repr__(self) -> str:
        (rows, audited, _), names = self.counts.sum(), ", ".join(self._key_names)
        groups = f"{len(self._keyed_tables):,} tables by {names}; " if names else ""
        return f"<AuditModel: {groups}{rows:,} rows, {audited:,} audited>"


def _count_rows(data: object, request: Request, truth: object) -> JointTables:
    """Return the joint counts of the two tests, with `truth` as a second index test."""
    indexes = list(request.indexes)
    axes = indexes[0], request.reference
    if (
        isinstance(data, pd.DataFrame)
        and all(isinstance(name, str) for name in axes)
        and is_crosstab(data, *axes)
    ):
        raise TypeError(
            "An audit needs rows, and data is a crosstab. For counts, use "
            "AuditModel.from_counts(tp=, fp=, fn=, tn=, audited=, cases=)."
        )
    if len(indexes) > 1:
        if not all(isinstance(term, FormulaTerm | str) for term in indexes) or data is None:
            indexes = [indexes]  # a list of one test's results
        else:
            raise ValueError(
                "An audit takes one index test, since its rows are chosen by that test's cells. "
                "Compare tests with PairedModel(truth=), or fit each apart and name in verified_by "
                "any other that guided the audit."
            )
    request = add_truth(data, replace(request, indexes=indexes), truth)
    return count_joint_tests(data, allow_no_reference(request))
