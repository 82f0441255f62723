"""The differences between tests or scores on the same rows, and their ranks."""

from abc import abstractmethod
from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from typing import ClassVar, Self

import numpy as np
import pandas as pd

from dilstat.identification.aliases import convert_base_values, get_base_measure
from dilstat.identification.measures import LOWER_IS_BETTER
from dilstat.inference.audit.comparisons import create_analysis
from dilstat.inference.comparisons.fit import ContrastSummary
from dilstat.inference.comparisons.pairs import JointAnalysis, Pair
from dilstat.inference.outcome import Outcome, Verdict
from dilstat.messages.language import choose_by_language, format_literal
from dilstat.numerics.arrays import Array
from dilstat.report import wording
from dilstat.report.methods import describe_methods
from dilstat.report.plots.intervals import build_difference_plot, build_rank_plot
from dilstat.report.plots.spec import PlotSpec
from dilstat.report.renderers.axes import draw_plot
from dilstat.report.summaries.joint import summarize_difference, summarize_ranking
from dilstat.report.table import Table
from dilstat.results.base import Axes, Color, Measures, Subject, insert_keys
from dilstat.results.joint import JointResults
from dilstat.results.result import build_breakdown_frame
from dilstat.results.storage.codec import State
from dilstat.tables.joint import match_term


class PairResults(JointResults):
    """A result whose subjects are pairs: the first test's accuracy minus the second's."""

    @property
    @abstractmethod
    def _pairs(self) -> Sequence[Pair]: ...

    def pvalue(self, measure: str | None = None) -> float:  # type: ignore[override]
        """The p-value of the null hypothesis that the true bounds on the difference include 0."""
        self._check_one_pair("pvalue")
        return self._get_outcomes(measure)[0].pvalue

    def verdict(self, measure: str | None = None) -> str:  # type: ignore[override]
        """Which is better, as in ``"a is better"``; or ``"no order shown"``.

        Without a test it is ``"incompatible"`` or ``"not estimable"``.
        """
        self._check_one_pair("verdict")
        return self._get_outcomes(measure)[0].verdict

    def breakdown(self, measure: str | None = None) -> pd.DataFrame:
        """How accurate the reference must be for the order of the two to stand.

        The rows vary the reference's sensitivity or its specificity, with the other at its assumed
        (or least favourable) value, and both set equal. Above `estimate` the bounds exclude 0, and
        above `limit` the test rejects. A value is 1 if not even a perfect reference would do, and
        NaN if the order stands for every lower accuracy that fits the sample.

        Examples
        --------
        >>> from dilstat import PairedModel, datasets
        >>> rows = datasets.CASS.load_pandas().data
        >>> result = PairedModel.from_formula("history + exercise ~ r", rows, s=(1, 0.95)).fit()
        >>> gain = result.difference("history", "exercise")
        >>> gain.breakdown("sensitivity").loc["both"].round(2).tolist()
        [0.94, 0.96]
        """
        return build_breakdown_frame(self._find_breakdown(measure))

    def to_frame(self) -> pd.DataFrame:
        """A tidy row for each pair and measure: its bounds, interval, p-value and verdict."""
        return self._build_rows()

    @cached_property
    def _analysis(self) -> JointAnalysis:
        """The object that computes and caches the bounds, intervals and tests."""
        return create_analysis(self._fit)

    @property
    def _measures(self) -> tuple[str, ...]:
        """The names of all the measures that `bounds` accepts."""
        return self._analysis.measures

    @property
    def _default_measures(self) -> tuple[str, ...]:
        """The names of the measures that `bounds` gives by default."""
        return self._analysis.default_measures

    @property
    def _is_difference(self) -> bool:
        """Whether its values are differences between two tests."""
        return True

    @property
    def _required_tests(self) -> tuple[int, ...]:
        """The two tests whose results a row must have to count; none for several pairs."""
        return self._pairs[0] if len(self._pairs) == 1 else ()

    @property
    def _subject_names(self) -> tuple[str, ...]:
        """The column headings of the parts of each key in `_subjects`."""
        return () if len(self._pairs) == 1 else ("first", "second")

    @property
    def _subjects(self) -> list[Subject]:
        """The key of each thing that its frames describe, such as a group or a pair of tests."""
        return self._pair_names if self._subject_names else [()]

    @property
    def _pair_names(self) -> list[Subject]:
        """The (first, second) names of the tests in each difference."""
        names = self._analysis.names
        return [(names[first], names[second]) for first, second in self._pairs]

    def _check_one_pair(self, member: str) -> None:
        """Raise ValueError if there are several pairs, since `member` is for one."""
        if len(self._pairs) > 1:
            call = choose_by_language(
                f"result.difference(first, second).{member}()",
                r=f"{member}(difference(x, first, second))",
            )
            raise ValueError(f"{member} is for one pair, and there are several. Use {call}.")

    def _summarize(self, measure: str, alpha: float | None = None) -> ContrastSummary:
        """Return the numbers of `measure`, whose leading axis is the pair."""
        return self._analysis.summarize_differences(
            measure, self._pairs, self._fit.resolve_alpha(alpha)
        )

    def _compute_bounds(self, measures: Sequence[str]) -> Array:
        """Return each difference's (lower, upper, apparent), in shape (pairs, measures, 3)."""
        summaries = map(self._summarize, measures)
        return np.stack([np.column_stack([x.bounds, x.apparent]) for x in summaries], axis=1)

    def _compute_intervals(
        self, measures: Sequence[str], alpha: float | None, progress: bool | None = False
    ) -> Array:
        """Return the limits of each pair's differences, in shape (pairs, measures, 2)."""
        return np.stack([self._summarize(name, alpha).intervals for name in measures], axis=1)

    def _get_outcomes(self, measure: str | None = None, *, adjust: bool = False) -> list[Outcome]:
        """Return each pair's test of `measure`, adjusted over all pairs if `adjust`."""
        summary = self._summarize(measure := get_base_measure(self._select_measure(measure)))
        pvalues = (self._analysis.adjust_pvalues(measure) if adjust else summary.pvalues).tolist()
        orders = (
            f"{first if is_above != (measure in LOWER_IS_BETTER) else second} is better"
            for (first, second), is_above in zip(self._pair_names, summary.is_above, strict=True)
        )
        return [
            Outcome(self._choose_verdict(pvalue, order, Verdict.NO_ORDER_SHOWN), pvalue)
            for pvalue, order in zip(pvalues, orders, strict=True)
        ]

    def _find_breakdown(self, measure: str | None = None) -> Array:
        """Return the reference accuracies at which the bounds, and the interval, reach 0.

        The shape is (3, 2): rows sensitivity, specificity and both; columns estimate and limit.
        """
        self._check_one_pair("breakdown")
        find_values = self._analysis.find_breakdown_values
        return self._collect_breakdown(
            partial(find_values, get_base_measure(self._select_measure(measure)), self._pairs[0])
        )

    def _build_rows(self, measures: Measures = None) -> pd.DataFrame:
        """Return the rows of `to_frame` for these `measures`."""
        names, frame = self._select_measures(measures), self._build_estimates(measures)
        if len(self._pairs) == 1:
            frame = insert_keys(frame, self._pair_names, ("first", "second"), len(names))
        for suffix in ("", "_adjusted")[: len(self._pairs)]:
            by_measure = [self._get_outcomes(name, adjust=bool(suffix)) for name in names]
            outcomes = [each for by_pair in zip(*by_measure, strict=True) for each in by_pair]
            frame[f"pvalue{suffix}"] = [outcome.pvalue for outcome in outcomes]
            frame[f"verdict{suffix}"] = [outcome.verdict for outcome in outcomes]
        return frame


@dataclass(frozen=True, repr=False, eq=False)
class Difference(PairResults):
    """One test's accuracy minus another's, on the rows that have both results.

    The default measures of tests are "sensitivity", "specificity", "youden", "ppv", "npv",
    "accuracy" and "f1", and that of scores is "auc"; `bounds` lists the others. Where one measure
    is expected, the default is "youden" or "auc". For "fpr", "fnr" and "lr_negative", the test
    with the lower value is the better.

    Only the rows on which the tests disagree count, so the bounds are much narrower than the gap
    between two separate bounds; :doc:`/paired` has the formulas. With a perfect reference and large
    counts, the intervals are close to Tango's for tests, and to DeLong's for scores.

    References
    ----------
    Tango, T. (1998). Equivalence test and confidence interval for the difference in proportions for
    the paired-sample design. Statistics in Medicine 17.

    Examples
    --------
    >>> from dilstat import PairedModel, datasets
    >>> rows = datasets.CASS.load_pandas().data
    >>> result = PairedModel.from_formula("history + exercise ~ r", rows, s=(0.98, 0.98)).fit()
    >>> gain = result.difference("history", "exercise")
    >>> gain.bounds().loc["sensitivity"].round(3).to_dict()
    {'lower': 0.056, 'upper': 0.113, 'apparent': 0.086}
    >>> gain.verdict("sensitivity"), gain.verdict("youden")
    ('history is better', 'no order shown')
    >>> gain.pvalue("sensitivity") < 0.01
    True
    >>> intervals, report, ax = gain.conf_int(), gain.summary(), gain.plot()
    >>> rows, plain = gain.to_frame(), gain.to_dict()
    """

    _kind = "difference"
    _title = "Difference of paired tests"

    _pair: Pair

    @property
    def names(self) -> tuple[str, ...]:
        """The first test, and the one that is taken from it."""
        return tuple(self._fit.joint.names[test] for test in self._pair)

    def summary(self, digits: int = 3) -> Table:
        """The counts, the differences with their verdicts, and where an order breaks down."""
        return summarize_difference(self._analysis, self._pair, self.to_frame(), digits)

    def plot(
        self,
        measures: Measures = None,
        *,
        ax: Axes | None = None,
        color: Color | None = None,
        label: str | None = None,
    ) -> Axes:
        """Draw each difference's bounds, shaded by its verdict, on its confidence interval."""
        return draw_plot(self._build_plot(measures), ax, color=color, label=label)

    def _build_plot(self, measures: Measures = None) -> PlotSpec:
        """Return the specification of what `plot` draws."""
        return build_difference_plot(
            self._build_rows(measures), 1 - self.alpha, reversed_measures=LOWER_IS_BETTER
        )

    def __repr__(self) -> str:
        return f"<Difference: {' - '.join(self.names)}; see summary()>"

    def describe_methods(self) -> str:
        return describe_methods(self._fits, self._kind, tests=self._pair)

    @property
    def _pairs(self) -> list[Pair]:
        """The (first, second) indices of the tests in each difference."""
        return [self._pair]

    def _to_state(self) -> State:
        """Return the dict of JSON values that `save` stores for this result."""
        return super()._to_state() | {"pair": self._pair}

    @classmethod
    def _from_state(cls, state: State) -> Self:
        """Return the result that `_to_state` stored in `state`, which may be of an older format."""
        first, second = state["pair"]
        return cls(cls._schema.read(state["fit"]), (first, second))


class RankedResults(JointResults):
    """A result whose tests or scores can be set against each other."""

    _noun: ClassVar[str]  # "test" or "score"

    @property
    @abstractmethod
    def _paired(self) -> PairedResults:
        """The differences within every pair."""

    def _get_index(self, name: Hashable) -> int:
        """Return the position of the test or score that the user calls `name`."""
        if (text := match_term(name, self.names)) is None:
            known = wording.join_truncated(list(map(format_literal, self.names)))
            raise ValueError(f"No {self._noun} is named {format_literal(name)}. They are: {known}.")
        return self.names.index(text)

    def _check_several(self) -> None:
        """Raise ValueError unless the model has at least two tests or scores."""
        if len(self.names) < 2:
            raise ValueError(
                f"This needs two or more {self._noun}s, as in the formula a + b ~ reference."
            )

    def difference(self, first: str | None = None, second: str | None = None) -> Difference:
        """The `first` less the `second`. With only two, the names may be left out."""
        self._check_several()
        if first is None and second is None and len(self.names) == 2:
            return self._build_difference((0, 1))
        if first is None or second is None or self._get_index(first) == self._get_index(second):
            call = choose_by_language("difference(", r="difference(x, ")
            example = ", ".join(map(format_literal, self.names[:2]))
            raise ValueError(f"Name two different {self._noun}s, as in {call}{example}).")
        return self._build_difference((self._get_index(first), self._get_index(second)))

    def differences(self, measures: Measures = None) -> pd.DataFrame:
        """A row for every pair and measure: its bounds, interval, p-value and verdict.

        With three or more, ``pvalue_adjusted`` and ``verdict_adjusted`` are adjusted over the
        pairs for each measure, as in `ranking`. The intervals are not adjusted.
        """
        self._check_several()
        return self._paired._build_rows(measures)

    def ranking(self, measure: str | None = None, *, alpha: float | None = None) -> pd.DataFrame:
        """Limits on each one's rank, which hold for all of them together. Rank 1 is the best.

        ``best`` is 1 plus the number shown to beat it, and ``worst`` counts down by those that it
        is shown to beat. Those whose ``best`` is 1 are ``unbeaten``, and the true best is among
        them. ``lower`` and ``upper`` are its own bounds.

        Notes
        -----
        Every pair is tested, with Romano and Wolf's step-down adjustment, which allows for the
        pairs' correlation. It is deterministic, and orders every pair that Holm's method orders.

        References
        ----------
        Mogstad, M., Romano, J. P., Shaikh, A. M. and Wilhelm, D. (2024). Inference for ranks with
        applications to mobility across neighbourhoods and academic achievement across countries.
        Review of Economic Studies 91.

        Romano, J. P. and Wolf, M. (2005). Stepwise multiple testing as formalized data snooping.
        Econometrica 73.
        """
        self._check_several()
        measure = self._select_measure(measure)
        analysis, base = self._paired._analysis, get_base_measure(measure)
        best, worst = analysis.compute_rank_limits(base, self._fit.resolve_alpha(alpha)).T
        bounds = analysis.compute_single_test_bounds(base)[0]
        lower, upper = convert_base_values(measure, bounds).T
        frame = pd.DataFrame(
            {"best": best, "worst": worst, "unbeaten": best == 1, "lower": lower, "upper": upper},
            pd.Index(self.names, name=self._noun),
        )
        sign = 1 if base in LOWER_IS_BETTER else -1
        return frame.iloc[np.lexsort([sign * bounds.sum(1), best + worst])]

    def _build_ranks_plot(self, measure: str | None) -> PlotSpec:
        """Return the plot of each test's best and worst possible rank on `measure`."""
        failure_verdict = self._fit.failure and self._fit.failure.verdict
        return build_rank_plot(
            self.ranking(measure), self._select_measure(measure), 1 - self.alpha, failure_verdict
        )

    def _build_difference(self, pair: Pair) -> Difference:
        """Return the `Difference` of the two tests with these indices."""
        difference = Difference(self._fit, pair)
        vars(difference)["_analysis"] = self._paired._analysis  # to share its cached results
        return difference


@dataclass(frozen=True, repr=False, eq=False)
class PairedResults(RankedResults, PairResults):
    """The differences between tests, and their ranks.

    With two tests, its members are those of the `Difference`, the first minus the second. With
    more, the frames have a row for every pair, and `summary` and `plot` show the ranks.

    Examples
    --------
    >>> from dilstat import PairedModel, datasets
    >>> slides = datasets.Carcinoma.load_pandas().data
    >>> result = PairedModel.from_formula("B + C + D + E + F ~ A", slides, s=(0.97, 0.97)).fit()
    >>> result.ranking("sensitivity").loc["F", ["best", "worst"]].tolist()
    [4, 5]
    >>> result.difference("B", "F").verdict("sensitivity")
    'B is better'
    >>> result.difference("B", "F").pvalue("sensitivity") < 0.01
    True
    >>> len(result.differences("youden")), len(result.to_frame())
    (10, 70)
    >>> bounds, intervals, plain = result.bounds(), result.conf_int(), result.to_dict()
    >>> report, ax = result.summary(), result.plot("sensitivity")
    """

    _kind = "paired"
    _title = "Comparison of paired tests"
    _noun = "test"

    def summary(self, digits: int = 3, *, measure: str | None = None) -> Table:
        """The differences between two tests. With more, or with a `measure`, their ranks."""
        if len(self.names) == 2 and measure is None:
            return self.difference().summary(digits)
        return summarize_ranking(
            self._analysis, self.ranking(measure), self._select_measure(measure), digits
        )

    def plot(
        self,
        measure: str | None = None,
        *,
        ax: Axes | None = None,
        color: Color | None = None,
        label: str | None = None,
    ) -> Axes:
        """Draw the differences between two tests, or the limits on the ranks of more."""
        return draw_plot(self._build_plot(measure), ax, color=color, label=label)

    def _build_plot(self, measure: str | None = None) -> PlotSpec:
        """Return the specification of what `plot` draws."""
        if len(self.names) == 2:
            return self.difference()._build_plot(measure)
        return self._build_ranks_plot(measure)

    def __repr__(self) -> str:
        return f"<PairedResults: {len(self.names)} tests, n = {self.nobs}; see summary()>"

    @property
    def _pairs(self) -> list[Pair]:
        """The (first, second) indices of the tests in each difference."""
        return self._analysis.pairs

    @property
    def _paired(self) -> PairedResults:
        """The result that holds the differences within every pair of its tests or scores."""
        return self
