"""Results under keys: the one collection, whatever the model."""

from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, replace
from functools import cached_property
from itertools import batched, combinations
from typing import TYPE_CHECKING, Any, NoReturn, Self, cast

import numpy as np
import pandas as pd

from dilstat.identification.measures import LOWER
from dilstat.inference.dilation.procedure import Detail
from dilstat.inference.outcome import Outcome
from dilstat.messages.errors import check_choice
from dilstat.messages.progress import create_progress_bar
from dilstat.numerics.arrays import Array
from dilstat.report import wording
from dilstat.report.description import ModelFit
from dilstat.report.methods import describe_methods
from dilstat.report.plots.intervals import (
    MAX_DEFAULT_INTERVALS,
    build_forest_plot,
    compute_forest_size,
)
from dilstat.report.plots.spec import PlotSpec
from dilstat.report.renderers.axes import draw_plot, ensure_axes
from dilstat.report.summaries.collection import stack_summaries
from dilstat.report.table import Table
from dilstat.results.base import (
    Axes,
    BaseResults,
    Color,
    Subject,
    decode_result,
    encode_result,
    insert_keys,
    map_with_progress,
)
from dilstat.results.deferred import DeferredResults
from dilstat.results.storage.codec import Json, State, to_tuples

type Key = Any  # the user's label or, for several key names, a tuple of labels

_GROUP_DIFFERENCE_REMEDY = (
    "difference() between groups needs a DilationModel of one binary test, without s_by, truth or "
    "pooling. Fit one with the formula t ~ reference | group, where t may be I(score >= 5), and "
    "take its difference(a, b)."
)

_SUMMARY_BATCH_SIZE = 64


@dataclass(frozen=True, repr=False, eq=False)
class ResultCollection[Result: BaseResults](BaseResults, Mapping[Key, Result]):
    """Results as a read-only mapping from each group's label, or its tuple of labels.

    Part of a key gives a smaller collection. The frames are those of the results, one under
    another, with the keys in their first columns. The groups of a paired, ROC or audit model are
    separate questions, so their p-values are not adjusted across groups. ``GroupedResults`` is
    another name for this class.

    Attributes
    ----------
    key_names : tuple of str
        What the parts of a key stand for.

    Examples
    --------
    >>> from dilstat import ROCModel, datasets
    >>> rows = datasets.MbitaScores.load_pandas().data
    >>> results = ROCModel.from_formula("sea ~ r | arm", rows, s=(1, 0.9)).fit()
    >>> results["CWT"].verdict
    'informative'
    >>> results.bounds().columns.tolist()
    ['arm', 'measure', 'lower', 'upper', 'apparent']
    >>> intervals, report, limits = results.conf_int(), results.summary(), results.breakdown()
    >>> rows, plain, ax = results.to_frame(), results.to_dict(), results.plot()
    """

    _kind = "groups"
    _title = "Results by group"

    _all_results: Mapping[Key, Result]  # a selection keeps them, to adjust its p-values over all
    key_names: tuple[str, ...]
    _: KW_ONLY
    _selected_keys: Sequence[Key] | None = None
    _indexed_part_count: int = 0  # the parts of a key that were used to reach this selection

    def __getitem__(self, key: Hashable) -> Any:
        """The result with this key, or a collection of those with this part of one."""
        if key in self._keys:
            return self._all_results[key]
        parts = key if isinstance(key, tuple) else (key,)
        positions = combinations(range(len(self.key_names)), len(parts))
        candidates = (self._find_keys(dict(zip(each, parts, strict=True))) for each in positions)
        matches = [keys for keys in candidates if keys and 0 < len(parts) < len(self.key_names)]
        if len(matches) > 1:
            raise KeyError(
                f"{key!r} could stand for more than one of {', '.join(map(str, self.key_names))}. "
                f"Name it, as in select({self.key_names[0]}=...)."
            )
        if not matches:
            self._raise_key_error(key)
        keys, part_count = matches[0], self._indexed_part_count + len(parts)
        if len(keys) == 1 and part_count >= len(self.key_names):
            return self._all_results[keys[0]]
        return replace(self, _selected_keys=keys, _indexed_part_count=part_count)

    def __contains__(self, key: object) -> bool:
        return key in self._keys

    def __iter__(self) -> Iterator[Key]:
        return iter(self._keys)

    def __len__(self) -> int:
        return len(self._keys)

    def __repr__(self) -> str:
        names = ", ".join(map(str, self.key_names))
        return f"<{type(self).__name__}: {len(self)} results by {names}; see summary()>"

    if not TYPE_CHECKING:  # where it would accept any misspelt name

        def __getattr__(self, name: str) -> NoReturn:
            is_foreign = not name.startswith("_") and not hasattr(type(self), name)
            if is_foreign and name == "difference" and not hasattr(type(self._first), name):
                raise AttributeError(_GROUP_DIFFERENCE_REMEDY)
            if is_foreign and hasattr(type(self._first), name):
                example = f"results[{next(iter(self))!r}].{name}"
                if name == "difference":
                    raise AttributeError(
                        f"To compare two tests within a group, use {example}(). "
                        + _GROUP_DIFFERENCE_REMEDY
                    )
                raise AttributeError(f"{name} is for one group. Pick one, as in {example}.")
            object.__getattribute__(self, name)  # raises the original error

    @property
    def alpha(self) -> float:
        """The significance level."""
        if isinstance(self._all_results, DeferredResults):
            return next(iter(self._all_results.specifications.values())).options.alpha
        return self._first.alpha

    @property
    def notes(self) -> tuple[str, ...]:
        """The results' notes, each stated once after the keys that it applies to."""
        labelled = ((wording.format_key(key), x) for key, each in self.items() for x in each.notes)
        return tuple(wording.deduplicate_notes(labelled, len(self)))

    def select(self, **parts: Key) -> Self:
        """The results whose keys have these parts, such as ``select(site="north")``.

        A list picks several. P-values stay adjusted over the whole collection. Indexing by a part
        of a key, as in ``results["north"]``, does the same if only one of `key_names` has it.

        Examples
        --------
        >>> from dilstat import DilationModel, datasets
        >>> studies = DilationModel.from_studies(datasets.BinaxNOW.load_pandas().tables, s=(1, 0.9))
        >>> list(studies.fit().select(study=["symptomatic"]))
        ['symptomatic']
        """
        values_by_position = {
            self.key_names.index(check_choice("A part of the key", name, self.key_names)): values
            for name, values in parts.items()
        }
        for position, values in values_by_position.items():
            for value in values if pd.api.types.is_list_like(values) else ():
                if not self._find_keys({position: value}):
                    self._raise_key_error(value)
        if not (keys := self._find_keys(values_by_position)):
            self._raise_key_error(parts)
        return self._take(keys)

    def breakdown(self, *args: str, progress: bool | None = None, **options: str) -> pd.DataFrame:
        """Every result's ``breakdown``, whose arguments it takes. Limits are not adjusted.

        Examples
        --------
        >>> from dilstat import DilationModel, datasets
        >>> studies = DilationModel.from_studies(datasets.BinaxNOW.load_pandas().tables, s=(1, 0.9))
        >>> list(studies.fit().breakdown())
        ['study', 'reference', 'estimate', 'limit']
        """
        return self._stack_frames(
            lambda result: cast(Any, result).breakdown(*args, **options), progress
        )

    def to_frame(self) -> pd.DataFrame:
        """Every result's tidy rows, with the parts of its key in the first columns."""
        records = map_with_progress(lambda result: result._get_records(), self.values(), None)
        frame = pd.DataFrame([record for own in records for record in own])
        return insert_keys(frame, self._key_tuples, self.key_names, list(map(len, records)))

    def summary(self, digits: int = 3, **options: str | None) -> Table:
        """The main part of each group's summary, whose `options` it takes, such as ``measure=``."""
        tables = {}
        with create_progress_bar("Computing", len(self), None) as bar:
            for keys in batched(self, _SUMMARY_BATCH_SIZE, strict=False):
                results = [self[key] for key in keys]
                self._first._prepare_summaries(results)
                for key, result in zip(keys, results, strict=True):
                    tables[key] = result.summary(digits, **options)
                    bar.update()
        return stack_summaries(tables, self.key_names)

    def plot(
        self,
        measure: str | None = None,
        *,
        conf_int: bool | None = None,
        sort: bool = False,
        ax: Axes | None = None,
        color: Color | None = None,
        label: str | None = None,
    ) -> Axes:
        """Draw a forest plot, with each bar shaded by its verdict, after any adjustment.

        Beyond 60 results the rows are ranked and not named, unless `ax` is tall enough.

        Parameters
        ----------
        measure : str, optional
            Any row of a result's ``bounds()``; by default "youden", or for scores "auc".
        conf_int : bool, optional
            Whether to draw confidence intervals. By default they are drawn for up to 500 results.
        sort : bool, default False
            Put the highest lower bound first, within each subgroup of studies.
        ax : matplotlib.axes.Axes, optional
            Where to draw.
        color, label : optional
            A matplotlib colour and a name in the legend, to tell apart plots that share axes.
        """
        self._select_measure(measure)  # before a figure is opened
        ax = ensure_axes(ax, compute_forest_size(len(self._subjects)))
        height = ax.bbox.height * 72 / ax.figure.dpi
        is_overlay = color is not None or label is not None
        plot = self._build_plot(
            measure, conf_int=conf_int, sort=sort, height=height, is_overlay=is_overlay
        )
        return draw_plot(plot, ax, color=color, label=label)

    def describe_methods(self) -> str:
        return describe_methods(self._fits, self._first._kind, self._adjustment_title)

    def _build_plot(
        self,
        measure: str | None = None,
        *,
        conf_int: bool | None = None,
        sort: bool = False,
        height: float | None = None,
        is_overlay: bool = False,
    ) -> PlotSpec:
        """Return the forest plot, for axes whose `height` is in points."""
        measure, depth = self._select_measure(measure), self._subgroup_depth
        bounds, subjects = self._get_bounds([measure])[:, 0, :2], self._subjects
        order = np.argsort(-bounds[:, LOWER], kind="stable") if sort else np.arange(len(bounds))
        order, intervals = self._group_by_subgroup(order), None
        if conf_int or (conf_int is None and len(order) <= MAX_DEFAULT_INTERVALS):
            intervals = self._get_intervals([measure], None, None)[order, 0]
        verdicts = self._get_adjusted_verdicts(measure)
        return build_forest_plot(
            labels=[wording.format_key(subjects[row][depth:]) for row in order],
            subgroups=[wording.format_key(subjects[row][:depth]) for row in order if depth],
            bounds=bounds[order],
            intervals=intervals,
            verdicts=[verdicts[row] for row in order],
            level=1 - self.alpha,
            measure=self._get_axis_measure(measure),
            height=height or 72 * compute_forest_size(len(order))[1],
            rows_title=", ".join(map(str, self._subject_names[depth:])),
            adjustment=self._adjustment_title,
            is_overlay=is_overlay,
            is_difference=self._is_difference,
        )

    def _get_axis_measure(self, measure: str) -> str:
        """Return the name to plot `measure` under. With several classes, 1/2 is no null value."""
        is_multiclass = measure == "balanced_accuracy" and "macro_f1" in self._measures
        return "mean_recall" if is_multiclass else measure

    def _get_adjusted_verdicts(self, measure: str) -> list[str]:
        """Return each subject's verdict, after any adjustment for multiple testing."""
        return [outcome.verdict for outcome in self._get_outcomes(measure)]

    def _group_by_subgroup(self, order: Array) -> Array:
        """Return the row indices in `order`, stably sorted so that each subgroup's are adjacent."""
        groups = pd.Series([x[: self._subgroup_depth] for x in self._subjects]).factorize()[0]
        return np.asarray(order[np.argsort(groups[order], kind="stable")])

    @property
    def _subgroup_depth(self) -> int:
        """How many leading parts of a key name a subgroup of studies."""
        return 0

    @property
    def _adjustment_title(self) -> str | None:
        """The name of the adjustment for multiple testing, such as "Holm", or None."""
        return None

    @property
    def _is_difference(self) -> bool:
        """Whether its values are differences between two tests."""
        return self._first._is_difference

    @cached_property
    def _keys(self) -> dict[Key, None]:
        """Its own keys, as an ordered set."""
        return dict.fromkeys(self._selected_keys or self._all_results)

    @property
    def _key_tuples(self) -> list[Subject]:
        """Its keys, each as a tuple even if it has one part."""
        return list(self if len(self.key_names) > 1 else zip(self))

    @property
    def _first(self) -> Result:
        """Its first result, which has the same class and measures as the others."""
        return self._all_results[next(iter(self))]

    @property
    def _measures(self) -> tuple[str, ...]:
        """The names of all the measures that `bounds` accepts."""
        return self._first._measures

    @property
    def _default_measures(self) -> tuple[str, ...]:
        """The names of the measures that `bounds` gives by default."""
        return self._first._default_measures

    @property
    def _subject_names(self) -> tuple[str, ...]:
        """The column headings of the parts of each key in `_subjects`."""
        return (*self.key_names, *self._first._subject_names)

    @property
    def _subjects(self) -> list[Subject]:
        """The key of each thing that its frames describe, such as a group or a pair of tests."""
        subjects = self._first._subjects
        return [(*key, *subject) for key in self._key_tuples for subject in subjects]

    @property
    def _fits(self) -> Sequence[ModelFit]:
        """The fitted models behind its numbers: one for each result."""
        return [fit for result in self.values() for fit in result._fits]

    def _compute_bounds(self, measures: Sequence[str]) -> Array:
        """Return all members' (lower, upper, apparent), in shape (subjects, measures, 3)."""
        return np.concatenate([result._compute_bounds(measures) for result in self.values()])

    def _compute_intervals(
        self, measures: Sequence[str], alpha: float | None, progress: bool | None = False
    ) -> Array:
        """Return all members' confidence limits, in shape (subjects, measures, 2)."""
        return self._first._compute_many_intervals(list(self.values()), measures, alpha, progress)

    def _get_outcomes(self, measure: str | None = None) -> list[Outcome]:
        """Return the unadjusted verdict and p-value of every subject of every member."""
        return [outcome for result in self.values() for outcome in result._get_outcomes(measure)]

    def _compute_apparent_intervals(self, measures: Sequence[str], alpha: float | None) -> Array:
        """Return the limits with the reference taken as the truth, in shape (subjects, measures,
        2).
        """
        parts = map_with_progress(
            lambda x: x._compute_apparent_intervals(measures, alpha), self.values(), None
        )
        return np.concatenate(parts)

    def _build_header(self) -> dict[str, Json]:
        """Return the keys that a collection adds to `to_dict`."""
        return {"key_names": list(self.key_names)}

    def _to_state(self) -> State:
        """Return the dict of JSON values that `save` stores for this result."""
        results = list(map(encode_result, self.values()))
        return {"keys": list(self), "key_names": self.key_names, "results": results}

    @classmethod
    def _from_state(cls, state: State) -> Self:
        """Return the result that `_to_state` stored in `state`, which may be of an older format."""
        results: Any = map(decode_result, state["results"])
        keys = to_tuples(state["keys"])
        return cls(dict(zip(keys, results, strict=True)), tuple(state["key_names"]))

    def _with_detail(self, detail: Detail) -> Self:
        """Return the collection with its tests run to at least `detail`, if they are deferred."""
        if isinstance(self._all_results, DeferredResults):
            return replace(self, _all_results=self._all_results.compute_results(detail))
        return self

    def _get_interval_source(self, alpha: float | None) -> Self:
        """Return the collection with the detail that intervals at `alpha` need."""
        return self._with_detail(Detail.DECISION if alpha is None else Detail.PVALUE)

    def _take(self, keys: Sequence[Key]) -> Self:
        """Return the collection of the results with these `keys`, in that order."""
        return replace(self, _selected_keys=keys, _indexed_part_count=0)

    def _find_keys(self, values_by_position: Mapping[int, Any]) -> list[Key]:
        """Return the keys whose part at each position is that value, or is in that list."""
        allowed = {
            position: {
                self._match_key_part(position, value)
                for value in (values if pd.api.types.is_list_like(values) else [values])
            }
            for position, values in values_by_position.items()
        }
        return [
            key
            for key, parts in zip(self, self._key_tuples, strict=True)
            if all(parts[position] in values for position, values in allowed.items())
        ]

    def _match_key_part(self, position: int, value: Hashable) -> Hashable:
        """Return the part of a key, at `position`, that the user's `value` stands for."""
        return value

    def _raise_key_error(self, key: object) -> NoReturn:
        """Raise KeyError for `key`, with the first few keys that exist."""
        keys, names = (
            wording.join_truncated(list(map(repr, self))),
            ", ".join(map(str, self.key_names)),
        )
        raise KeyError(f"No result for {key!r}. The keys ({names}) are: {keys}")

    def _stack_frames(
        self, get_frame: Callable[[Result], pd.DataFrame], progress: bool | None = False
    ) -> pd.DataFrame:
        """Return every result's `get_frame`, one under another, with the keys in front."""
        frames = map_with_progress(get_frame, self.values(), progress)
        frame = pd.concat(frames).reset_index(drop=frames[0].index.name is None)
        return insert_keys(frame, self._key_tuples, self.key_names, list(map(len, frames)))
