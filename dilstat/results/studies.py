"""The results of several 2 x 2 tables: their adjusted tests, their pool, and a review of them."""

from collections.abc import Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import compress, repeat
from typing import ClassVar, Self

import pandas as pd

from dilstat.identification.aliases import add_aliases
from dilstat.identification.measures import ALL_MEASURES
from dilstat.inference.dilation.fit import ALL_ROWS, Fit, FitSpecification, compute_fit_intervals
from dilstat.inference.multiplicity import ADJUSTMENTS, adjust_fits, check_adjust
from dilstat.messages.errors import NotEstimableError, check_choice
from dilstat.messages.language import format_arguments
from dilstat.report import wording
from dilstat.report.plots.review import build_review_plot, check_study_count
from dilstat.report.plots.spec import PlotSpec
from dilstat.report.renderers.axes import draw_plot
from dilstat.report.summaries.panels import DisplayNames
from dilstat.report.summaries.review import REVIEW_COLUMNS, Review, build_review_table
from dilstat.report.table import Table
from dilstat.results.base import Axes, Color, encode_result, insert_keys
from dilstat.results.collection import Key, ResultCollection
from dilstat.results.deferred import DeferredResults
from dilstat.results.dilation import DilationResults
from dilstat.results.pooling import pool_collection
from dilstat.results.review import Pooled, build_review
from dilstat.results.storage.codec import State, to_tuples
from dilstat.results.storage.schemas import STUDY_METADATA, UNIT_SCORES
from dilstat.sampling.domains import UnitScores
from dilstat.tables.articles import StudyMetadata


@dataclass(frozen=True, repr=False, eq=False, kw_only=True)
class StudyCollection(ResultCollection[DilationResults]):
    """The part of `DilationCollection` that treats its tables as a family of tests, or studies."""

    _has_thresholds: ClassVar[bool] = False  # whether each key starts with a threshold

    adjust: str = "holm"
    by: tuple[str, ...] = ()
    _study_metadata: Mapping[Key, StudyMetadata] = field(default_factory=dict)  # of a sheet
    _unit_scores: Mapping[Key, UnitScores] = field(default_factory=dict)  # of a survey's groups

    def to_frame(self) -> pd.DataFrame:
        """One row for each result, with the parts of its key in the first columns.

        ``pvalue``, ``reject`` and ``verdict`` are raw, and each has an ``_adjusted`` twin. A key
        whose name is taken, such as a group called ``method``, gets the suffix ``_key``.
        """
        return insert_keys(self._adjusted_frame, self._key_tuples, self.key_names)

    def pool(
        self,
        *,
        by: str | Sequence[str] | None = None,
        s: object = None,
        repeats: str | None = None,
        invalid: str = "raise",
        covariates: str | None = None,
    ) -> Pooled:
        """Pool independent studies or sites in a random-effects model.

        Parameters
        ----------
        by : str or list of str, optional
            The parts of the key, or the sheet's columns, that name subgroups: by default `by`.
            ``[]`` makes one pool.
        s : Reference, dict or pair, optional
            One accuracy of the reference for all studies. By default each keeps its own.
        repeats : {"separate", "sum"}, optional
            Needed if one article gives several tables: whether they are independent studies, or
            parts of one that are added up.
        invalid : {"raise", "drop"}, default "raise"
            What to do with a study that has a blank or invalid count.
        covariates : str, optional
            A formula in the sheet's columns or the parts of the key, such as ``"year + setting"``,
            for a meta-regression of all the studies. See `PooledResults.predict`.

        Returns
        -------
        PooledResults or PooledCollection
            The typical study, or one for each subgroup.

        Notes
        -----
        Each study gives three binomials: the reference's rate of positives, and the apparent
        sensitivity and specificity. Their logits are jointly normal across studies, and the
        typical study has each measure's median under that distribution.
        :doc:`/pooling` has the details.

        References
        ----------
        Chu, H., Nie, L., Cole, S. R. and Poole, C. (2009). Meta-analysis of diagnostic accuracy
        studies accounting for disease prevalence. Statistics in Medicine 28.

        Examples
        --------
        >>> from dilstat import DilationModel, datasets
        >>> tables = datasets.BinaxNOW.load_pandas().tables
        >>> DilationModel.from_studies(tables, s=(1, 0.9)).fit().pool().n_studies
        3
        """
        studies = self._add_key_columns(by)
        return pool_collection(
            studies._specifications,
            studies.key_names,
            studies.by,
            studies._study_metadata,
            by=by,
            s=s,
            repeats=repeats,
            invalid=invalid,
            covariates=covariates,
            has_thresholds=self._has_thresholds,
        )

    def review_table(
        self,
        measures: str | Sequence[str] = ("sensitivity", "specificity"),
        *,
        pooled: bool | Pooled = True,
        prediction: bool = True,
        columns: Sequence[str] | None = None,
        study_columns: str | Sequence[str] = (),
        labels: Mapping[Key, str] | None = None,
        digits: int = 2,
        caption: str = "",
        notes: bool | str | Sequence[str] = (),
        index_name: str | None = None,
        reference_name: str | None = None,
    ) -> Table:
        """The table of a systematic review: the studies by subgroup, with the pooled rows.

        Parameters
        ----------
        measures : str or list of str, default sensitivity and specificity
            Any rows of a result's ``bounds()``.
        pooled : bool, PooledResults or PooledCollection, default True
            ``True`` calls `pool`. To give that options, pass its result.
        prediction : bool, default True
            Give each pooled row a second one, with the prediction intervals.
        columns : list of str, optional
            By default ``"counts"``, ``"apparent"``, ``"bounds"`` and ``"conf_int"``, with
            ``"reference"`` (its accuracy) if that differs within a subgroup. The others are
            ``"nobs"``, ``"pvalue"`` and ``"verdict"``. The table's `Table.edit` renames them.
        study_columns : str or list of str, optional
            Columns of the sheet, such as each study's threshold, to show after its name.
        labels : mapping, optional
            New names for studies and subgroups, which may be marked as `Latex`.
        digits, caption, notes, index_name, reference_name : optional
            As in `compare`.

        Examples
        --------
        >>> from dilstat import DilationModel, datasets
        >>> studies = datasets.Harrison2015.load_pandas().tables
        >>> results = DilationModel.from_studies(studies, s=(0.95, 0.95), by="version").fit()
        >>> table = results.review_table(index_name="IQCODE", reference_name="clinical diagnosis")
        >>> table.to_frame().loc[("16 items", "Garcia 2002"), "Sensitivity apparent"]
        '0.92'
        """
        wording.check_digits(digits)
        measures = _select_names("measures", measures, add_aliases(ALL_MEASURES))
        columns = None if columns is None else _select_names("columns", columns, REVIEW_COLUMNS)
        review = self._build_review(pooled, prediction, labels)
        cells = {
            name: {
                x._fit: wording.format_key(self._get_cells(key)[name]) for key, x in self.items()
            }
            for name in (
                study_columns and _select_names("study_columns", study_columns, self._column_names)
            )
        }
        names = DisplayNames(index_name, reference_name)
        table = build_review_table(review, measures, columns, digits, names, cells)
        return table._with_caption_and_notes(caption, notes)

    def review_plot(
        self,
        measures: str | Sequence[str] = ("sensitivity", "specificity"),
        *,
        pooled: bool | Pooled = True,
        prediction: bool = True,
        labels: Mapping[Key, str] | None = None,
        digits: int = 2,
        ax: Axes | None = None,
        color: Color | None = None,
    ) -> Axes:
        """Draw the forest plot of a systematic review, and return the axes.

        Each measure has a panel, beside columns of counts and numbers. A bar is a study's bounds,
        shaded by its adjusted verdict, and a diamond is a pool's. The options are those of
        `review_table`. On an `ax` that is smaller than the plot's own figure, the type shrinks.

        Examples
        --------
        >>> from dilstat import DilationModel, datasets
        >>> studies = datasets.Harrison2015.load_pandas().tables
        >>> ax = DilationModel.from_studies(studies, s=(0.95, 0.95)).fit().review_plot()
        """
        plot = self._build_review_plot(
            measures, pooled=pooled, prediction=prediction, labels=labels, digits=digits
        )
        return draw_plot(plot, ax, color=color)

    def _build_review_plot(
        self,
        measures: str | Sequence[str] = ("sensitivity", "specificity"),
        *,
        pooled: bool | Pooled = True,
        prediction: bool = True,
        labels: Mapping[Key, str] | None = None,
        digits: int = 2,
    ) -> PlotSpec:
        """Return the specification of what `review_plot` draws."""
        check_study_count(len(self))  # before any study is tested or pooled
        measures, digits = (
            _select_names("measures", measures, add_aliases(ALL_MEASURES)),
            wording.check_digits(digits),
        )
        return build_review_plot(self._build_review(pooled, prediction, labels), measures, digits)

    def _build_review(
        self, pooled: bool | Pooled, prediction: bool, labels: Mapping[Key, str] | None
    ) -> Review:
        """Return the rows that `review_table` and `review_plot` show."""
        remarks = []
        if not isinstance(pooled, bool | Pooled):
            raise TypeError(f"pooled must be true, false or what pool() gives; got {pooled!r}.")
        try:
            pools = self.pool() if pooled is True else pooled or None
        except NotEstimableError as error:
            pools, remarks = None, [f"Not pooled: {error}"]
        except ValueError as error:
            raise ValueError(
                f"The pooled rows cannot be made. {error} Give pool() its options and pass its "
                f"result as pooled, or pass {format_arguments(pooled=False)}."
            ) from None
        if (studies := self._add_key_columns(getattr(pools, "key_names", None))) is not self:
            return studies._build_review(pools or False, prediction, labels)
        compute_fit_intervals(self._fits, None, ALL_ROWS, None)  # each fit keeps its own
        return build_review(
            dict(zip(self, self._fits, strict=True)),
            self._adjusted_frame,
            self.key_names,
            self.by,
            pooled=pools,
            labels=labels,
            prediction=bool(prediction),
            adjustment=self._adjustment_title,
            pooling_notes=remarks,
        )

    def _get_cells(self, key: Key) -> Mapping[str, Hashable]:
        """Return the study's cells in the sheet's other columns; none if it is not from a sheet."""
        return (self._study_metadata[key].columns or {}) if self._study_metadata else {}

    @property
    def _column_names(self) -> tuple[str, ...]:
        """The columns of the sheet that hold no counts."""
        return tuple(self._get_cells(next(iter(self))))

    def _add_key_columns(self, by: str | Sequence[str] | None) -> Self:
        """Return the collection with the sheet's columns in `by` leading its keys."""
        requested = by if isinstance(by, Iterable) and not isinstance(by, str) else [by]
        names = [x for x in requested if x in self._column_names and x not in self.key_names]
        if not names:
            return self
        keys = {
            key: (
                *map(self._get_cells(key).get, names),
                *(key if len(self.key_names) > 1 else [key]),
            )
            for key in self._all_results
        }
        if blank := [wording.format_key(key) for key in self if "" in keys[key][: len(names)]]:
            raise ValueError(
                f"{' or '.join(map(repr, names))} is blank for {wording.join_truncated(blank)}. "
                "Give every study its subgroup, or a label such as 'not reported'."
            )
        return replace(
            self,
            _all_results={new: self._all_results[old] for old, new in keys.items()},
            key_names=(*names, *self.key_names),
            by=(*names, *self.by),
            _selected_keys=[keys[key] for key in self],
            _study_metadata={new: self._study_metadata[old] for old, new in keys.items()},
        )

    @property
    def _subgroup_depth(self) -> int:
        """How many leading parts of a key name a subgroup of studies."""
        return len(self.by)

    @property
    def _adjustment_title(self) -> str | None:
        """The name of the adjustment for multiple testing, such as "Holm", or None."""
        return ADJUSTMENTS[self.adjust]

    def _get_adjusted_verdicts(self, measure: str) -> list[str]:
        """Return each table's verdict after the adjustment for multiple testing."""
        return list(self._adjusted_frame["verdict_adjusted"])

    @property
    def _fits(self) -> list[Fit]:
        """The fitted models behind its numbers: one for each result."""
        return [result._fit for result in self.values()]

    @cached_property
    def _specifications(self) -> dict[Key, FitSpecification]:
        """Each table with its assumptions, which needs no test to have run."""
        if isinstance(self._all_results, DeferredResults):
            return {key: self._all_results.specifications[key] for key in self}
        return {key: result._fit for key, result in self.items()}

    @cached_property
    def _adjusted_frame(self) -> pd.DataFrame:
        """`to_frame` without the keys."""
        frame = pd.DataFrame([result.record() for result in self.values()])
        fits = [result._fit for result in self._all_results.values()]
        positions = {key: position for position, key in enumerate(self._all_results)}
        rows = [positions[key] for key in self]
        curves = [key[1:] if isinstance(key, tuple) else () for key in self._all_results]
        for name, column in adjust_fits(fits, self.adjust, self.alpha, curves).items():
            frame.insert(list(frame).index(name) + 1, f"{name}_adjusted", column[rows])
        return frame

    def _to_state(self) -> State:
        """Return the dict of JSON values that `save` stores for this result."""
        # Its own keys come first, so that their order is stored.
        keys, metadata = list(self._keys | dict.fromkeys(self._all_results)), self._study_metadata
        return {
            "keys": keys,
            "selected": [key in self._keys for key in keys],
            "key_names": self.key_names,
            "by": self.by,
            "studies": [STUDY_METADATA.write(metadata[key]) for key in keys if metadata],
            "adjust": self.adjust,
            "unit_scores": [[key, UNIT_SCORES.write(x)] for key, x in self._unit_scores.items()],
            "results": [encode_result(self._all_results[key]) for key in keys],
        }

    @classmethod
    def _from_state(cls, state: State) -> Self:
        """Return the result that `_to_state` stored in `state`, which may be of an older format."""
        collection = super()._from_state(state)
        metadata = map(STUDY_METADATA.read, state.get("studies", ()))
        return replace(
            collection,
            _selected_keys=list(compress(collection, state.get("selected", repeat(True)))),
            adjust=check_adjust(state["adjust"], thresholds=cls._has_thresholds),
            by=tuple(state.get("by", ())),
            _study_metadata=dict(zip(collection, metadata, strict=False)),
            _unit_scores={
                to_tuples(key): UNIT_SCORES.read(x) for key, x in state.get("unit_scores", ())
            },
        )


def _select_names(option: str, value: str | Sequence[str], allowed: tuple[str, ...]) -> list[str]:
    """Return the distinct names in the `option`'s `value`, each checked against `allowed`."""
    if not (names := [value] if isinstance(value, str) else list(value)):
        raise ValueError(f"{option} is empty. Choose from {', '.join(allowed)}.")
    return list(dict.fromkeys(check_choice(option, name, allowed) for name in names))
