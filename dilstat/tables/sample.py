"""One 2 x 2 table with its sampling design and metadata, and the keyed container of tables."""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Self

import numpy as np

from dilstat.messages.errors import NotEstimableError
from dilstat.numerics.arrays import Array
from dilstat.numerics.tolerances import SAFETY_MARGIN
from dilstat.sampling.domains import UnitScores
from dilstat.sampling.estimate import DesignVariance, TableEstimate, TableEstimator
from dilstat.sampling.records import Records, divide_or_zero
from dilstat.tables.axes import (
    ESTIMATE_ORDER,
    INDEX_PATTERN_NAMES,
    NO_REFERENCE,
    PATTERN_LEVELS,
    PATTERN_NAMES,
    PATTERN_REFERENCE,
)

_CELL_ORDER = ESTIMATE_ORDER[:4]


@dataclass(frozen=True)
class SurveyDesign:
    """The shares (tp, fp, fn, tn) and their covariance, where the counts do not give them.

    That is so for rows that are weighted, clustered or stratified, or that have a missing result.
    """

    shares: tuple[float, ...]
    covariance: tuple[tuple[float, ...], ...]  # 4 x 4, by linearisation
    unit_count: int  # sampling units that hold the rows: clusters, or else rows
    effective_unit_count: float  # Kish's count, (sum of unit weights)^2 / sum of their squares
    stratum_count: int  # 1 without strata
    is_clustered: bool
    is_weighted: bool
    design_df: float  # units minus strata; infinite for independent rows of equal weight
    is_external: bool = (
        False  # whether survey software estimated the shares, so counts are synthetic
    )
    # None if the rows are unknown: for external shares, and for results saved in format 1.
    estimate: TableEstimate | None = field(default=None, compare=False, repr=False)

    @classmethod
    def from_estimator(cls, estimator: TableEstimator) -> Self:
        """Return the design of a table with two levels."""
        summary, covariance = estimator.unit_summary, estimator.covariances[0]
        return cls(
            shares=tuple(estimator.shares.ravel()[_CELL_ORDER].tolist()),
            covariance=tuple(map(tuple, covariance[_CELL_ORDER][:, _CELL_ORDER].tolist())),
            unit_count=summary.unit_count,
            effective_unit_count=summary.effective_unit_count,
            stratum_count=summary.stratum_count,
            is_clustered=summary.is_clustered,
            is_weighted=bool(estimator.records.weight_sums),
            design_df=summary.design_df,
            estimate=estimator.estimate,
        )

    @property
    def effective_df(self) -> float:
        """The design degrees of freedom times Kish's effective share of the units."""
        return self.design_df * self.effective_unit_count / self.unit_count


@dataclass(frozen=True)
class Sample:
    """The counts (tp, fp, fn, tn) of the rows that have both results, and how they were sampled."""

    counts: tuple[int, ...]
    design: SurveyDesign | None = None
    unverified: tuple[int, ...] = (0, 0)  # index positives and negatives with no reference result
    unindexed: tuple[int, ...] = (0, 0)  # reference positives and negatives with no index result
    prevalence: tuple[float, ...] | None = None  # its range, in a case-control sample
    # If rows are unresolved, the extreme completions of `missingness`; `design` then has no shares.
    completions: tuple[Sample, ...] = ()

    @classmethod
    def from_patterns(cls, counts: Sequence[int], design: SurveyDesign | None = None) -> Self:
        """Return the sample with these row counts, in the order of PATTERN_NAMES."""
        return cls(tuple(counts[:4]), design, tuple(counts[4:6]), tuple(counts[6:8]))

    @classmethod
    def from_estimator(cls, estimator: TableEstimator, *, has_design: bool = True) -> Self:
        """Return the sample of a table with two levels, with its design if `has_design`."""
        records = estimator.records
        counts = records.sum_by_pattern(records.counts)[ESTIMATE_ORDER].astype(np.int64).tolist()
        design = SurveyDesign.from_estimator(estimator) if has_design else None
        return cls.from_patterns(counts, design)

    def check_resolved(self) -> None:
        """Raise NotEstimableError if the sample does not identify one table."""
        if self.completions:
            raise NotEstimableError(
                "This needs one table of the population, but some unverified rows have no verified "
                "row to represent them: see the result's notes. Use bounds() and conf_int()."
            )

    @property
    def nobs(self) -> int:
        """The number of rows that have both results."""
        return sum(self.counts)

    @property
    def incomplete_count(self) -> int:
        """The number of rows that are used although one result is missing."""
        return sum(self.unverified + self.unindexed)

    @property
    def unresolved_count(self) -> int:
        """The number of unverified rows that no verified row can represent."""
        return self.completions[0].nobs - self.nobs if self.completions else 0

    @property
    def cluster_count(self) -> int | None:
        """The number of clusters, or None if the rows are not clustered."""
        return self.design.unit_count if self.design and self.design.is_clustered else None

    @property
    def survey_design(self) -> SurveyDesign | None:
        """The design, or None if it only adjusts for missing results."""
        design = self.design
        return design if design and (design.design_df < np.inf or design.is_external) else None

    @property
    def shares(self) -> Array:
        """The estimated population shares (tp, fp, fn, tn)."""
        self.check_resolved()
        if self.design:
            return np.array(self.design.shares)
        return np.asarray(np.array(self.counts, dtype=float) / self.nobs)

    @cached_property
    def estimate(self) -> TableEstimate:
        """The input of the likelihood. It ignores a case-control `prevalence`."""
        self.check_resolved()
        if self.design and self.design.estimate:
            return self.design.estimate
        rows = np.array([*self.counts, *self.unverified, *self.unindexed], float)
        if not self.design:
            return estimate_from_counts(rows)
        if not self.survey_design:
            # The counts give the design's shares unless there were several verification classes.
            estimate = estimate_from_counts(rows)
            if np.allclose(
                self.shares, estimate.shares.flat[_CELL_ORDER], rtol=SAFETY_MARGIN, atol=0
            ):
                return estimate
        return _estimate_from_design(rows, self.design)


@dataclass(frozen=True, kw_only=True)
class TableMetadata:
    """The columns, labels and dropped rows behind a table. The defaults describe bare counts."""

    index_name: str = "t"
    reference_name: str = "r"
    index_positive: str | None = None  # the label or labels read as positive
    reference_positive: str | None = None
    index_negative: str | None = None
    reference_negative: str | None = None
    missing_count: int = 0  # rows with a missing value, whether dropped or adjusted for
    indeterminate_count: int = 0  # rows dropped as indeterminate
    recoded_count: int = 0  # indeterminate rows counted as positive or negative
    zero_weight_count: int = 0  # complete rows dropped because their sampling weight is 0
    borrowed_count: int = 0  # incomplete rows that were matched in other strata
    unresolved_description: str | None = (
        None  # a clause that locates the first unresolved rows, if there are any
    )
    verified_by: tuple[str, ...] = ()  # the covariates on which verification depended
    level_orders: tuple[str, ...] = ()  # of each ordinal column, as in "grade: low < high"
    role_columns: Mapping[str, str] = field(default_factory=dict)  # column names by `Role.option`

    @property
    def has_reference(self) -> bool:
        """False for an audit with no reference, whose rows all count as reference negatives."""
        return self.reference_name != NO_REFERENCE

    def require_reference(self, subject: str) -> None:
        """Raise ValueError if there is no reference, which the argument or call `subject` needs."""
        if not self.has_reference:
            raise ValueError(
                f"{subject} needs a reference, and this audit has none. Name one in the model, or "
                "rely on the true labels alone."
            )

    @property
    def pattern_names(self) -> dict[int, str]:
        """The name of each pattern that can occur, by its index in PATTERN_NAMES."""
        return dict(enumerate(PATTERN_NAMES)) if self.has_reference else INDEX_PATTERN_NAMES

    @property
    def cell_names(self) -> dict[int, str]:
        """The items of `pattern_names` in which no result is missing."""
        return {index: name for index, name in self.pattern_names.items() if index < 4}


@dataclass(frozen=True)
class AnnotatedSample:
    """One 2 x 2 table with its metadata, as a fit takes it."""

    sample: Sample
    metadata: TableMetadata = field(default_factory=TableMetadata)
    failure_reason: str | None = None  # why this table of a collection is not estimable
    unit_scores: UnitScores | None = None  # of one of several groups, under a survey design


@dataclass(frozen=True)
class KeyedTables[T = AnnotatedSample]:
    """All the tables of a model. A key is a scalar for one key name, and otherwise a tuple."""

    tables: Mapping[Hashable, T]
    key_names: tuple[str, ...] = ()  # empty for a single table, whose key is ()
    subgroup_names: tuple[str, ...] = ()  # the leading key names that are subgroups of studies

    @staticmethod
    def from_counts(counts: tuple[int, ...]) -> KeyedTables[AnnotatedSample]:
        """Return the container of one table with the counts (tp, fp, fn, tn)."""
        return KeyedTables({(): AnnotatedSample(Sample(counts))})


def estimate_from_counts(rows: Array, audit: tuple[Array, Array] | None = None) -> TableEstimate:
    """Return the estimate for a simple random sample.

    `rows` has the shape (patterns,), as do the audited rows and their true cases in `audit`.
    """
    if not audit and rows[:4].any() and not rows[4:].any():
        return TableEstimate.from_counts(rows[_CELL_ORDER].reshape(2, 2))
    counts, truth = [rows], None
    if audit:
        audited, cases = audit
        counts, truth = [rows - audited, audited - cases, cases], np.repeat([-1, 0, 1], len(rows))
    levels = np.tile(PATTERN_LEVELS, len(counts))
    records = Records(
        level_count=2,
        levels=levels,
        reference=np.tile(PATTERN_REFERENCE, len(counts)),
        counts=np.concatenate(counts, dtype=float),
        classes=levels,
        truth=truth,
    )
    return TableEstimator(records).estimate


def estimate_from_summary(
    shares: Array, counts: Array, design: DesignVariance, audit: tuple[Array, Array] | None = None
) -> TableEstimate:
    """Return the estimate of a table whose rows are unknown.

    `counts` has the effective rows by pattern, and `audit` the effective audited rows and their
    rates of cases. These and the covariance of `design` are in the order of PATTERN_NAMES. A row's
    share is the mean for its cell, but no less than the mean for all rows.
    """
    row_shares = np.maximum(divide_or_zero(shares, counts[:4]), 1 / counts[:4].sum())
    order = np.append(_CELL_ORDER, 4 + ESTIMATE_ORDER) if audit else _CELL_ORDER
    return TableEstimate(
        shares=shares[_CELL_ORDER].reshape(2, 2),
        counts=counts[_CELL_ORDER].reshape(2, 2),
        row_shares=row_shares[_CELL_ORDER].reshape(2, 2),
        unverified=counts[ESTIMATE_ORDER[4:6]],
        unindexed=counts[ESTIMATE_ORDER[6:]],
        audited=audit[0][ESTIMATE_ORDER] if audit else None,
        case_rates=audit[1][ESTIMATE_ORDER] if audit else None,
        design=replace(design, covariance=np.asarray(design.covariance)[np.ix_(order, order)]),
    )


def _estimate_from_design(rows: Array, design: SurveyDesign) -> TableEstimate:
    """Return the estimate from the row counts by pattern and the summary statistics in `design`.

    With the rows unknown, every row class is assumed to be spread alike over the clusters.
    """
    overlap = None
    if design.is_clustered:
        overlap = np.zeros((3, 3))
        class_count = 3 if rows[4:6].any() else 2
        overlap[:class_count, :class_count] = 1 / design.effective_unit_count
    else:
        rows = rows * design.effective_unit_count / design.unit_count
    variance = DesignVariance(
        covariance=np.array(design.covariance),
        df=design.design_df,
        cluster_count=design.unit_count if design.is_clustered else None,
        cluster_overlap=overlap,
        effective_df=design.effective_df,
    )
    return estimate_from_summary(np.array(design.shares), rows, variance)
