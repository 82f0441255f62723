"""The model of classifiers with several classes."""

from dataclasses import replace
from typing import Self, Unpack, cast

from dilstat.assumptions.reference import Reference
from dilstat.inference.multiclass.fit import MulticlassFit, check_error_rate_only
from dilstat.inputs.counting.classes import read_confusion_matrix
from dilstat.inputs.data import build_formula_request, count_joint_classes
from dilstat.inputs.expressions.syntax import get_caller_variables
from dilstat.inputs.formula import NO_REFERENCE_TERM
from dilstat.inputs.references import resolve_references
from dilstat.inputs.request import (
    Request,
    RowOptions,
    build_index_terms,
    build_request,
    to_term_list,
)
from dilstat.inputs.truth import add_truth
from dilstat.messages.errors import NotEstimableError, check_alpha, warn_user
from dilstat.models.base import check_row_options, list_row_options
from dilstat.report.summaries.multiclass import list_label_warnings
from dilstat.results.collection import ResultCollection
from dilstat.results.multiclass import MulticlassResults
from dilstat.tables.joint import JointTables

_BINARY_OPTIONS = "positive", "negative", "indeterminate", "case_control_prevalence", "dependence"


class MulticlassModel:
    """The accuracy of classifiers with several classes, judged by labels that may be wrong.

    It needs a limit on the labels' error rate, an audit, or both. The model keeps the count of each
    combination of labels that occurs, and never the rows.

    Parameters
    ----------
    data : frame, optional
        As in `DilationModel`. Without it, ``t``, ``r`` and ``truth`` are the values themselves.
    s : Reference, optional
        ``Reference(error_rate=)``, or with groups a dict of them. An audit needs none.
    t : str or array, or a list of them
        Each classifier's predicted class. Labels that differ only in case, spaces or type, such as
        1, 1.0 and "1", are one class.
    r : str or array
        The reference's class.
    truth : str or array, optional
        The true class, which is blank in the rows that were not audited. The audit must be random
        given the stratum, ``verified_by``, and whether every classifier agrees with the reference.
    missing : {"adjust", "drop", "raise"}, default "adjust"
        A row that lacks a prediction or a label is dropped: by default with a warning.
    by, subset, verified_by, freq_weights, weights, cluster, strata
        As in `DilationModel`. Its other options are for binary tests, and are refused.

    Examples
    --------
    >>> from dilstat import MulticlassModel, Reference, datasets
    >>> rows = datasets.CIFAR10.load_pandas().data
    >>> MulticlassModel(rows, Reference(error_rate=0.01), t="predicted", r="label").fit()
    <MulticlassResults: predicted, n = 10000; see summary()>
    """

    @list_row_options
    def __init__(
        self,
        data: object = None,
        s: object = None,
        *,
        t: object = "t",
        r: object = "r",
        by: object = None,
        truth: object = None,
        **options: Unpack[RowOptions],
    ) -> None:
        variables = get_caller_variables(0) if isinstance(options.get("subset"), str) else {}
        terms, groups = build_index_terms(t), to_term_list(by)
        request = build_request(
            _check_options(options), variables, **terms, reference=r, groups=groups
        )
        self._initialize(data, request, s, truth)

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
        **options: Unpack[RowOptions],
    ) -> Self:
        """Make a model from ``a + b ~ label``, as in `DilationModel.from_formula`.

        Examples
        --------
        >>> from dilstat import MulticlassModel, Reference, datasets
        >>> rows = datasets.CIFAR10.load_pandas().data
        >>> MulticlassModel.from_formula("predicted ~ label", rows, Reference(error_rate=0.01))
        <MulticlassModel: predicted; error rate at most 0.01>
        """
        variables = get_caller_variables(eval_env)
        frame, request = build_formula_request(formula, data, _check_options(options), variables)
        model = cls.__new__(cls)
        model._initialize(frame, request, s, truth)
        return model

    @classmethod
    def from_confusion_matrix(cls, matrix: object, s: object, *, labels: object = None) -> Self:
        """Make a model from counts, with a row for each label and a column for each prediction.

        That is scikit-learn's layout. The classes are named by `labels`, or by a data frame's index
        and columns, or else are numbered from 0. The matrix may be sparse.

        Examples
        --------
        >>> from dilstat import MulticlassModel, Reference
        >>> matrix, s = [[90, 5, 5], [10, 80, 10], [0, 20, 80]], Reference(error_rate=0.01)
        >>> MulticlassModel.from_confusion_matrix(matrix, s, labels=["a", "b", "c"]).fit().classes
        ('a', 'b', 'c')
        """
        cells = read_confusion_matrix(matrix, labels)
        return cls(cells, s, t="predicted", r="label", freq_weights="count")

    def fit(self, alpha: float = 0.05) -> MulticlassResults | ResultCollection[MulticlassResults]:
        """Return the result, or with groups a `ResultCollection` of them.

        Parameters
        ----------
        alpha : float, default 0.05
            The significance level, between 0 and 0.5.
        """
        fits = {key: replace(fit, alpha=check_alpha(alpha)) for key, fit in self._fits.items()}
        # A small group often lacks a class, so its cautions are only in its notes.
        if self._key_names:
            results = {key: MulticlassResults(fit) for key, fit in fits.items()}
            return ResultCollection(results, self._key_names)
        (fit,) = fits.values()
        if fit.failure and not fit.has_bounds:
            raise NotEstimableError(fit.failure.reason)
        for message in (*(fit.failure or ())[1:2], *list_label_warnings(fit)):
            warn_user(message)
        return MulticlassResults(fit)

    def __repr__(self) -> str:
        fit, names = next(iter(self._fits.values())), self._key_names
        detail = f"{len(self._fits):,} groups by {', '.join(names)}" if names else fit.s or "audit"
        return f"<MulticlassModel: {', '.join(fit.joint.names)}; {detail}>"

    def _initialize(self, data: object, request: Request, s: object, truth: object) -> None:
        """Count the rows, and store each group's fit."""
        if request.reference is NO_REFERENCE_TERM:
            raise ValueError(
                "A multiclass model needs a reference. If there are only audited labels, fit "
                "those rows with them as the reference, and error_rate=0 in s."
            )
        counts = count_joint_classes(data, add_truth(data, request, truth))
        self._store_fits(*counts, s, has_truth=truth is not None)

    def _store_fits(
        self,
        keyed_tables: JointTables,
        class_labels: tuple[object, ...],
        s: object,
        *,
        has_truth: bool,
    ) -> None:
        """Store each group's fit at the default level, from the value of `count_classes`."""
        if s is None and not has_truth:
            raise TypeError("Give the labels' error_rate in s, or an audit's truth, or both.")
        if not has_truth and any(joint.verified_by for joint in keyed_tables.tables.values()):
            raise ValueError(
                "verified_by says how the audited rows were chosen, so it needs truth."
            )
        references = (
            [None] * len(keyed_tables.tables) if s is None else resolve_references(s, keyed_tables)
        )
        self._key_names, self._fits = keyed_tables.key_names, {}
        classifiers = slice(1, -1 if has_truth else None)
        for (key, joint), reference in zip(keyed_tables.tables.items(), references, strict=True):
            self._fits[key] = MulticlassFit(
                replace(
                    joint, results=joint.results[classifiers], metadata=joint.metadata[classifiers]
                ),
                cast(Reference, reference and check_error_rate_only(reference)),
                None,
                0.05,
                labels=joint.results[0],
                true_labels=joint.results[-1] if has_truth else None,
                class_labels=class_labels,
            )


def _check_options(options: RowOptions) -> RowOptions:
    """Return `options`. Raise if one of them is unknown, or is for binary tests."""
    for name, value in options.items():
        if name in _BINARY_OPTIONS and value is not None:
            raise ValueError(
                f"{name} is for binary tests, and a multiclass model does not take it. Leave it "
                "out. To exclude a label use subset, and for rows sampled by class use weights."
            )
    return check_row_options(options)
