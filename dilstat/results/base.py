"""The interface that every result and every collection of results has."""

__lazy_modules__ = [
    "dilstat.report.methods",
]

import json
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Hashable, Iterable, Mapping, Sequence
from functools import cache, partial
from importlib import import_module
from os import PathLike
from pathlib import Path
from pkgutil import iter_modules
from typing import TYPE_CHECKING, Any, ClassVar, Self

import numpy as np
import pandas as pd

from dilstat.identification.aliases import add_aliases, compute_with_aliases
from dilstat.identification.measures import ALL_MEASURES, DEFAULT_MEASURES
from dilstat.inference.outcome import Outcome
from dilstat.messages.errors import check_choice, check_integer, check_probabilities
from dilstat.messages.progress import create_progress_bar
from dilstat.numerics.arrays import Array
from dilstat.report import wording
from dilstat.report.description import ModelFit
from dilstat.report.methods import describe_methods
from dilstat.report.summaries.findings import FINDINGS, build_findings_table, list_evidence_notes
from dilstat.report.summaries.panels import DisplayNames
from dilstat.report.table import Table
from dilstat.results.storage.codec import VERSION, Json, State, from_json, to_json
from dilstat.tables.axes import MAX_COUNT

type Measures = str | Sequence[str] | None
type Subject = tuple[Hashable, ...]
type Record = dict[str, Any]  # one row of a frame, by column
if TYPE_CHECKING:
    import matplotlib.axes
    import matplotlib.typing
type Axes = matplotlib.axes.Axes
type Color = matplotlib.typing.ColorType

_BOUND_COLUMNS = ["lower", "upper", "apparent"]
_FILE_FORMAT = "dilstat"
_CLASSES_BY_KIND: dict[str, type[BaseResults]] = {}


class BaseResults(ABC):
    """Bounds, intervals, export and saving, from the arrays that a subclass computes.

    A result has one or more *subjects*: what its numbers are about, such as each score, each pair
    of tests or each group. Its frames have a row for each subject and measure.
    """

    _kind: ClassVar[str]  # under which it is stored
    _title: ClassVar[str]

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        if "_kind" in vars(cls):
            _CLASSES_BY_KIND[cls._kind] = cls

    @property
    @abstractmethod
    def alpha(self) -> float:
        """The significance level."""

    @property
    @abstractmethod
    def notes(self) -> tuple[str, ...]:
        """Cautions, and the reasons for anything that cannot be estimated."""

    def bounds(self, measures: Measures = None) -> pd.DataFrame:
        """Each measure's sharp bounds, beside its apparent value.

        The bounds allow for the reference's errors, but not for sampling error. The apparent value
        takes the reference as the truth. A result about several groups, scores or pairs of tests
        names them in its first columns.

        Parameters
        ----------
        measures : str or list of str, optional
            The rows, or "all". For one test they are by default "sensitivity", "specificity",
            "youden", "ppv", "npv", "accuracy", "f1", "lr_positive" and "lr_negative"; the others
            are "prevalence", "balanced_accuracy", "mcc", "kappa" and "odds_ratio". Differences
            between tests have the first seven by default, and all but "prevalence" on request.
            Scores have "auc", and on request "average_precision". The aliases "precision" (ppv),
            "recall" (sensitivity), "fpr" (1 - specificity) and "fnr" (1 - sensitivity) are not
            part of "all".

        Notes
        -----
        Predictive values, accuracy and F1 are at the study's implied prevalence. :doc:`/method`
        and each model's page give the formulas.

        References
        ----------
        Obradović, F. (2024). Measuring diagnostic test performance using imperfect reference
        tests: a partial identification approach. Journal of Econometrics 244.

        Examples
        --------
        >>> from dilstat import DilationModel
        >>> result = DilationModel.from_counts(tp=45, fp=5, fn=5, tn=45, s=(0.9, 0.9)).fit()
        >>> result.bounds().loc["sensitivity"].round(3).to_dict()
        {'lower': 0.8, 'upper': 1.0, 'apparent': 0.9}
        """
        names = self._select_measures(measures)
        return self._build_frame(self._get_bounds(names), names, _BOUND_COLUMNS)

    def conf_int(
        self,
        alpha: float | None = None,
        *,
        measures: Measures = None,
        apparent: bool = False,
        progress: bool | None = None,
    ) -> pd.DataFrame:
        """A confidence interval for each measure, wherever in its bounds the truth lies.

        That of Youden's index, or of a difference, excludes 0 exactly when the test rejects at
        `alpha`. Intervals are not adjusted for multiple testing.

        Parameters
        ----------
        alpha : float, optional
            By default the fit's.
        measures : str or list of str, optional
            As in `bounds`.
        apparent : bool, default False
            Give the intervals of the apparent values, which take the reference as the truth, as
            STARD asks. They allow for the sampling design, and ignore `s`.
        progress : bool, optional
            For a collection, whether to show a progress bar. By default long runs do.

        Notes
        -----
        A profile-likelihood interval: from the least lower bound to the greatest upper bound, over
        the tables whose deviance is within a chi-squared quantile. :doc:`/method` has its rules for
        small counts, for bounds whose pieces meet, and for sampling designs. :doc:`/pooling` has
        the interval of a pooled result.

        References
        ----------
        Chen, X., Christensen, T. M. and Tamer, E. (2018). Monte Carlo confidence sets for
        identified sets. Econometrica 86.

        Examples
        --------
        >>> from dilstat import DilationModel, datasets
        >>> result = DilationModel(datasets.Mei2020.load_pandas(), s=(1, 0.9)).fit()
        >>> result.conf_int().loc["sensitivity"].round(2).tolist()
        [0.7, 0.91]
        >>> result.conf_int(apparent=True).loc["sensitivity"].round(2).tolist()
        [0.77, 0.9]
        """
        result = self._get_interval_source(alpha)
        names = result._select_measures(measures)
        if apparent:
            compute = partial(result._compute_apparent_intervals, alpha=alpha)
            intervals = compute_with_aliases(compute, names, is_difference=result._is_difference)
        else:
            intervals = result._get_intervals(names, alpha, progress)
        return result._build_frame(intervals, names, _BOUND_COLUMNS[:2])

    def _get_interval_source(self, alpha: float | None) -> BaseResults:
        """Return a result with the same intervals at `alpha`, which may be faster to fit."""
        return self

    @abstractmethod
    def summary(self, digits: int = 3) -> Table:
        """A report, which prints as text and has `as_latex`, `as_html` and `as_csv`."""

    def summary_of_findings(
        self,
        prevalence: float | Sequence[float],
        per: int = 1000,
        *,
        digits: int = 0,
        index_name: str | None = None,
        reference_name: str | None = None,
    ) -> Table:
        """The expected true and false results in `per` people, as GRADE's table gives them.

        Each count is a bound or a confidence limit on the true sensitivity or specificity, times
        the people with or without the condition. A difference gives differences in those counts.

        Parameters
        ----------
        prevalence : float or list of float
            The true prevalence where the test would be used. Each value gets its own columns.
        per : int, default 1000
            The number of people tested.
        digits : int, default 0
            Decimals to show.
        index_name, reference_name : str, optional
            What the notes call the two tests.

        Examples
        --------
        >>> from dilstat import DilationModel
        >>> result = DilationModel.from_counts(tp=45, fp=5, fn=5, tn=45, s=(0.9, 0.9)).fit()
        >>> result.summary_of_findings(0.2).to_frame().loc["True positives"].iloc[0]
        '[160, 200]'
        """
        if not {"sensitivity", "specificity"} <= set(self._measures):
            raise ValueError(
                "summary_of_findings() needs a sensitivity and a specificity, and this result has "
                f"{', '.join(self._measures)}. Fit one threshold, or one class against the rest."
            )
        prevalences = check_probabilities("prevalence", prevalence, strict=True)
        per, digits = check_integer("per", per, 1, MAX_COUNT), check_integer("digits", digits, 0, 6)
        measures = [measure for measure, _ in FINDINGS.values()]
        parts = self._get_bounds(measures)[..., :2], self._get_intervals(measures, None, None)
        notes = DisplayNames(index_name, reference_name).to_notes()
        return build_findings_table(
            np.concatenate(parts, axis=2),
            list(map(wording.format_key, self._subjects)),
            ", ".join(map(str, self._subject_names)).capitalize(),
            prevalences=list(dict.fromkeys(prevalences)),
            per=per,
            alpha=self.alpha,
            digits=digits,
            is_difference=self._is_difference,
            notes=[*notes, *list_evidence_notes(self._fits), *self.notes],
        )

    def to_frame(self) -> pd.DataFrame:
        """Tidy rows: by default one for each measure, with its bounds and confidence limits."""
        return self._build_estimates()

    def to_dict(self) -> dict[str, Json]:
        """The result as plain values that JSON can hold, with None for NaN.

        Every result and collection has "kind", "alpha" and "notes"; "rows", the rows of `to_frame`;
        and "estimates", each measure's bounds, apparent value and confidence limits. A result with
        one row also has that row's columns as keys. To store a whole result, use `save`.

        Examples
        --------
        >>> from dilstat import DilationModel, datasets
        >>> values = DilationModel(datasets.Mei2020.load_pandas(), s=(1, 0.9)).fit().to_dict()
        >>> values["verdict"], list(values["estimates"][0])
        ('informative', ['measure', 'lower', 'upper', 'apparent', 'conf_lower', 'conf_upper'])
        """
        return self._build_header() | {
            "kind": self._kind,
            "alpha": self.alpha,
            "notes": list(self.notes),
            "rows": to_plain_records(self.to_frame()),
            "estimates": to_plain_records(self._build_estimates()),
        }

    def describe_methods(self) -> str:
        """A paragraph for a paper's methods section, with its references.

        It states the assumptions, the sampling design, the test and the intervals of this fit.

        Examples
        --------
        >>> from dilstat import DilationModel, datasets
        >>> result = DilationModel(datasets.Mei2020.load_pandas(), s=(1, 0.9)).fit()
        >>> "Obradović" in result.describe_methods()
        True
        """
        return describe_methods(self._fits, self._kind)

    def save(self, path: str | PathLike[str]) -> None:
        """Write the whole result to a JSON file, which `dilstat.load` opens in any later version.

        The file holds counts, labels and assumptions, and no rows.

        Examples
        --------
        >>> import pathlib, tempfile
        >>> import dilstat
        >>> result = dilstat.DilationModel(dilstat.datasets.Mei2020.load_pandas(), s=(1, 0.9)).fit()
        >>> with tempfile.TemporaryDirectory() as directory:
        ...     result.save(path := pathlib.Path(directory, "fit.json"))
        ...     dilstat.load(path).pvalue == result.pvalue
        True
        """
        state = {"format": _FILE_FORMAT, "version": VERSION, **encode_result(self)}
        Path(path).write_text(to_json(state), encoding="utf-8")

    @property
    def _measures(self) -> tuple[str, ...]:
        """All the measures that it has, except aliases."""
        return ALL_MEASURES

    @property
    def _default_measures(self) -> tuple[str, ...]:
        """The names of the measures that `bounds` gives by default."""
        return DEFAULT_MEASURES

    @property
    def _main_measure(self) -> str:
        """The measure that its test, plots and ranks use by default."""
        return "youden" if "youden" in self._measures else self._measures[0]

    @property
    def _is_difference(self) -> bool:
        """Whether its values are differences between two tests."""
        return False

    @property
    def _subject_names(self) -> tuple[str, ...]:
        """The headings of the parts of each of `_subjects`; none for a single subject."""
        return ()

    @property
    def _subjects(self) -> Sequence[Subject]:
        """The key of each thing that its frames describe, such as a group or a pair of tests."""
        return [()]

    @property
    @abstractmethod
    def _fits(self) -> Sequence[ModelFit]: ...

    @abstractmethod
    def _compute_bounds(self, measures: Sequence[str]) -> Array:
        """Return (lower, upper, apparent), in shape (subjects, measures, 3)."""

    @abstractmethod
    def _compute_intervals(
        self, measures: Sequence[str], alpha: float | None, progress: bool | None = False
    ) -> Array:
        """Return the confidence limits, in shape (subjects, measures, 2)."""

    @classmethod
    def _compute_many_intervals(
        cls,
        results: Sequence[Self],
        measures: Sequence[str],
        alpha: float | None,
        progress: bool | None,
    ) -> Array:
        """Return the `_compute_intervals` of all `results`, joined along the subjects."""
        parts = map_with_progress(
            lambda x: x._compute_intervals(measures, alpha), results, progress
        )
        return np.concatenate(parts)

    @classmethod
    def _prepare_summaries(cls, results: Sequence[Self]) -> None:
        """Compute and cache what the summaries of `results` show, where a batch is faster."""
        return

    @abstractmethod
    def _get_outcomes(self, measure: str | None = None) -> Sequence[Outcome]:
        """Return each subject's test. Only a difference has a test for each `measure`."""

    @abstractmethod
    def _compute_apparent_intervals(self, measures: Sequence[str], alpha: float | None) -> Array:
        """Return `_compute_intervals` with the reference taken as the truth."""

    @abstractmethod
    def _build_header(self) -> dict[str, Json]:
        """Return the keys that `to_dict` has besides those of every result."""

    @abstractmethod
    def _to_state(self) -> State:
        """Return all that is stored, except its kind."""

    @classmethod
    @abstractmethod
    def _from_state(cls, state: State) -> Self:
        """Invert `_to_state`, for a `state` of any format."""

    def _get_bounds(self, measures: Sequence[str]) -> Array:
        """Return `_compute_bounds` for `measures` that may include aliases."""
        return compute_with_aliases(
            self._compute_bounds, measures, is_difference=self._is_difference
        )

    def _get_intervals(
        self, measures: Sequence[str], alpha: float | None, progress: bool | None
    ) -> Array:
        """Return `_compute_intervals` for `measures` that may include aliases."""
        return compute_with_aliases(
            lambda names: self._compute_intervals(names, alpha, progress),
            measures,
            is_difference=self._is_difference,
        )

    def _get_records(self) -> list[Record]:
        """Return the rows of `to_frame`."""
        return [{str(k): v for k, v in row.items()} for row in self.to_frame().to_dict("records")]

    def _select_measures(self, measures: Measures) -> list[str]:
        """Return the distinct names in the user's `measures`: None, "all", one name or several."""
        if measures is None:
            return list(self._default_measures)
        if isinstance(measures, str) and measures.strip().lower() == "all":
            return list(self._measures)
        is_several = isinstance(measures, Iterable) and not isinstance(measures, str)
        names = [
            self._check_measure("measures", name)
            for name in (measures if is_several else [measures])
        ]
        if not names:
            raise ValueError("measures is empty. Name at least one, or leave it out.")
        return list(dict.fromkeys(names))

    def _select_measure(self, measure: str | None) -> str:
        """Return the user's one `measure`, checked, or the main one for None."""
        name = self._main_measure if measure is None else measure
        return self._check_measure("measure", name)

    def _check_measure(self, option: str, name: object) -> str:
        """Return the measure or alias with this `name`. Raise ValueError if there is none."""
        return check_choice(option, name, add_aliases(self._measures))

    def _build_frame(
        self, values: Array, measures: Sequence[str], columns: Sequence[str]
    ) -> pd.DataFrame:
        """Return `values`, of shape (subjects, measures, columns), as a frame.

        One subject's is indexed by the measure. Several subjects and the measure are columns.
        """
        rows = values.reshape(-1, len(columns))
        if not self._subject_names:
            index = _get_measure_index(tuple(measures)).view()
            return pd.DataFrame(rows, index, _get_measure_index(tuple(columns)).rename(None))
        frame = pd.DataFrame(rows, columns=list(columns))
        frame.insert(0, "measure", list(measures) * len(values))
        return insert_keys(frame, self._subjects, self._subject_names, len(measures))

    def _build_estimates(self, measures: Measures = None) -> pd.DataFrame:
        """Return a row for each subject and measure, with its bounds and confidence limits."""
        names = self._select_measures(measures)
        parts = self._get_bounds(names), self._get_intervals(names, None, None)
        columns = [*_BOUND_COLUMNS, "conf_lower", "conf_upper"]
        frame = self._build_frame(np.concatenate(parts, axis=2), names, columns)
        return frame if self._subject_names else frame.reset_index()


@cache
def _get_measure_index(measures: tuple[str, ...]) -> "pd.Index[str]":
    """Return the index of these measures. Building it costs as much as a fit's bounds."""
    return pd.Index(measures, name="measure")


def map_with_progress[T, U](
    function: Callable[[T], U], items: Collection[T], progress: bool | None
) -> list[U]:
    """Return `function` of each item, under a progress bar."""
    values = []
    with create_progress_bar("Computing", len(items), progress) as bar:
        for item in items:
            values.append(function(item))
            bar.update()
    return values


def insert_keys(
    frame: pd.DataFrame,
    keys: Sequence[Subject],
    names: Sequence[str],
    row_counts: int | Sequence[int] = 1,
) -> pd.DataFrame:
    """Return `frame` with the parts of `keys` as its first columns, under `names`.

    Each key labels `row_counts` rows in turn. A name that is in use gets the suffix _key.
    """
    frame = frame.copy()
    for name, values in reversed(list(zip(names, zip(*keys, strict=True), strict=True))):
        while name in frame:
            name = f"{name}_key"
        rows = np.arange(len(keys)).repeat(row_counts)
        frame.insert(0, name, pd.Series(values).take(rows).set_axis(frame.index))
    return frame


def to_plain_records(frame: pd.DataFrame) -> list[dict[str, Json]]:
    """Return rows that JSON can hold: None for NaN, and text for what it has no type for."""
    records = frame.astype(object).where(frame.notna(), None).to_dict("records")
    return list(json.loads(json.dumps(records, default=str), parse_constant=str))


def encode_result(result: BaseResults) -> State:
    """Return the stored form of any result or collection."""
    return {"source": result._kind, **result._to_state()}


def decode_result(state: Mapping[str, Json]) -> BaseResults:
    """Invert `encode_result`, for a `state` of any format."""
    if (kind := state["source"]) not in _CLASSES_BY_KIND:  # its module may not be imported yet
        for module in iter_modules([str(Path(__file__).parent)]):
            import_module(f"{__package__}.{module.name}")
    if kind not in _CLASSES_BY_KIND or state.get("version", 0) > VERSION:
        raise ValueError(
            f"The saved result, of the kind {kind!r}, comes from a later version of dilstat or "
            "from a model that is not imported. Update dilstat, or import that model."
        )
    return _CLASSES_BY_KIND[kind]._from_state(dict(state))


def load(path: str | PathLike[str]) -> Any:
    """Open a result or a collection that its ``save`` wrote, in this version or an earlier one.

    The file is plain JSON, not a pickle. All that is evaluated from it is the formula of a
    meta-regression, which may hold only arithmetic and a fixed list of functions.

    Examples
    --------
    >>> import pathlib, tempfile
    >>> import dilstat
    >>> rows = dilstat.datasets.CASS.load_pandas().data
    >>> result = dilstat.PairedModel.from_formula("history + exercise ~ r", rows, s=(1, 0.9)).fit()
    >>> with tempfile.TemporaryDirectory() as directory:
    ...     result.save(path := pathlib.Path(directory, "fit.json"))
    ...     dilstat.load(path).names
    ('history', 'exercise')
    """
    try:
        state = from_json(Path(path).read_text(encoding="utf-8"))
    except ValueError as error:
        raise ValueError(f"{str(path)!r} is not the JSON that save() writes: {error}") from None
    if not isinstance(state, dict) or state.get("format") != _FILE_FORMAT:
        raise ValueError(
            f"{str(path)!r} holds no dilstat result. Write one with result.save(path); the values "
            "of to_dict() cannot be loaded."
        )
    return decode_result(state)
