"""The models of several tests, or scores, on the same rows."""

from collections.abc import Mapping
from functools import partial
from typing import Unpack

from dilstat.inputs.data import build_formula_request, count_joint_scores
from dilstat.inputs.expressions.syntax import get_caller_variables
from dilstat.inputs.formula import NO_REFERENCE_TERM
from dilstat.inputs.request import RowOptions, build_index_terms, build_request, to_term_list
from dilstat.messages.language import choose_by_language
from dilstat.models.base import JointModel, check_row_options, count_with_truth, list_row_options
from dilstat.results.paired import PairedResults
from dilstat.results.roc import ROCResults
from dilstat.tables.joint import JointTables


class PairedModel(JointModel[PairedResults]):
    """Which of two or more tests is better, judged on the same rows by an imperfect reference.

    The model keeps the count of each combination of results, and never the rows. A row that lacks
    one test's result still counts for the pairs that do not involve that test.

    Parameters
    ----------
    t : list of str, or of arrays
        The tests' columns: from 2 to 500 of them. Arrays are named t1, t2 and so on, unless they
        come in a dict or a frame.
    truth : str or array, optional
        True labels, which are blank in the rows that were not audited. Then `s` is optional, and so
        is the reference: write ``a + b ~ 1``, or pass ``r=None``. See :doc:`/audit`.
    data, s, r, by, positive, negative, indeterminate, missing, subset
        As in `DilationModel`.
    verified_by, freq_weights, weights, cluster, strata, case_control_prevalence
        As in `DilationModel`. Verification may also depend on any of the tests themselves.
    dependence
        Refused: no restriction on how the errors depend on each other is needed, or used.

    Examples
    --------
    >>> from dilstat import PairedModel, Reference, datasets
    >>> angiography = Reference(sensitivity=0.98, specificity=0.98)
    >>> model = PairedModel(datasets.CASS.load_pandas(), angiography, t=["history", "exercise"])
    >>> model.fit().difference("history", "exercise").verdict("sensitivity")
    'history is better'
    """

    _results_class = PairedResults

    def _initialize(
        self, keyed_tables: JointTables, s: object, dependence: object, prevalence: object
    ) -> None:
        """Store the counts and assumptions. Raise ValueError if there are fewer than two tests."""
        super()._initialize(keyed_tables, s, dependence, prevalence)
        if len(self._test_names) < 2:
            origin = next(iter(self._keyed_tables.tables.values())).metadata[0]
            test, reference = repr(origin.index_name), repr(origin.reference_name)
            pivot = choose_by_language(
                f"data.pivot(index=[<case>, {reference}], columns=<reader>, values={test})"
                ".reset_index()",
                r=f"tidyr::pivot_wider(data, id_cols = c(<case>, {reference}), "
                f"names_from = <reader>, values_from = {test})",
            )
            raise ValueError(
                f"A comparison needs two or more tests, and only {self._test_names[0]!r} is given. "
                "Add another, as in the formula a + b ~ reference. If the data have a row for each "
                f"case and reader, first pivot them to a column for each reader: {pivot}."
            )


class ROCModel(JointModel[ROCResults]):
    """The AUC and the ROC curve of one or more scores, judged by an imperfect reference.

    The model keeps the count at each distinct score, and no thresholds need to be chosen.

    Parameters
    ----------
    score : str or array, or a list of them
        Numbers, or ordered categories. To name several arrays, give them in a dict or a frame.
    direction : {">=", ">", "<=", "<"} or dict, default ">="
        A row is positive when ``score <direction> threshold``, so "<=" is for a score that is low
        in cases. A dict gives it by score. It is never guessed from the data.
    truth : str or array, optional
        As in `PairedModel`. With `s` too, a score or a pair of them can have at most 16 values.
    data, s, r, by, positive, negative, indeterminate, missing, subset
        As in `DilationModel`. ``indeterminate`` applies to the scores too: a row that counts as
        positive or negative lies beyond every score.
    verified_by, freq_weights, weights, cluster, strata, case_control_prevalence
        As in `DilationModel`. Verification may also depend on any of the scores themselves.
    dependence
        Refused: no restriction on how the errors depend on each other is needed, or used.

    Examples
    --------
    >>> from dilstat import ROCModel
    >>> score, label = [0.1, 0.4, 0.5, 0.9], [0, 1, 0, 1]
    >>> float(ROCModel(score=score, r=label, s=(1, 1)).fit().bounds().loc["auc", "apparent"])
    0.75
    """

    _results_class = ROCResults

    @list_row_options
    def __init__(
        self,
        data: object = None,
        s: object = None,
        *,
        score: object = "score",
        r: object = "r",
        truth: object = None,
        by: object = None,
        direction: str | Mapping[str, str] = ">=",
        dependence: None = None,
        **options: Unpack[RowOptions],
    ) -> None:
        variables = get_caller_variables(0) if isinstance(options.get("subset"), str) else {}
        scores = build_index_terms(score, "score")
        request = build_request(
            check_row_options(options),
            variables,
            **scores,
            reference=NO_REFERENCE_TERM if r is None else r,
            groups=to_term_list(by),
        )
        count = partial(count_joint_scores, direction=direction)
        keyed_tables = count_with_truth(count, data, request, truth)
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
        direction: str | Mapping[str, str] = ">=",
        eval_env: object = 0,
        dependence: None = None,
        **options: Unpack[RowOptions],
    ) -> ROCModel:
        """Make a model from ``score ~ reference``, as in `DilationModel.from_formula`.

        Examples
        --------
        >>> from dilstat import ROCModel, datasets
        >>> rows = datasets.MbitaScores.load_pandas().data
        >>> ROCModel.from_formula("sea + sm25 ~ r", rows, s=(1, 0.9))
        <ROCModel: sea, sm25; sensitivity 0.9, specificity 1>
        """
        variables = get_caller_variables(eval_env)
        frame, request = build_formula_request(formula, data, check_row_options(options), variables)
        count = partial(count_joint_scores, direction=direction)
        keyed_tables = count_with_truth(count, frame, request, truth)
        return cls._from_tables(keyed_tables, s, dependence, options.get("case_control_prevalence"))
