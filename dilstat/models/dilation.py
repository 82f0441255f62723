"""The model: counted tables, and what is assumed of the reference test."""

__lazy_modules__ = [
    "dilstat.inputs.counting.joint",
    "dilstat.inputs.counting.levels",
    "dilstat.inputs.counting.two_by_two",
    "dilstat.inputs.published.studies",
    "dilstat.models.differential",
    "dilstat.results.deferred",
    "dilstat.results.dilation_collection",
]

from collections.abc import Mapping, Sequence
from typing import Any, Unpack, cast

import pandas as pd

from dilstat.assumptions.dependence import as_restriction
from dilstat.assumptions.odds_ratio import OddsRatio
from dilstat.assumptions.partition import ReferenceMap
from dilstat.fitting import fit_table
from dilstat.inference.dilation.registry import DEFAULT_METHOD
from dilstat.inference.estimability import explain_missing_estimate
from dilstat.inference.multiplicity import check_adjust
from dilstat.inference.options import FitOptions, Seed
from dilstat.inputs.counting.joint import count_tests
from dilstat.inputs.counting.levels import Thresholds
from dilstat.inputs.counting.rows import EncodedRows
from dilstat.inputs.counting.two_by_two import count_classifiers, count_partly_verified_classifiers
from dilstat.inputs.data import (
    build_formula_request,
    count_data,
    count_rows,
    count_score_thresholds,
    read_tests_with_s_by,
    to_study_frame,
)
from dilstat.inputs.expressions.syntax import get_caller_variables
from dilstat.inputs.labels.rule import LabelRule
from dilstat.inputs.published.counts import (
    build_partly_verified_table,
    check_cell_counts,
    read_shares,
)
from dilstat.inputs.published.studies import read_studies
from dilstat.inputs.references import apply_prevalence, resolve_references
from dilstat.inputs.request import RowOptions, build_request, to_term_list
from dilstat.messages.errors import NotEstimableError
from dilstat.models.base import check_row_options, list_row_options
from dilstat.models.differential import (
    build_count_frame,
    fit_differential,
    resolve_reference_map,
    split_classifiers,
)
from dilstat.results.deferred import fit_lazily
from dilstat.results.dilation import DilationResults
from dilstat.results.dilation_collection import DilationCollection, ThresholdResults
from dilstat.results.sets import DilatorSet
from dilstat.tables.articles import StudyTables
from dilstat.tables.axes import CELL_NAMES
from dilstat.tables.joint import JointTables
from dilstat.tables.sample import AnnotatedSample, KeyedTables

_UNREQUESTED_ADJUSTMENTS = ("auto", "none", None)  # the values of `adjust` that s_by accepts
type OneOrSeveral = DilationResults | DilationCollection


class DilationModel[Fitted]:
    """An index test judged against an imperfect reference test.

    The data are counted once, when the model is made. It keeps the counts and never the rows.

    Parameters
    ----------
    data : data set, frame, crosstab or 2 x 2 array
        Rows in a pandas, polars, Arrow, DuckDB or Dask frame or a dict of columns; a data set from
        `dilstat.datasets`; a crosstab whose axes are named as ``t`` and ``r``; or a bare array.
        Leave it out if ``t`` and ``r`` are the values themselves.
    s : Reference, dict or pair
        The reference's accuracy, as ``Reference(sensitivity=, specificity=)``, a dict with those
        keys, or a bare pair in the paper's order, **(specificity, sensitivity)**. For several
        tables it may be a mapping from each group to its own s.
    s_by : str or array, optional
        The column by which the reference differs, which may be the index test. ``s`` then maps each
        of its values to an accuracy, and the result, a `DifferentialResults`, is for all rows.
    t : str or list of str, default "t"
        The index test's column, or one column for each of several classifiers.
    r : str, default "r"
        The reference test's column.
    by : str, list of str or array, optional
        Columns or index levels whose groups each get a table, or a label for each row.
    layout : {"paper", "textbook", "sklearn"}, optional
        For an array, or a table with unnamed axes: [[tn, fn], [fp, tp]], [[tp, fp], [fn, tn]] or
        [[tn, fp], [fn, tp]].
    positive, negative : label, list or dict, optional
        The labels of each class, for all columns or in a dict by column. ``negative="rest"`` is
        every label that is not positive. Labels such as 1, True, "yes" and "pos" need neither.
    indeterminate : dict, optional
        What to do with each further label: "drop", "positive" or "negative". A dict of such dicts
        gives them by column.
    missing : {"adjust", "drop", "raise"}, default "adjust"
        What to do with a row that lacks one test's result. "adjust" takes it to be like the
        complete rows with its other result, which corrects for partial verification. "drop" is
        right only if results are missing wholly at random.
    verified_by : str, list of str or array, optional
        Further columns on which it depended whether a row got its reference result.
    subset : str, boolean mask or index labels, optional
        The rows to use, such as ``"age >= 18"``.
    freq_weights : str or array, optional
        How many observations each row stands for.
    weights, cluster, strata : str or array, optional
        Sampling weights, clusters and strata. Clusters are nested within strata.
    case_control_prevalence : float, (float, float) or mapping, optional
        The reference's two classes were sampled separately, from a population in which the
        condition has this prevalence. It may be a range, or a mapping by group.
    dependence : str or OddsRatio, optional
        A restriction on how the two tests err together: "wrongly_agree_y1", "wrongly_agree_y0",
        "wrongly_agree_both", "independent", or limits such as ``OddsRatio(1, 10)``.

    Examples
    --------
    >>> from dilstat import DilationModel, Reference, datasets
    >>> pcr = Reference(sensitivity=0.9, specificity=1.0)
    >>> DilationModel(datasets.Ai2020.load_pandas(), s=pcr).fit().verdict
    'dilation not rejected'
    >>> DilationModel([[113, 25], [21, 120]], s=pcr, layout="textbook").fit().verdict
    'informative'
    """

    __slots__ = ("_differential", "_has_thresholds", "_keyed_tables", "_references", "_restriction")
    _differential: tuple[JointTables, ReferenceMap] | None  # if `s_by` has several values

    @list_row_options
    def __init__(
        self: DilationModel[OneOrSeveral],
        data: object = None,
        s: object = None,
        *,
        t: object = "t",
        r: object = "r",
        by: object = None,
        layout: str | None = None,
        s_by: object = None,
        dependence: str | OddsRatio | None = None,
        **options: Unpack[RowOptions],
    ) -> None:
        variables = get_caller_variables(0) if isinstance(options.get("subset"), str) else {}
        request = build_request(
            check_row_options(options),
            variables,
            indexes=to_term_list(t),
            reference=r,
            groups=to_term_list(by),
        )
        prevalence = options.get("case_control_prevalence")
        if s_by is None:
            self._initialize(count_data(data, request, layout), s, dependence, prevalence)
        elif layout is None:
            rows, columns = read_tests_with_s_by(data, request, s_by)
            self._initialize_differential(rows, columns, request.rule, s, dependence, prevalence)
        else:
            raise ValueError("s_by cannot be used with layout. Use from_counts(s_by='t').")

    @classmethod
    @list_row_options
    def from_formula(
        cls,
        formula: str,
        data: object,
        s: object,
        *,
        eval_env: object = 0,
        s_by: object = None,
        dependence: str | OddsRatio | None = None,
        **options: Unpack[RowOptions],
    ) -> DilationModel[OneOrSeveral]:
        """Make a model from a formula and a frame of rows.

        Parameters
        ----------
        formula : str
            ``index ~ reference``, with ``a + b ~ reference`` for several classifiers and
            ``| site + year`` for groups. A term is a column, ``Q("awkward name")``, or an
            expression such as ``I(score > 0.5)``, which is missing where its columns are.
        eval_env : int, mapping or patsy.EvalEnvironment, default 0
            Where expressions find functions and constants: 0 is the caller, 1 its caller, and so
            on. Columns are never taken from there.
        data, s, s_by, subset, positive, negative, indeterminate, missing
            As in `DilationModel`.
        verified_by, freq_weights, weights, cluster, strata, case_control_prevalence, dependence
            As in `DilationModel`.

        Examples
        --------
        >>> from dilstat import DilationModel, Reference, datasets
        >>> rows = datasets.BinaxNOW.load_pandas().data
        >>> pcr = Reference(sensitivity=0.9, specificity=1.0)
        >>> DilationModel.from_formula("t ~ r | study", rows, s=pcr).fit()["symptomatic"].nobs
        929
        """
        variables = get_caller_variables(eval_env)
        frame, request = build_formula_request(formula, data, check_row_options(options), variables)
        prevalence = options.get("case_control_prevalence")
        if s_by is None:
            return cls._from_tables(count_rows(frame, request), s, dependence, prevalence)
        rows, columns = read_tests_with_s_by(frame, request, s_by)
        return cls._from_differential_rows(rows, columns, request.rule, s, dependence, prevalence)

    @classmethod
    def from_counts(
        cls,
        *,
        tp: int,
        fp: int,
        fn: int,
        tn: int,
        s: object,
        unverified_positive: int = 0,
        unverified_negative: int = 0,
        s_by: str | None = None,
        case_control_prevalence: object = None,
        dependence: str | OddsRatio | None = None,
    ) -> DilationModel[DilationResults]:
        """Make a model from one table's counts.

        Parameters
        ----------
        tp, fp, fn, tn : int
            Rows where both tests, only the index test, only the reference, and neither is positive.
        unverified_positive, unverified_negative : int, default 0
            Further index positives and negatives, which have no reference result.
        s_by : "t", optional
            Index positives and negatives had different references. ``s`` then has the keys
            "positive" and "negative".
        s, case_control_prevalence, dependence
            As in `DilationModel`.

        Examples
        --------
        >>> from dilstat import DilationModel, Reference
        >>> pcr = Reference(sensitivity=0.9, specificity=1.0)
        >>> model = DilationModel.from_counts(tp=113, fp=25, fn=21, tn=120, s=pcr)
        >>> round(model.fit("bcs").statistic, 4)
        39.6268
        """
        unverified = unverified_positive, unverified_negative
        keyed_tables = KeyedTables(
            {(): build_partly_verified_table(check_cell_counts(tp, fp, fn, tn), unverified)}
        )
        if s_by is None:
            return cls._from_tables(keyed_tables, s, dependence, case_control_prevalence)
        frame = build_count_frame(keyed_tables.tables[()].sample, s_by)
        options: dict[str, Any] = {"case_control_prevalence": case_control_prevalence}
        model = cls(frame, s, s_by="t", freq_weights="count", dependence=dependence, **options)
        return cast("DilationModel[DilationResults]", model)

    @classmethod
    def from_shares(
        cls,
        shares: object,
        cov: object,
        *,
        nobs: int,
        df: float,
        s: object,
        case_control_prevalence: object = None,
        dependence: str | OddsRatio | None = None,
    ) -> DilationModel[DilationResults]:
        """Make a model from a table that survey software has estimated.

        Parameters
        ----------
        shares : dict or Series
            The population's shares, named tp, fp, fn and tn.
        cov : frame or 4 x 4 array
            Their covariance: a frame with those names, or an array in the order of `shares`.
        nobs : int
            The number of rows.
        df : float
            The design's degrees of freedom, as a rule its clusters less its strata.
        s, case_control_prevalence, dependence
            As in `DilationModel`.

        Examples
        --------
        >>> import numpy as np
        >>> from dilstat import DilationModel
        >>> shares = {"tp": 0.3, "fp": 0.1, "fn": 0.1, "tn": 0.5}
        >>> p = np.array(list(shares.values()))
        >>> cov = 2 * (np.diag(p) - np.outer(p, p)) / 1000
        >>> result = DilationModel.from_shares(shares, cov, nobs=1000, df=30, s=(0.95, 0.9)).fit()
        >>> result.verdict, round(result.design_effect, 2)
        ('informative', 2.0)
        """
        keyed_tables = KeyedTables({(): AnnotatedSample(read_shares(shares, cov, nobs, df))})
        return cls._from_tables(keyed_tables, s, dependence, case_control_prevalence)

    @classmethod
    def from_studies(
        cls,
        frame: object,
        s: object,
        *,
        study: object = None,
        by: object = None,
        tp: object = None,
        fp: object = None,
        fn: object = None,
        tn: object = None,
        positives: object = None,
        negatives: object = None,
        sensitivity: object = None,
        specificity: object = None,
        totals: str = "raise",
        indeterminate: Mapping[Any, str] | None = None,
        case_control_prevalence: object = None,
        dependence: str | OddsRatio | None = None,
    ) -> DilationModel[DilationCollection]:
        """Make a model with one table for each row of a frame.

        A row with a blank or invalid count is reported as not estimable while the rest run, and
        `DilationCollection.pool` refuses it. :doc:`/studies` has the rules for reading the frame.

        Parameters
        ----------
        frame : frame
            Has the columns tp, fp, fn and tn, in any case or order, and any others. The columns
            unverified_positive and unverified_negative are as in `from_counts`.
        s : Reference, dict, pair, mapping or list
            One s for all; a mapping by study; a list with one for each row; or columns of the
            frame, as in ``{"sensitivity": "pcr_sensitivity", "specificity": 1.0}``.
        study : str or list of str, optional
            The column of names, or several for a compound key. By default it is "study", a labelled
            index, a column such as "author", or the text column with the most distinct values.
        by : str or list of str, optional
            The columns that name subgroups. They lead each key, and `DilationCollection.pool`
            pools within them.
        tp, fp, fn, tn : str, optional
            The columns of counts, where they have other names.
        positives, negatives : str, optional
            The columns of the reference's class totals, tp + fn and fp + tn. Each replaces one
            cell of its class.
        sensitivity, specificity : str, optional
            The columns of the index test's apparent rates, as proportions or percentages. With
            its class total, each replaces both cells.
        totals : {"raise", "drop", "keep"}, default "raise"
            What to do with a row that sums others but is not named as a total, or the reverse.
            A row that does both is always dropped, with a warning.
        indeterminate : dict, optional
            For each column of non-evaluable results, "drop" or the cell that it joins.
        case_control_prevalence : float, (float, float) or mapping, optional
            As in `DilationModel`. In a mapping by study, None marks one that is no case-control
            sample.
        dependence
            As in `DilationModel`.

        Examples
        --------
        >>> from dilstat import DilationModel, Reference, datasets
        >>> tables = datasets.BinaxNOW.load_pandas().tables
        >>> pcr = Reference(sensitivity=0.9, specificity=1.0)
        >>> DilationModel.from_studies(tables, s=pcr).fit()["asymptomatic"].verdict
        'informative'
        """
        columns = {"tp": tp, "fp": fp, "fn": fn, "tn": tn}
        columns |= {"positives": positives, "negatives": negatives}
        columns |= {"sensitivity": sensitivity, "specificity": specificity}
        keyed_tables, s = read_studies(
            to_study_frame(frame),
            s,
            study=study,
            by=by,
            columns=columns,
            indeterminate=indeterminate,
            totals=totals,
        )
        return cls._from_tables(keyed_tables, s, dependence, case_control_prevalence)

    @classmethod
    @list_row_options
    def from_scores(
        cls,
        score: object,
        r: object,
        s: object,
        *,
        thresholds: object,
        direction: str = ">=",
        data: object = None,
        by: object = None,
        dependence: str | OddsRatio | None = None,
        **options: Unpack[RowOptions],
    ) -> DilationModel[ThresholdResults]:
        """Make a model with one table for each threshold of a score, in one pass over the rows.

        Parameters
        ----------
        score, r : array, Series or str
            The score and the reference test, or their columns in ``data``. Series are aligned by
            their index.
        thresholds : sequence of float or str
            The cut-offs: numbers, or levels of an ordered category. They are sorted, and a
            repeated one is used once.
        direction : {">=", ">", "<=", "<"}, default ">="
            A row is positive when ``score <direction> threshold``.
        data, s, by, positive, negative, indeterminate, missing, subset
            As in `DilationModel`. ``indeterminate`` applies to the score too.
        verified_by, freq_weights, weights, cluster, strata, case_control_prevalence, dependence
            As in `DilationModel`.

        Examples
        --------
        >>> from dilstat import DilationModel
        >>> score, label = [0.1, 0.4, 0.5, 0.9], [0, 1, 0, 1]
        >>> s = {"sensitivity": 0.95, "specificity": 0.95}
        >>> DilationModel.from_scores(score, label, s, thresholds=[0.3, 0.5]).counts
                   tp  fp  fn  tn
        threshold...
        0.3         2   1   0   1
        0.5         1   1   1   1
        """
        variables = get_caller_variables(0) if isinstance(options.get("subset"), str) else {}
        request = build_request(
            check_row_options(options),
            variables,
            indexes=[score],
            reference=r,
            groups=to_term_list(by),
        )
        keyed_tables = count_score_thresholds(
            data, request, Thresholds.from_arguments(thresholds, direction)
        )
        prevalence = options.get("case_control_prevalence")
        return cls._from_tables(keyed_tables, s, dependence, prevalence, has_thresholds=True)

    @classmethod
    def _from_tables(
        cls,
        keyed_tables: KeyedTables,
        s: object,
        dependence: str | OddsRatio | None,
        prevalence: object,
        *,
        has_thresholds: bool = False,
    ) -> DilationModel[Any]:
        """Return the model of counted tables, whose keys may start with a threshold."""
        model = cls.__new__(cls)
        model._initialize(keyed_tables, s, dependence, prevalence, has_thresholds=has_thresholds)
        return model

    @classmethod
    def _from_differential_rows(
        cls,
        rows: EncodedRows,
        columns: Sequence[pd.Series],
        rule: LabelRule,
        s: object,
        dependence: object,
        prevalence: object,
    ) -> DilationModel[Any]:
        """Return the model of `rows` that have the role `s_by`, with the index tests' `columns`."""
        model = cls.__new__(cls)
        model._initialize_differential(rows, columns, rule, s, dependence, prevalence)
        return model

    def _initialize_differential(
        self,
        rows: EncodedRows,
        columns: Sequence[pd.Series],
        rule: LabelRule,
        s: object,
        dependence: object,
        prevalence: object,
    ) -> None:
        """Store the 2 x 2 tables and, if `s_by` has several values, the tables by value."""
        for name, value in ("dependence", dependence), ("case_control_prevalence", prevalence):
            if value is not None:
                raise ValueError(
                    f"{name} is not available with s_by. Leave it out, or use groups to fit each "
                    "reference's rows on their own."
                )
        tables = count_tests(rows, columns, rule)
        references = resolve_reference_map(s, tables)
        if len(columns) > 1 and rows.has_unverified:
            keyed_tables = count_partly_verified_classifiers(rows, columns, rule)
        else:
            keyed_tables = count_classifiers(
                ((rows, column) for column in columns), rows.names, rule
            )
        is_single = len(references.items) == 1
        self._initialize(
            keyed_tables, references.items[0][1] if is_single else references, None, None
        )
        self._differential = None if is_single else (split_classifiers(tables), references)

    def _initialize(
        self,
        keyed_tables: KeyedTables,
        s: object,
        dependence: str | OddsRatio | None,
        prevalence: object,
        *,
        has_thresholds: bool = False,
    ) -> None:
        """Store `keyed_tables` with each table's reference and case-control `prevalence`."""
        self._keyed_tables, self._has_thresholds = (
            apply_prevalence(prevalence, keyed_tables),
            has_thresholds,
        )
        self._references = resolve_references(s, keyed_tables)
        self._differential = None
        self._restriction = as_restriction(dependence)

    @property
    def counts(self) -> pd.DataFrame:
        """The unweighted counts tp, fp, fn and tn, with a row for each table.

        Examples
        --------
        >>> from dilstat import DilationModel, datasets
        >>> DilationModel(datasets.Ai2020.load_pandas(), s=(1, 0.9)).counts
            tp   fp  fn   tn
        0  580  308  21  105
        """
        tables, names = self._keyed_tables.tables, self._keyed_tables.key_names
        index = pd.Index(list(tables)).set_names(names) if names else None
        counts = [annotated.sample.counts for annotated in tables.values()]
        return pd.DataFrame(counts, index=index, columns=list(CELL_NAMES))

    def fit(
        self,
        method: str = "auto",
        alpha: float = 0.05,
        *,
        rng: Seed = None,
        joint: bool = False,
        adjust: str = "auto",
        progress: bool | None = None,
    ) -> Fitted:
        """Bound the index test's accuracy, and test the null hypothesis that it is a dilation.

        Parameters
        ----------
        method : {"auto", "lr", "exact", "bcs", "rsw", "goodman"}, default "auto"
            "auto" is the likelihood-ratio test, with its "exact" tail unless the closed form, "lr",
            would agree. "bcs" is the paper's test, and the last two are its comparators.
        alpha : float, default 0.05
            The significance level, between 0 and 0.5.
        rng : int or numpy.random.Generator, optional
            A source of fresh draws. Without one, the result is the same on every run.
        joint : bool, default False
            For a set of reference accuracies, use the paper's joint minimisation, whose validity
            is conjectured, in place of the largest p-value over the set.
        adjust : str, default "auto"
            How several tables' p-values are adjusted: "none", or a method of statsmodels'
            ``multipletests``. "auto" is "holm" or, for the thresholds of a score, "search", which
            allows for their sharing most rows and is never more cautious.
        progress : bool, optional
            For several tables, whether to show a progress bar. By default long runs do.

        Returns
        -------
        DilationResults or DilationCollection
            A collection for several classifiers, or for groups, studies or thresholds. Its own
            tests run when a result is first read, so `DilationCollection.pool` need not wait for
            them.

        Notes
        -----
        With shares p and the reference's error rates e0 = 1 - specificity and e1 = 1 - sensitivity,
        the index test is informative exactly when (p11 - e0)(p00 - e1) > p10 p01, and inverted when
        that holds with its results swapped. The null hypothesis is that neither holds. The default
        statistic is the signed root of the likelihood ratio against it. Its exact tail is the
        largest over the null tables that the sample leaves open [2]_. "bcs" tests the null as
        moment inequalities [1]_. :doc:`/method` has the details.

        References
        ----------
        .. [1] Obradović, F. and Ziegler, G. (2024). Binary Classifiers as Dilations.
        .. [2] Berger, R. L. and Boos, D. D. (1994). P values maximized over a confidence set for
           the nuisance parameter. JASA 89.

        Examples
        --------
        >>> from dilstat import DilationModel, Reference, datasets
        >>> pcr = Reference(sensitivity=0.9, specificity=1.0)
        >>> result = DilationModel(datasets.Mei2020.load_pandas(), s=pcr).fit(alpha=0.01)
        >>> result.method, result.reject
        ('lr', True)
        """
        tables, names = self._keyed_tables.tables, self._keyed_tables.key_names
        options = FitOptions.from_arguments(self._restriction, method, alpha, joint)
        is_adjusted = adjust not in _UNREQUESTED_ADJUSTMENTS
        adjust = check_adjust(adjust, thresholds=self._has_thresholds)
        if self._differential:
            if (
                options != FitOptions(self._restriction, DEFAULT_METHOD, options.alpha)
                or is_adjusted
            ):
                raise ValueError(
                    "With s_by there is one test, the profile likelihood, and it is not adjusted "
                    "across tables. Leave out method, joint and adjust."
                )
            return cast(Fitted, fit_differential(*self._differential, options.alpha))
        if names:
            results = fit_lazily(DilationResults, tables, self._references, options, rng, progress)
            metadata = (
                self._keyed_tables.study_metadata
                if isinstance(self._keyed_tables, StudyTables)
                else {}
            )
            collection = (ThresholdResults if self._has_thresholds else DilationCollection)(
                results,
                names,
                adjust=adjust,
                by=self._keyed_tables.subgroup_names,
                _study_metadata=metadata,
                _unit_scores={key: x.unit_scores for key, x in tables.items() if x.unit_scores},
            )
            return cast(Fitted, collection)
        if adjust not in ("holm", "none"):
            raise ValueError("adjust applies to several tables, and this is one. Leave it out.")
        return cast(
            Fitted, DilationResults(fit_table(tables[()], self._references[0], options, rng))
        )

    def __repr__(self) -> str:
        tables, names = self._keyed_tables.tables, self._keyed_tables.key_names
        if names:
            return f"<DilationModel: {len(tables):,} tables by {', '.join(names)}>"
        cells = ", ".join(map("{}={}".format, CELL_NAMES, tables[()].sample.counts, strict=True))
        return f"<DilationModel: {cells}; {self._references[0]}>"


def dilator_set(data: object, **options: Any) -> DilatorSet:
    """The reference accuracies under which the index test is a dilation.

    Parameters
    ----------
    data : data set, frame, crosstab or 2 x 2 array
        One table, in any form that `DilationModel` takes.
    **options
        The options of `DilationModel` that say how to read it, such as ``t``, ``r``, ``layout``,
        ``positive`` or ``cluster``.

    Examples
    --------
    >>> import dilstat
    >>> dilators = dilstat.dilator_set([[388, 120], [12, 480]], layout="paper")
    >>> dilators.breakdown().round(4).to_dict()
    {'sensitivity': 0.615, 'specificity': 0.5237, 'both': 0.6256}
    """
    for name in {"s", "s_by", "dependence"} & options.keys():
        raise TypeError(f"dilator_set() assumes nothing of the reference, so takes no {name}=.")
    return build_dilator_set(
        DilationModel(data, s=(1, 1), **options)._keyed_tables
    )  # s plays no part


def build_dilator_set(keyed_tables: KeyedTables) -> DilatorSet:
    """Return the dilator set of the one table in `keyed_tables`."""
    if keyed_tables.key_names:
        names = " and ".join(keyed_tables.key_names)
        raise ValueError(
            f"dilator_set() takes one table, but got one for each {names}."
            " Pass one classifier, and pick a group with subset=."
        )
    sample = keyed_tables.tables[()].sample
    if problem := keyed_tables.tables[()].failure_reason or explain_missing_estimate(sample):
        raise NotEstimableError(problem)
    sample.check_resolved()
    return DilatorSet(sample)
