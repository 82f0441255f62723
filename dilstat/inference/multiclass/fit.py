"""The fit of classifiers with several classes: each measure's bounds and confidence limits."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cache, cached_property, partial
from typing import NamedTuple, Self

import numpy as np

from dilstat.assumptions.constraints import Assumptions
from dilstat.assumptions.reference import Reference
from dilstat.identification.latent import build_measure_targets, get_cell_coordinates
from dilstat.identification.macro import PREDICTION_WEIGHTS, ConfusionCells, MacroProblem
from dilstat.inference.comparisons.fit import EstimationFailure, JointFit
from dilstat.inference.constants import AUDIT_CONFLICT_ALPHA_SHARE
from dilstat.inference.estimability import explain_missing_audit_variance
from dilstat.inference.multiclass.collapsed import CollapsedRatios
from dilstat.inference.multiclass.macro_limits import compute_cell_scores, compute_margin
from dilstat.inference.outcome import Verdict
from dilstat.inference.profile.intervals import ProfileSolver
from dilstat.numerics.arrays import Array
from dilstat.numerics.distributions import compute_student_tail, to_student_quantile, to_z_score
from dilstat.numerics.tolerances import EQUALITY_TOLERANCE
from dilstat.sampling.estimate import TableEstimate, TableEstimator
from dilstat.sampling.missing_results import AuditRates
from dilstat.sampling.records import MISSING, encode_pairs
from dilstat.tables.joint import Entries

MULTICLASS_MEASURES = ("accuracy", *PREDICTION_WEIGHTS)
CLASS_MEASURES = ("precision", "recall", "f1")
_SIGNS = np.array([-1, 1])  # outward, at the lower and at the upper limit
_MAX_CLASSES_PER_ROW = 3  # a row's prediction, reference label and true label
_MIN_EXPECTED_COUNT, _SELECTION_ALPHA = 5, 0.001  # of the check that an audit is random


def check_error_rate_only(s: Reference) -> Reference:
    """Return `s`. Raise ValueError unless it is an error rate, with no ranges of accuracy."""
    if s.error_rate is None or not s.sensitivity == s.specificity == (0, 1):
        raise ValueError(
            "Sensitivity and specificity describe a binary reference. For several classes, give "
            f"only the share of wrong labels as error_rate, which is 0 for perfect ones; got {s}."
        )
    return s


class MeasureEstimate(NamedTuple):
    """The bounds of one measure, and the function from alpha to its limits. Both are (2,)."""

    bounds: Array
    compute_interval: Callable[[float], Array]
    gap: float = 0.0  # the sharp bounds are at most this far inside; NaN if that is unknown

    @classmethod
    def from_ratio(cls, ratios: CollapsedRatios) -> Self:
        """Return the estimate of the only ratio of the only table of `ratios`."""
        return cls(ratios.bounds[0, 0], lambda alpha: ratios.compute_intervals(alpha)[0, 0])

    def subtract(self, other: MeasureEstimate) -> MeasureEstimate:
        """Return this measure less the `other`, as if their errors were exactly opposed."""
        return MeasureEstimate(
            self.bounds - other.bounds[::-1],
            lambda alpha: self.compute_interval(alpha) - other.compute_interval(alpha)[::-1],
        )

    def compute_pvalues(self, null: float, alpha: float, df: float) -> Array:
        """Return the p-values for a measure above `null`, and below it.

        Each uses the standard error that the limit at `alpha` implies, so it agrees with that.
        The tail is Student's with `df` degrees of freedom, as the limits' critical value is.
        """
        margins = abs(self.compute_interval(alpha) - self.bounds) + EQUALITY_TOLERANCE
        critical_value = to_student_quantile(to_z_score(alpha / 2), np.array(df))
        statistics = critical_value * _SIGNS * (null - self.bounds) / margins
        return np.asarray(np.minimum(2 * compute_student_tail(statistics, df), 1))


@dataclass(frozen=True, eq=False, kw_only=True)
class MulticlassFit(JointFit):
    """One group's classes. The results of `joint` are the predictions, and its reference is 1.

    A class is an index in `class_labels`. `s` has only an error rate, or is None under an audit.
    """

    labels: Array  # (entries,): the reference's class
    true_labels: Array | None  # (entries,): the true class; negative if it was not audited
    class_labels: tuple[object, ...]

    @cached_property
    def classes(self) -> Array:
        """The classes that the reference uses, over which the macro averages are taken."""
        return np.unique(self.labels)

    @cached_property
    def apparent_fit(self) -> MulticlassFit:
        """The fit that takes the reference as the truth."""
        return replace(self, s=Reference(error_rate=0), true_labels=None)

    @property
    def prevalence(self) -> float:
        """NaN, since no class is the positive one."""
        return np.nan

    @property
    def design_df(self) -> float:
        """The design's effective degrees of freedom, or infinity for a simple random sample."""
        summary = self.joint.unit_summary
        return float(summary.effective_df) if summary else np.inf

    @property
    def has_rate_conflict(self) -> bool:
        """False, since an error rate fits any class frequencies."""
        return False

    @cached_property
    def failure(self) -> EstimationFailure | None:
        """Why there are no intervals, or None if there are."""
        joint, truth = self.joint, self.true_labels
        reason = None
        if len(self.classes) < 2:
            reason = (
                f"The reference has {len(self.classes)} of the two or more classes that are "
                "needed. Check its labels, or pool this group with others."
            )
        elif not self.s and (truth is None or truth.max() < 0):
            reason = "No row has a true label. Audit some rows, or give the error_rate in s."
        if reason:
            return EstimationFailure(Verdict.NOT_ESTIMABLE, reason)
        results = (self.labels,) if truth is None else (self.labels, truth)
        if reason := explain_missing_audit_variance(replace(joint, results=results)):
            return EstimationFailure(Verdict.NOT_ESTIMABLE, reason, has_bounds=True)
        if self.s and truth is not None:
            lower = self.label_error_rate.compute_interval(AUDIT_CONFLICT_ALPHA_SHARE * self.alpha)[
                0
            ]
            if lower > (self.s.error_rate or 0):
                reason = (
                    f"The audit rejects error_rate={self.s.error_rate:g}: it finds at least "
                    f"{lower:.3g}. Leave out s to rely on the audit alone, or raise error_rate."
                )
                return EstimationFailure(Verdict.INCOMPATIBLE, reason)
        return None

    @cached_property
    def label_error_rate(self) -> MeasureEstimate:
        """The share of wrong reference labels, from the audit alone."""
        table = self._tabulate(0, 1, self._is_unanimous, lambda x: x == self.labels)
        forms = np.array([1.0, 0.0])[None, None, :, None, None]
        return MeasureEstimate.from_ratio(CollapsedRatios([table], None, forms, np.ones(1)))

    def estimate_measure(self, classifier: int, measure: str) -> MeasureEstimate:
        """Return one of MULTICLASS_MEASURES for the `classifier` with this index."""
        if measure == "accuracy":
            return self._memoize(self._estimate_accuracy, classifier)
        is_audited = self.true_labels is not None
        estimate = self._average_classes if is_audited else self._bound_macro
        return self._memoize(estimate, classifier, measure)

    def estimate_classes(self, classifier: int) -> CollapsedRatios:
        """Return CLASS_MEASURES, on a table of each class against the rest."""
        return self._memoize(self._estimate_classes, classifier)

    def collapse_pair(self, first: int, second: int) -> CollapsedRatios:
        """Return the `first` classifier's accuracy less the `second`'s.

        At level 1, the two disagree and the label is one of their predictions: r and y are 1 for
        the first's. At level 2 the label is a third class. At level 0 they agree, and do not count.
        """
        a, b, labels = self.joint.results[first], self.joint.results[second], self.labels
        levels = (a != b) * (1 + ((labels != a) & (labels != b)))
        signs = np.array([-1.0, 1.0])[:, None, None]  # by y
        if self.true_labels is None:
            # Level 2 becomes the cell r = 1 of level 0. Its flips count against each limit in turn.
            table = self._tabulate(levels == 1, 2, (a != b) & (labels != b))
            forms = np.tile(signs * [0, 1], (1, 2, 1, 2, 1))
            forms[0, :, 0, 1, 0] = _SIGNS
            return CollapsedRatios([table], self.s, forms, np.ones(1))
        # A third class is worth 0, so it counts as half a row of each binary value.
        halves = np.array([[False], [True]])

        def to_binary(classes: Array) -> Array:
            return np.asarray((classes == a) | ((classes != b) & halves & (a != b)))

        table = self._tabulate(levels, 3, to_binary(labels), to_binary)
        return CollapsedRatios(
            [table], self.s, (signs * [0, 1, 1, 0, 1, 1])[None, None], np.ones(1)
        )

    def find_audit_selection(self) -> str | None:
        """Return a variable on which being audited depends within `_audit_classes`, or None.

        The test is Pearson's, with each entry's expected count from the rate in its class.
        """
        from scipy.special import chdtrc

        assert self.true_labels is not None
        joint, counts, sets = self.joint, self.joint.sums["count"], self._audit_classes
        if blocks := joint.blocks:
            if blocks.clusters is not None:  # whole clusters may be audited, so rows are dependent
                return None
            sets = encode_pairs(sets, blocks.strata[blocks.entry_blocks])[0]
        audited = counts * (self.true_labels >= 0)
        rates = (np.bincount(sets, audited) / np.bincount(sets, counts))[sets]
        variables = {"the reference's class": self.labels}
        for name, predicted in zip(joint.names, joint.results, strict=True):
            variables[f"whether {name!r} agrees with the reference"] = 1 * (
                predicted == self.labels
            )
            variables[f"the class that {name!r} predicts"] = predicted
        for name, codes in variables.items():
            residuals = np.bincount(codes, audited - counts * rates)
            variances = np.bincount(codes, counts * rates * (1 - rates))
            mask = variances >= _MIN_EXPECTED_COUNT
            statistic = (residuals[mask] ** 2 / variances[mask]).sum()
            if mask.any() and chdtrc(mask.sum(), statistic) < _SELECTION_ALPHA / len(variables):
                return name
        return None

    @cached_property
    def _audit_classes(self) -> Array:
        """Each entry's set within which, and within its stratum, the audit must be random."""
        covariates = self.joint.verified_by.codes if self.joint.verified_by else 0 * self.labels
        return encode_pairs(covariates, self._is_unanimous)[0]

    @cached_property
    def _is_unanimous(self) -> Array:
        """Whether every classifier agrees with the reference, by entry."""
        return np.asarray(np.all([each == self.labels for each in self.joint.results], axis=0))

    @cached_property
    def _cache(self) -> dict[tuple[object, ...], object]:
        return {}

    def _memoize[**P, T](self, method: Callable[P, T], *args: P.args, **_: P.kwargs) -> T:
        """Return `method(*args)`, which is computed once for this fit."""
        if (key := (method, *args)) not in self._cache:
            self._cache[key] = method(*args, **_)
        return self._cache[key]  # type: ignore[return-value]

    def _tabulate(
        self,
        levels: Array | int,
        level_count: int,
        reference: Array,
        to_binary: Callable[[Array], Array] | None = None,
    ) -> TableEstimate:
        """Return the estimate of a binary `reference` by `levels`, which have a value per entry.

        `to_binary` maps the true classes to y. If `reference` has several rows, each entry is split
        equally among them. Under an audit the levels are doubled: those from `level_count` hold
        the rows that no audited row can represent.
        """
        joint, part_count = self.joint, reference.size // len(self.labels)

        def expand(values: Array | int) -> Array:
            return np.broadcast_to(values, reference.shape).ravel().astype(np.intp)

        entries = Entries(
            expand(levels),
            expand(reference),
            joint.blocks and expand(joint.blocks.entry_blocks),
            {name: np.tile(values, part_count) / part_count for name, values in joint.sums.items()},
        )
        if self.true_labels is None or to_binary is None:
            return joint.build_estimator(entries, level_count).estimate
        truth = expand(np.where(self.true_labels < 0, MISSING, to_binary(self.true_labels)))
        estimator = joint.build_estimator(entries, 2 * level_count, truth)
        records = replace(estimator.records, verified_by=expand(self._audit_classes))
        audit = AuditRates(records, records.weights)
        records = replace(records, levels=records.levels + level_count * audit.is_unresolved)
        return TableEstimator(records, estimator.units).estimate

    def _estimate_accuracy(self, classifier: int) -> MeasureEstimate:
        """Return P(y = 1), where y and r are whether the prediction is the truth and the label."""
        predicted = self.joint.results[classifier]
        table = self._tabulate(0, 1, predicted == self.labels, lambda x: x == predicted)
        forms = np.array([0.0, 1.0])[None, None, :, None, None]
        return MeasureEstimate.from_ratio(CollapsedRatios([table], self.s, forms, np.ones(1)))

    def _estimate_classes(self, classifier: int) -> CollapsedRatios:
        predicted, labels = self.joint.results[classifier], self.labels
        if self.true_labels is None and self.joint.stratum_sizes is None:
            cells = self._build_cells(classifier)[0]
            tp, fp, fn = cells.margins
            counts = np.array([[cells.masses.sum() - tp - fp - fn, fn], [fp, tp]]).T
            tables = list(map(TableEstimate.from_counts, counts))
        else:
            tables = [
                self._tabulate(predicted == k, 2, labels == k, partial(np.equal, k))
                for k in self.classes
            ]
        y, _, level = np.indices((2, *tables[0].shares.shape))
        t = level % 2
        forms = np.array([[t * y, t * y, 2 * t * y], [t, y, t + y]])
        return CollapsedRatios(tables, self.s, *forms[:, :, None])

    def _build_cells(self, classifier: int) -> tuple[ConfusionCells, Array]:
        """Return the confusion matrix over `classes`, and each entry's cell in it."""
        joint, class_count = self.joint, len(self.classes)
        positions = np.full(len(self.class_labels), class_count)
        positions[self.classes] = np.arange(class_count)
        indices, *codes = encode_pairs(positions[joint.results[classifier]], positions[self.labels])
        scale = joint.sums["count"].sum() / joint.weights.sum()
        masses = np.bincount(indices, joint.weights) * scale
        return ConfusionCells(codes[0], codes[1], masses, class_count), indices

    def _bound_macro(self, classifier: int, measure: str) -> MeasureEstimate:
        """Return a macro average under the error rate alone."""
        sides = [self.bound_macro_side(classifier, measure, sign) for sign in (-1, 1)]
        return MeasureEstimate(
            np.hstack([side.bounds for side in sides]),
            lambda alpha: np.hstack([side.compute_interval(alpha) for side in sides]),
            max(side.gap for side in sides),
        )

    def bound_macro_side(self, classifier: int, measure: str, sign: int) -> MeasureEstimate:
        """Return the lower (`sign` -1) or upper (1) end of `_bound_macro`, in shape (1,)."""
        (cells, indices), weight = self._build_cells(classifier), PREDICTION_WEIGHTS[measure]
        budget = (self.s.error_rate or 0) * cells.masses.sum()
        bound = MacroProblem(cells, measure, budget, sign).find_bound()
        scores, maximum = compute_cell_scores(cells, bound, weight, sign, budget > 0)
        # A class's F1 has the bias -F (1 - F) / d to second order, where d is its denominator.
        # Averaging over many classes shrinks the standard error, and not this bias.
        values, denominators = bound.class_values, np.maximum(bound.denominators, 1)
        bias = (sign > 0) * weight * np.mean(values * (1 - values) / denominators)

        @cache
        def compute_limit(alpha: float) -> Array:
            if measure == "balanced_accuracy" and (solver := self._build_binary_solver(classifier)):
                limit = solver.compute_intervals(alpha)[0, 0, int(sign > 0)]
                margin = max(sign * (limit - bound.value), 0)
            else:
                margin = compute_margin(self.joint, self.labels, scores[indices], maximum, alpha)
            return np.array([bound.value + sign * margin + bias]).clip(0, 1)

        return MeasureEstimate(np.array([bound.value]), compute_limit, bound.gap)

    def _build_binary_solver(self, classifier: int) -> ProfileSolver | None:
        """Return `DilationModel`'s solver of balanced accuracy, or None for over two classes."""
        predicted, positive = self.joint.results[classifier], self.classes[-1]
        if len(self.classes) != 2 or not np.isin(predicted, self.classes).all():
            return None
        table = self._tabulate(predicted == positive, 2, self.labels == positive)
        results = tuple(get_cell_coordinates(2).level.tolist())
        targets = build_measure_targets(("balanced_accuracy",), results)
        return ProfileSolver([table], [Assumptions.from_reference(self.s)], targets)

    def _average_classes(self, classifier: int, measure: str) -> MeasureEstimate:
        """Return a macro average under an audit, from the classes' own bounds and limits.

        A row affects at most three classes, so the variance of the classes' sum is at most three
        times the sum of their variances. A cluster can affect all of them.
        """
        ratios, column = self.estimate_classes(classifier), 1 + (measure == "macro_f1")
        by_class = np.where(np.isnan(ratios.bounds), [0, 1], ratios.bounds)[:, column]
        bounds, blocks = by_class.mean(0), self.joint.blocks

        @cache
        def compute_interval(alpha: float) -> Array:
            margins = np.nan_to_num(abs(ratios.compute_intervals(alpha)[:, column] - by_class))
            total = margins.sum(0)
            if not blocks or blocks.clusters is None:
                total = np.minimum(total, np.sqrt(_MAX_CLASSES_PER_ROW * (margins**2).sum(0)))
            return np.asarray(bounds + _SIGNS * total / len(margins))

        gap = np.nan if np.ptp(bounds) else 0.0
        if not self.s:
            return MeasureEstimate(bounds, compute_interval, gap)
        # Each class spent the whole error rate, so intersect with the bounds that share it.
        shared = self._bound_macro(classifier, measure)

        def intersect_intervals(alpha: float) -> Array:
            return compute_interval(alpha / 2).clip(*shared.compute_interval(alpha / 2))

        return MeasureEstimate(bounds.clip(*shared.bounds), intersect_intervals, gap)
