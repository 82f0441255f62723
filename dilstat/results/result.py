"""The result of one fit, whatever the model."""

__lazy_modules__ = ["dilstat.results.sweep"]

from abc import abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, Self, cast

import pandas as pd

from dilstat.assumptions.reference import PERFECT_REFERENCE, Reference
from dilstat.identification.dilator import BREAKDOWN_PARAMETERS
from dilstat.inference.outcome import Verdict
from dilstat.messages.errors import check_probabilities
from dilstat.numerics.arrays import Array
from dilstat.numerics.tolerances import SAFETY_MARGIN
from dilstat.report.description import ModelFit
from dilstat.results.base import BaseResults
from dilstat.results.storage.codec import Json, Schema, State
from dilstat.results.sweep import (
    ERROR_RATE_KEY_NAMES,
    GRID_KEY_NAMES,
    ODDS_RATIO_KEY_NAME,
    ReferenceGrid,
)

BREAKDOWN_INDEX_NAME = "reference"
MAX_GRID_SIZE = 50_000


@dataclass(frozen=True, repr=False, eq=False)
class Results[F: ModelFit](BaseResults):
    """What the result of every model has. It is immutable, and holds counts but no rows.

    Examples
    --------
    >>> from dilstat import Results, ROCModel, datasets
    >>> rows = datasets.MbitaScores.load_pandas().data
    >>> result = ROCModel.from_formula("sea ~ r", rows, s=(1, 0.9)).fit()
    >>> isinstance(result, Results), result.verdict
    (True, 'informative')
    >>> limits, report, rows = result.breakdown(), result.summary(), result.to_frame()
    """

    _schema: ClassVar[Schema[Any]]  # of its fit

    _fit: F

    @property
    def alpha(self) -> float:
        """The significance level."""
        return self._fit.alpha

    @property
    def s(self) -> Reference:
        """The assumed accuracy of the reference."""
        return cast(Reference, self._fit.s)

    @property
    @abstractmethod
    def nobs(self) -> int:
        """The number of rows that have all the results that are compared."""

    @property
    @abstractmethod
    def reason(self) -> str | None:
        """Why there is no test, or why it could not reject."""

    @property
    def verdict(self) -> Verdict:
        """The conclusion of the test. :doc:`/results` lists the verdicts."""
        return Verdict(self._get_outcomes()[0].verdict)

    @property
    def pvalue(self) -> float:
        """The p-value, which is never 0; NaN when no test ran."""
        return self._get_outcomes()[0].pvalue

    def breakdown(self) -> pd.DataFrame:
        """How poor the reference must be before the index test is a dilation.

        The rows vary the reference's sensitivity or its specificity, with the other at its
        assumed (or least favourable) value, and both set equal. `estimate` is the highest value at
        which the sample is a dilation. Above `limit`, a one-sided confidence limit, the test that
        ran rejects. A row is NaN where no such reference is a dilator.

        If s has an `error_rate`, that is the only row. `estimate` is then the lowest error rate at
        which the sample is a dilation, and the test rejects below `limit`.

        Under an `OddsRatio`, the row `odds_ratio` varies its upper limit. From `estimate` on, the
        bounds admit a useless test, and below `limit` the test rejects. For tests that are
        negatively associated, it varies the lower limit, and the directions are reversed.

        Notes
        -----
        For one table the estimate solves ``(p11 - e0)(p00 - e1) = p10 p01`` for the reference's
        error rate. The limit inverts the test along the same line.

        References
        ----------
        Obradović, F. and Ziegler, G. (2024). Binary Classifiers as Dilations.

        Examples
        --------
        >>> from dilstat import DilationModel, datasets
        >>> result = DilationModel(datasets.Ai2020.load_pandas(), s=(1, 0.9)).fit()
        >>> result.breakdown().loc["sensitivity"].round(3).tolist()
        [0.907, 0.923]
        """
        return build_breakdown_frame(self._find_breakdown(), self._breakdown_rows)

    def sweep(
        self,
        *,
        sensitivity: float | Sequence[float] | None = None,
        specificity: float | Sequence[float] | None = None,
        error_rate: float | Sequence[float] | None = None,
        odds_ratio: float | Sequence[float] | None = None,
        progress: bool | None = None,
    ) -> ReferenceGrid[Self]:
        """Refit over a grid of reference accuracies, for a table or a plot of robustness.

        A measure left out stays at its assumed (or least favourable) value. Pairs that do not beat
        chance are skipped. `error_rate` is swept alone, and keeps any ranges that s has beside an
        error rate of its own. `progress` is as in `DilationModel.fit`.

        A result of `DilationModel` can also vary `odds_ratio`. A value of 1 or more replaces the
        upper limit of its `OddsRatio`, and a smaller one the lower limit. If neither accuracy is
        given, s stays as it is, even if it is a set.

        Examples
        --------
        >>> from dilstat import DilationModel, datasets
        >>> result = DilationModel(datasets.Ai2020.load_pandas(), s=(1, 0.9)).fit()
        >>> len(result.sweep(sensitivity=[0.85, 0.9, 0.95], specificity=[0.95, 1]).to_frame())
        6
        >>> result.sweep(error_rate=[0.02, 0.1]).to_frame()["reject"].tolist()
        [True, False]
        """
        if error_rate is not None:
            if not (sensitivity is specificity is odds_ratio is None):
                raise ValueError("error_rate must be swept alone. Leave out the other values.")
            keys = list(dict.fromkeys(check_probabilities("error_rate", error_rate)))
            results = self._refit_error_rates(keys, progress)
            return ReferenceGrid(dict(zip(keys, results, strict=True)), ERROR_RATE_KEY_NAMES)
        if specificity is None or sensitivity is None:
            self._check_assumes_accuracy()
        variants = None if odds_ratio is None else self._vary_odds_ratio(odds_ratio)
        if variants and sensitivity is None and specificity is None:
            by_ratio = {ratio: x._refit([self.s], False)[0] for ratio, x in variants.items()}
            return ReferenceGrid(by_ratio, (ODDS_RATIO_KEY_NAME,))
        if specificity is None or sensitivity is None:
            assumed_specificity, assumed_sensitivity = self._get_assumed_point()
            specificity = assumed_specificity if specificity is None else specificity
            sensitivity = assumed_sensitivity if sensitivity is None else sensitivity
        specificities = check_probabilities("specificity", specificity)
        sensitivities = check_probabilities("sensitivity", sensitivity)
        if (
            size := len(specificities) * len(sensitivities) * len(variants or [self])
        ) > MAX_GRID_SIZE:
            raise ValueError(
                f"The grid has {size:,} points, and the limit is {MAX_GRID_SIZE:,}. "
                "Use a coarser one; breakdown() and dilator_set() give the exact boundary."
            )
        points = [(s1, s0) for s0 in specificities for s1 in sensitivities]
        # If no point beats chance, the first raises Reference's error.
        points = [point for point in points if sum(point) > 1 + SAFETY_MARGIN] or points[:1]
        references = [Reference(sensitivity=s1, specificity=s0) for s1, s0 in points]
        if variants:
            by_key = {
                (*point, ratio): result
                for ratio, variant in variants.items()
                for point, result in zip(points, variant._refit(references, progress), strict=True)
            }
            return ReferenceGrid(by_key, (*GRID_KEY_NAMES, ODDS_RATIO_KEY_NAME))
        results_by_point = self._refit_grid(dict(zip(points, references, strict=True)), progress)
        return ReferenceGrid(results_by_point, GRID_KEY_NAMES)

    def _refit_grid(
        self, references: Mapping[Any, Reference], progress: bool | None
    ) -> Mapping[Any, Self]:
        """Return `_refit` under the keys of `references`. A subclass may defer it."""
        return dict(zip(references, self._refit(list(references.values()), progress), strict=True))

    @property
    def _has_error_rate(self) -> bool:
        """Whether an assumption on the reference includes an error rate."""
        return bool(self.s and self.s.error_set)

    def _check_assumes_accuracy(self) -> None:
        """Raise ValueError if `sweep` cannot keep an accuracy that it is not given."""
        if self._has_error_rate:
            raise ValueError(
                "This fit assumes an error rate, so sweep error_rate, or give both sensitivity "
                "and specificity."
            )

    def _refit_error_rates(self, rates: Sequence[float], progress: bool | None) -> Sequence[Self]:
        """Return the result at each of `rates`, with any ranges that s has beside an error rate."""
        s = self.s if self._has_error_rate else Reference(error_rate=0)
        return self._refit(list(map(s._replace_error_rate, rates)), progress)

    def _vary_odds_ratio(self, values: float | Sequence[float]) -> dict[float, Self]:
        """Return, for each limit on the odds ratio, a copy on which to call `_refit`."""
        raise ValueError(
            "odds_ratio limits how one binary test errs with the reference, so only a result of "
            "DilationModel can vary it. Sweep the reference's accuracy instead."
        )

    @property
    def _breakdown_rows(self) -> Sequence[str]:
        """The names of the rows of `_find_breakdown`."""
        return BREAKDOWN_PARAMETERS

    @abstractmethod
    def _refit(self, references: Sequence[Reference], progress: bool | None) -> Sequence[Self]:
        """Return the result of the same rows and options under each of `references`."""

    @abstractmethod
    def _find_breakdown(self) -> Array:
        """Return the rows of `breakdown`, in shape (rows, 2)."""

    def _get_assumed_point(self) -> Sequence[float]:
        """Return the (specificity, sensitivity) of s or, for a set, of its least accurate point."""
        if self._fit.s is None:
            raise ValueError("This fit assumes no s, so give both sensitivity and specificity.")
        return list(map(float, min(self.s.estimate_outline, key=sum)))

    @property
    def _fits(self) -> Sequence[F]:
        """The fitted models behind its numbers: one for each result."""
        return [self._fit]

    def _compute_apparent_intervals(self, measures: Sequence[str], alpha: float | None) -> Array:
        """Return the limits with the reference taken as the truth, in shape (subjects, measures,
        2).
        """
        return self._refit([PERFECT_REFERENCE], False)[0]._compute_intervals(measures, alpha)

    def _build_header(self) -> dict[str, Json]:
        """Return the keys that one fit adds to `to_dict`."""
        return {"s": self.s and str(self.s), "nobs": self.nobs, "reason": self.reason}

    def _to_state(self) -> State:
        """Return the dict of JSON values that `save` stores for this result."""
        return {"fit": self._schema.write(self._fit)}

    @classmethod
    def _from_state(cls, state: State) -> Self:
        """Return the result that `_to_state` stored in `state`, which may be of an older format."""
        return cls(cls._schema.read(state["fit"]))


def build_breakdown_frame(
    values: Array, rows: Sequence[str] = BREAKDOWN_PARAMETERS
) -> pd.DataFrame:
    """Return breakdown values of shape (rows, 2) under their row and column names.

    A single row is that of an error rate.
    """
    rows = ["error_rate"] if len(values) == 1 else rows
    return pd.DataFrame(
        values, pd.Index(rows, name=BREAKDOWN_INDEX_NAME), ["estimate", "limit"], copy=True
    )
