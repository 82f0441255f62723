"""The results of the models that count several columns together, and the base of a new one."""

from abc import abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from dilstat.assumptions.reference import Reference
from dilstat.identification.average_precision import AVERAGE_PRECISION
from dilstat.identification.contrasts import MEASURE_COEFFICIENTS
from dilstat.identification.measure_contrasts import CONTRAST_MEASURES
from dilstat.identification.measures import RATIO_MEASURES
from dilstat.inference.audit.joint import AuditedJointFit
from dilstat.inference.comparisons.fit import ContrastEstimates, JointFit
from dilstat.inference.outcome import Outcome, Verdict
from dilstat.numerics.arrays import Array
from dilstat.report.explanations import explain_no_complete_rows, list_joint_notes
from dilstat.report.plots.intervals import build_estimates_plot
from dilstat.report.plots.spec import PlotSpec
from dilstat.report.renderers.axes import draw_plot
from dilstat.report.summaries.joint import summarize_estimates
from dilstat.report.table import Table
from dilstat.results.base import Axes, Color, Measures
from dilstat.results.result import Results
from dilstat.results.storage.schemas import JOINT_FIT


@dataclass(frozen=True, repr=False, eq=False)
class JointResults(Results[JointFit]):
    """A result on several tests or scores. Each answer is computed when it is first read."""

    _schema = JOINT_FIT

    @property
    def names(self) -> tuple[str, ...]:
        """The tests or scores, as they are named in the model."""
        return tuple(self._fit.joint.names)

    @property
    def nobs(self) -> int:
        """The rows with a reference result: for one score or two tests, those with theirs too."""
        return sum(self._fit.joint.count_complete_rows(self._required_tests))

    @property
    def prevalence(self) -> float | tuple[float, float]:
        """The implied P(y = 1): a range for a set of accuracies, and NaN if s does not fit."""
        return self._fit.prevalence

    @property
    def reason(self) -> str | None:
        """Why there is no test, if there is none."""
        failure = self._fit.failure
        return (
            failure.reason
            if failure
            else explain_no_complete_rows(self._fit.joint, self._required_tests)
        )

    @property
    def notes(self) -> tuple[str, ...]:
        """Cautions, and the reasons for anything that cannot be estimated."""
        return tuple(list_joint_notes(self._fit, self._required_tests))

    @property
    def _required_tests(self) -> tuple[int, ...]:
        """The tests whose results a row must have to count; none for several subjects."""
        return () if self._subject_names else tuple(range(len(self.names)))

    @property
    def _measures(self) -> tuple[str, ...]:
        """The names of all the measures that `bounds` accepts."""
        return CONTRAST_MEASURES

    @property
    def _default_measures(self) -> tuple[str, ...]:
        """The names of the measures that `bounds` gives by default."""
        return self._measures

    def _check_measure(self, option: str, name: object) -> str:
        """Also explain why an audit lacks the measures that are not linear in the true labels."""
        joint = self._fit.joint
        nonlinear = (AVERAGE_PRECISION,) if joint.score_values else RATIO_MEASURES
        if joint.truth is not None and name in nonlinear and name not in self._measures:
            remedy = "Leave out s" if joint.score_values else "Use AuditModel for each test"
            raise ValueError(
                f"{option}={name!r} is not available for this fit with truth, as it is not linear "
                f"in the unknown true labels. {remedy}, or choose another measure."
            )
        return super()._check_measure(option, name)

    def _refit(self, references: Sequence[Reference], progress: bool | None) -> list[Self]:
        """Return the result of the same data under each of `references` in place of its own s."""
        return [replace(self, _fit=replace(self._fit, s=s)) for s in references]

    def _compute_apparent_intervals(self, measures: Sequence[str], alpha: float | None) -> Array:
        """Return `_compute_intervals` with the reference taken as the truth, and no true labels."""
        if not isinstance(fit := self._fit, AuditedJointFit):
            return super()._compute_apparent_intervals(measures, alpha)
        fit.joint.metadata[0].require_reference("An apparent value")
        return replace(self, _fit=fit.apparent_fit)._compute_intervals(measures, alpha)

    def _collect_breakdown(self, find_values: Callable[[float | None], Array]) -> Array:
        """Return the estimates, `find_values(None)`, beside the limits, `find_values(alpha)`."""
        if isinstance(self._fit, AuditedJointFit):
            if not self._fit.s:  # as for one test's audit: no result depends on an accuracy
                return np.full((3, 2), np.nan)
            raise ValueError(
                "A comparison with truth has no breakdown value, as its true labels test the "
                "reference's accuracy. Leave out s to assume none, or vary it with a sweep."
            )
        return np.column_stack([find_values(None), find_values(self.alpha)])

    def _choose_verdict(
        self, pvalue: float, if_rejected: str, otherwise: str, alpha: float | None = None
    ) -> str:
        """Return the verdict of a test with this `pvalue`, which is NaN if it did not run."""
        if np.isnan(pvalue):
            return str(self._fit.failure.verdict if self._fit.failure else Verdict.NOT_ESTIMABLE)
        return str(if_rejected if pvalue <= self._fit.resolve_alpha(alpha) else otherwise)

    def __repr__(self) -> str:
        return f"<{type(self).__name__}: {', '.join(self.names)}, n = {self.nobs}; see summary()>"


class EstimateResults(JointResults):
    """A result about one subject, whose plot has a row for each measure."""

    def plot(
        self,
        ax: Axes | None = None,
        *,
        measures: Measures = None,
        color: Color | None = None,
        label: str | None = None,
    ) -> Axes:
        """Draw each measure's bounds, interval and apparent value, and return the axes."""
        return draw_plot(self._build_plot(measures), ax, color=color, label=label)

    def _build_plot(self, measures: Measures = None) -> PlotSpec:
        """Return the specification of what `plot` draws."""
        return build_estimates_plot(self._build_estimates(measures), 1 - self.alpha, self.verdict)


class CustomResults(EstimateResults):
    """The base of a new model's result, which declares `_kind`, `_title` and `_estimate`.

    Its test is of the null hypothesis that the true bounds on its main measure include the value
    of a useless test. docs/contributing.md has an example.
    """

    @property
    def _default_measures(self) -> tuple[str, ...]:
        """The names of the measures that `bounds` gives by default."""
        return tuple(MEASURE_COEFFICIENTS)

    @abstractmethod
    def _estimate(self, measures: tuple[str, ...]) -> ContrastEstimates:
        """Return these `measures` as contrasts on one table of the fit's rows."""

    def summary(self, digits: int = 3) -> Table:
        """The sample, the assumptions, and each measure's bounds and confidence interval."""
        return summarize_estimates(self._fit, self._title, self.to_frame(), digits)

    def _compute_bounds(self, measures: Sequence[str]) -> Array:
        """Return each measure's (lower, upper, apparent), in shape (1, measures, 3)."""
        estimates = self._estimate(tuple(measures))
        return np.dstack([estimates.bounds, estimates.apparent])

    def _compute_intervals(
        self, measures: Sequence[str], alpha: float | None, progress: bool | None = False
    ) -> Array:
        """Return the profile-likelihood limits, in shape (1, measures, 2)."""
        return self._estimate(tuple(measures)).compute_intervals(self._fit.resolve_alpha(alpha))

    def _get_outcomes(self, measure: str | None = None) -> list[Outcome]:
        """Return the test of whether the main measure's bounds hold its null value."""
        estimates = self._estimate((self._main_measure,))
        null_value = estimates.contrasts[0].origin
        above, below = estimates.compute_pvalues(null_value, null_value)[0, 0].tolist()
        direction = Verdict.INFORMATIVE if above < below else Verdict.INVERTED
        pvalue = min(above, below)
        return [
            Outcome(self._choose_verdict(pvalue, direction, Verdict.DILATION_NOT_REJECTED), pvalue)
        ]

    def _find_breakdown(self) -> Array:
        """Return the reference accuracies at which the bounds, and the test, allow a dilation.

        The shape is (3, 2): rows sensitivity, specificity and both; columns estimate and limit.
        """
        return self._collect_breakdown(self._estimate((self._main_measure,)).find_breakdown_values)
