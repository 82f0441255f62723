"""Many results, fitted together: groups, classifiers, studies or thresholds."""

import math
from collections.abc import Hashable
from functools import cached_property
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd

from dilstat.inference.dilation.fit import cache_error_rate_breakdowns
from dilstat.inference.outcome import Verdict
from dilstat.messages.errors import check_choice
from dilstat.messages.language import choose_by_language
from dilstat.numerics.arrays import Array
from dilstat.numerics.tolerances import SAFETY_MARGIN, THRESHOLD_TOLERANCE
from dilstat.report import wording
from dilstat.report.numbers import format_thresholds
from dilstat.report.plots.accuracy_plane import build_threshold_roc_plot
from dilstat.report.plots.spec import PlotSpec
from dilstat.report.renderers.axes import draw_plot
from dilstat.report.summaries.collection import summarize_collection
from dilstat.report.summaries.panels import DisplayNames
from dilstat.report.table import Table
from dilstat.results.base import Axes, Color
from dilstat.results.collection import Key
from dilstat.results.groups import GroupDifference, build_group_difference
from dilstat.results.studies import StudyCollection


class DilationCollection(StudyCollection):
    """The results for several groups, classifiers or studies, as a read-only mapping.

    A key is one label, or a tuple in the order of `key_names`; part of a key gives a smaller
    collection. Each result is what a fit of its own rows would give, except under a survey
    design: there a group is a domain of the whole design, so every stratum and cluster counts
    toward its variance. P-values are adjusted for multiple testing over the tables that have one.

    Attributes
    ----------
    key_names : tuple of str
        What the parts of a key stand for.
    by : tuple of str
        The first of `key_names`, if they are subgroups of studies from ``from_studies(by=)``.
    adjust : str
        The adjustment, by its name in statsmodels' ``multipletests``, ``"search"`` or ``"none"``.
    alpha : float
        The level of the tests.

    Examples
    --------
    >>> import pandas as pd
    >>> from dilstat import DilationModel
    >>> studies = pd.DataFrame(
    ...     {"tp": [113, 30, 0], "fp": [25, 24, 0], "fn": [21, 26, 0], "tn": [120, 30, 3]},
    ...     index=["north", "south", "west"],
    ... )
    >>> s = {"sensitivity": 0.9, "specificity": 1.0}
    >>> results = DilationModel.from_studies(studies, s=s).fit()
    >>> results["north"].verdict
    'informative'
    >>> results.to_frame()["verdict_adjusted"].tolist()
    ['informative', 'dilation not rejected', 'not estimable']
    >>> intervals, report, ax = results.conf_int(), results.summary(), results.plot()
    >>> bounds, limits = results.bounds("youden"), results.breakdown()
    >>> list(results.select(study=["north", "west"]))
    ['north', 'west']
    """

    _kind = "collection"
    _title = "Dilation tests"

    def difference(self, first: Key = None, second: Key = None) -> GroupDifference:
        """The group `first` less the group `second`, as a `Difference`.

        Each group keeps its own `s`. If that is a range, each may have its own value in it. The
        intervals allow for the clusters and strata that the groups share. With only two groups,
        the keys may be left out. :doc:`/groups` has the details.

        Examples
        --------
        >>> from dilstat import DilationModel, datasets
        >>> rows = datasets.Compas.load_pandas().data
        >>> formula = "I(decile_score >= 5) ~ two_year_recid | race"
        >>> races = DilationModel.from_formula(formula, rows, s=(1, 0.85)).fit()
        >>> gap = races.difference("African-American", "Caucasian")
        >>> gap.bounds("fpr").round(3).to_dict("records")
        [{'lower': 0.037, 'upper': 0.404, 'apparent': 0.203}]
        """
        if self._has_thresholds:
            model = choose_by_language("DilationModel", r="dilation_test()")
            raise ValueError(
                "difference() compares two groups of rows, and this collection has thresholds. Fit "
                f"{model} at one threshold, with the formula I(score >= 5) ~ reference | group. To "
                "compare two thresholds, fit a paired model of I(score >= 5) + I(score >= 7)."
            )
        keys = list(self)
        if first is not None or second is not None:
            keys = [key for name in (first, second) for key in self._match_group(name)]
        if len(keys) != 2 or keys[0] == keys[1]:
            raise ValueError(
                f"first and second must name two different groups; got {first!r} and {second!r}. "
                f"The keys are: {wording.join_truncated(list(map(repr, self)))}."
            )
        return build_group_difference({key: self[key]._fit for key in keys}, self._unit_scores)

    def breakdown(self, *args: str, progress: bool | None = None, **options: str) -> pd.DataFrame:
        """Every result's ``breakdown``, whose arguments it takes. Limits are not adjusted."""
        cache_error_rate_breakdowns(self._fits, progress)
        return super().breakdown(*args, progress=progress, **options)

    def _match_group(self, name: Key) -> list[Key]:
        """Return the one key that equals `name` or alone has its parts; empty if there is none."""
        parts = tuple(name) if isinstance(name, tuple | list) else (name,)
        pairs = list(zip(self, self._key_tuples, strict=True))
        keys = [key for key, own in pairs if own == parts] or [
            key for key, own in pairs if all(part in own for part in parts)
        ]
        return keys if len(keys) == 1 else []

    def summary(  # type: ignore[override]
        self,
        digits: int = 3,
        *,
        sort: bool = False,
        details: bool = True,
        index_name: str | None = None,
        reference_name: str | None = None,
    ) -> Table:
        """One report on all the results, with the reason for any that has no test.

        Parameters
        ----------
        digits : int, default 3
            Decimals to show.
        sort : bool, default False
            Put the highest lower bound on Youden's index first.
        details : bool, default True
            Add a second panel, with counts and the bounds on sensitivity and specificity.
        index_name, reference_name : str, optional
            What the report calls the two tests.
        """
        wording.check_digits(digits)
        frame = self._adjusted_frame
        if sort:
            frame = frame.sort_values("youden_lower", ascending=False, kind="stable")
        items = list(zip(self, self._fits, strict=True))
        frame = frame.loc[self._group_by_subgroup(frame.index.to_numpy())]
        ordered = dict(items[i] for i in frame.index)
        test_count = sum(result.method is not None for result in self._all_results.values())
        return summarize_collection(
            ordered,
            frame,
            self.key_names,
            self.adjust,
            test_count,
            digits,
            details,
            DisplayNames(index_name, reference_name),
            len(self.by),
        )


class ThresholdResults(DilationCollection):
    """The results for each threshold of a score. Its plot is the bounds on the ROC curve.

    Examples
    --------
    >>> import numpy as np
    >>> from dilstat import DilationModel
    >>> rng = np.random.default_rng(0)
    >>> label = rng.random(500) < 0.4
    >>> score = rng.normal(2 * label)
    >>> s = {"sensitivity": 0.95, "specificity": 0.95}
    >>> results = DilationModel.from_scores(score, label, s=s, thresholds=[0, 1, 2]).fit()
    >>> results[1].verdict
    'informative'
    >>> results.plot().get_ylabel()
    'Sensitivity'
    >>> rows, intervals, report = results.to_frame(), results.conf_int(), results.summary()
    >>> bounds, limits, first = results.bounds(), results.breakdown(), results.select(threshold=0)
    """

    _kind = "thresholds"
    _has_thresholds = True

    def _match_key_part(self, position: int, value: Hashable) -> Hashable:
        """Return the threshold that `value` rounds to, so that 0.30000000000000004 finds 0.3."""
        if position or not isinstance(value, Real):
            return value
        thresholds, number = self._thresholds, float(str(value))
        nearest = float(thresholds[abs(thresholds - number).argmin()])
        tolerance = THRESHOLD_TOLERANCE * np.ptp(thresholds)
        is_close = math.isclose(nearest, number, rel_tol=SAFETY_MARGIN, abs_tol=tolerance)
        return nearest if is_close else value

    @cached_property
    def _thresholds(self) -> Array:
        """The threshold in each key, in the collection's order."""
        return np.array([parts[0] for parts in self._key_tuples])

    def _match_key(self, key: Key) -> Key:
        """Return its own key that equals `key` up to rounding of the threshold, or else `key`."""
        threshold, *group = key if isinstance(key, tuple) and key else (key,)
        if key in self._keys:
            return key
        nearest = self._match_key_part(0, threshold)
        candidate = (nearest, *group) if group else nearest
        return candidate if candidate in self._keys else key

    def __getitem__(self, key: Hashable) -> Any:
        return super().__getitem__(self._match_key(key))

    def __contains__(self, key: object) -> bool:
        return super().__contains__(self._match_key(key))

    def plot(
        self,
        measure: str | None = None,
        *,
        kind: str | None = None,
        group: Hashable = None,
        conf_int: bool | None = None,
        sort: bool = False,
        ax: Axes | None = None,
        color: Color | None = None,
        label: str | None = None,
    ) -> Axes:
        """Draw the bounds on the ROC curve, or with ``kind="forest"`` the forest plot.

        A sweep within groups has a curve for each: name one as `group`, or get the forest plot of
        them all. `measure`, `conf_int` and `sort` belong to the forest plot.
        """
        kind = kind or ("forest" if len(self.key_names) > 1 and group is None else "roc")
        if check_choice("kind", kind, ("roc", "forest")) == "forest" and group is None:
            return super().plot(
                measure, conf_int=conf_int, sort=sort, ax=ax, color=color, label=label
            )
        if kind == "forest" or measure not in (None, "youden") or conf_int or sort:
            raise ValueError(
                "group belongs to the ROC plot; measure, conf_int and sort belong to kind='forest'."
            )
        return draw_plot(self._build_roc_plot(group), ax, color=color, label=label)

    def _build_roc_plot(self, group: Hashable = None) -> PlotSpec:
        """Return the plot of the bounds on one `group`'s ROC curve, with a point for each
        threshold.
        """
        fits, curve = self._fits, list(self._locate_thresholds(group).items())
        if isinstance(curve[0][0], str):  # levels of an ordered category, ranked by their positives
            curve.sort(key=lambda pair: -sum(fits[pair[1]].sample.counts[:2]))
        else:
            curve.sort()
        thresholds, order = [threshold for threshold, _ in curve], [row for _, row in curve]
        bounds = self._compute_bounds(["sensitivity", "specificity"])[order]
        return build_threshold_roc_plot(
            thresholds=format_thresholds(thresholds),
            sensitivity=bounds[:, 0, :2],
            specificity=bounds[:, 1, :2],
            apparent=bounds[:, ::-1, 2],
            informative=(self._adjusted_frame["verdict_adjusted"] == Verdict.INFORMATIVE).to_numpy(
                bool
            )[order],
            adjustment=self._adjustment_title,
        )

    def _locate_thresholds(self, group: Hashable) -> dict[float, int]:
        """Return the row index of each threshold of `group`, which is None without groups."""
        curves: dict[Hashable, dict[float, int]] = {}
        for position, key in enumerate(self):
            parts = list(key) if len(self.key_names) > 1 else [key]
            threshold = parts.pop(self.key_names.index("threshold"))
            name = parts[0] if len(parts) == 1 else tuple(parts) or None
            curves.setdefault(name, {})[threshold] = position
        if group not in curves:
            groups = wording.join_truncated([repr(name) for name in curves])
            raise ValueError(f"group must be one of {groups}; got {group!r}.")
        return curves[group]
