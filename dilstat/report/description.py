"""A description of a fit that has the same fields for every model.

Summaries, comparisons and the methods paragraph read it, so that they agree with each other.
"""

__lazy_modules__ = [
    "dilstat.inference.audit.fit",
    "dilstat.inference.comparisons.fit",
    "dilstat.inference.comparisons.groups",
    "dilstat.inference.multiclass.fit",
    "dilstat.inference.pooling.pool",
]

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import compress

from dilstat.assumptions.dependence import Restriction
from dilstat.assumptions.reference import Reference
from dilstat.identification.bounds import PrevalenceRange
from dilstat.inference.audit.fit import AuditFit
from dilstat.inference.comparisons.fit import JointFit
from dilstat.inference.comparisons.groups import GroupPair
from dilstat.inference.dilation.fit import Fit
from dilstat.inference.multiclass.fit import MulticlassFit
from dilstat.inference.pooling.pool import Pool
from dilstat.sampling.records import MISSING
from dilstat.tables.axes import CLUSTER, STRATUM, WEIGHT
from dilstat.tables.sample import TableMetadata

type ModelFit = Fit | AuditFit | Pool | JointFit

# The fields of `Origin` that count excluded or recoded rows, with their titles in a summary.
EXCLUSION_TITLES = {
    "missing": "Dropped, missing",
    "indeterminate": "Dropped, indeterminate",
    "zero_weight": "Dropped, zero weight",
    "recoded": "Recoded, indeterminate",
}
_DESIGN_ADJECTIVES = {WEIGHT: "weighted", STRATUM: "stratified", CLUSTER: "clustered"}


@dataclass(frozen=True, kw_only=True)
class FitDescription:
    """The data, sampling design and assumptions of one fit. None marks what does not apply.

    Row counts in a sequence have one element for each index test that is described.
    """

    s: Reference | None  # None for an audit that assumes no accuracy
    group_references: str | None = None  # for a difference between groups: each one's s
    alpha: float
    restriction: Restriction | None = None  # None if the model takes no restriction

    metadata: TableMetadata = field(default_factory=TableMetadata)  # column names and labels
    level_orders: Sequence[str] = ()  # of the columns that were read as ranks
    nobs: int
    unverified_count: int = 0  # rows that are used without a reference result
    unindexed_counts: Sequence[int] = (0,)  # rows that are used without an index result
    excluded_counts: Mapping[str, Sequence[int]] = field(default_factory=dict)  # by reason
    audited_count: int | None = None
    audit_unit: str | None = None  # within which the audit is random, if not the table's cell
    study_count: int | None = None
    is_joint: bool = False  # whether the table has the results of several tests, or scores

    known_prevalence: PrevalenceRange = None  # of a case-control sample
    design_terms: Sequence[str] = ()  # such as "weighted"
    has_external_variance: bool = False  # whether survey software estimated the covariance
    stratum_count: int | None = None
    cluster_count: int | None = None
    effective_df: float | None = None  # None without a survey design
    design_effect: float | None = None

    @property
    def sampling(self) -> str:
        """A phrase that states how the rows were sampled, verified and audited."""
        terms = ["case-control, by reference result"] if self.known_prevalence else []
        terms += self.design_terms
        if self.has_external_variance:
            terms.append("by a survey's own estimate")
        default = "simple random" if self.study_count is None else "independent samples"
        text = ", ".join(terms) or default
        covariates = "".join(f" and {name}" for name in self.metadata.verified_by)
        if self.audited_count is not None:
            unit = self.audit_unit or ("results" if self.is_joint else "cell")
            stratum = " and stratum" if STRATUM.option in self.metadata.role_columns else ""
            return f"{text}; audited at random given the {unit}{stratum}{covariates}"
        if self.unverified_count:
            results = "results" if self.is_joint else "result"
            text += f", verified at random given the index {results}{covariates}"
        if any(self.unindexed_counts):
            text += ", index results missing at random given the reference"
            text += "" if self.is_joint else covariates
        return text


def describe_fit(fit: ModelFit | GroupPair, tests: Sequence[int] = ()) -> FitDescription:
    """Return the description of `fit`.

    For a `JointFit`, `tests` has the indices of the tests to describe; by default, all of them.
    """
    if isinstance(fit, Fit):  # first, so that the other models' modules are not imported
        return _describe_dilation_fit(fit)
    if isinstance(fit, GroupPair):
        return _describe_group_pair(fit)
    if isinstance(fit, JointFit):
        return _describe_joint_fit(fit, tests)
    if isinstance(fit, AuditFit):
        return _describe_audit_fit(fit)
    return _describe_pool(fit)


def get_tested_fit(fit: ModelFit) -> ModelFit:
    """Return `fit` or, for an audit with no true labels, the dilation fit that gives its test."""
    return (fit.dilation_fit or fit) if isinstance(fit, AuditFit) else fit


def describe_sampling(fit: Fit) -> str:
    """Return a phrase that states how the rows were sampled and verified."""
    return describe_fit(fit).sampling


def _describe_dilation_fit(fit: Fit) -> FitDescription:
    """Return the sample, design and assumptions of one table's fit, as reports state them."""
    sample, survey = fit.sample, fit.sample.survey_design
    description = FitDescription(
        s=fit.s,
        alpha=fit.alpha,
        restriction=fit.restriction,
        metadata=fit.origin,
        level_orders=fit.origin.level_orders,
        nobs=sample.nobs,
        unverified_count=sum(sample.unverified),
        unindexed_counts=[sum(sample.unindexed)],
        excluded_counts=_count_excluded_rows([fit.origin], [sample.incomplete_count]),
        known_prevalence=sample.prevalence,
        design_effect=fit.design_effect,
    )
    if not survey:
        return description
    is_stratified = STRATUM.option in fit.origin.role_columns
    return replace(
        description,
        design_terms=_list_design_terms(survey.is_weighted, is_stratified, survey.is_clustered),
        has_external_variance=survey.is_external,
        stratum_count=survey.stratum_count if survey.stratum_count > 1 else None,
        cluster_count=sample.cluster_count,
        effective_df=survey.effective_df,
    )


def _describe_group_pair(pair: GroupPair) -> FitDescription:
    """Return the samples, design and assumptions of two groups, as reports state them."""
    first, second = map(_describe_dilation_fit, pair.fits)
    return replace(
        first,
        s=pair.s,
        group_references=f"{first.s} in {pair.names[0]}, and {second.s} in {pair.names[1]}",
        nobs=first.nobs + second.nobs,
        unverified_count=first.unverified_count + second.unverified_count,
        unindexed_counts=[*first.unindexed_counts, *second.unindexed_counts],
        is_joint=True,
        stratum_count=None,
        cluster_count=None,
        design_effect=None,
    )


def _describe_audit_fit(fit: AuditFit) -> FitDescription:
    """Return the sample, design and assumptions of an audit, as reports state them."""
    metadata, sample, design = fit.origin, fit.sample, fit.sample.design
    # Only a table that was counted from rows includes its incomplete rows in `metadata.missing`.
    is_from_rows = bool(metadata.index_positive or metadata.index_negative)
    incomplete_count = int(sample.rows[4:].sum()) if is_from_rows else 0
    variance = design.estimate.design if design else None
    df = variance.effective_df if variance else math.inf
    return FitDescription(
        s=fit.s,
        alpha=fit.alpha,
        metadata=metadata,
        level_orders=[*metadata.level_orders, *fit.truth.level_orders],
        nobs=int(sample.rows[:4].sum()),
        unverified_count=int(sample.rows[4:6].sum()),
        unindexed_counts=[int(sample.rows[6:].sum())],
        excluded_counts=_count_excluded_rows([metadata], [incomplete_count]),
        audited_count=int(sample.audited.sum()),
        design_terms=_list_design_terms(
            *(x.option in metadata.role_columns for x in _DESIGN_ADJECTIVES)
        ),
        stratum_count=design.stratum_count
        if design and STRATUM.option in metadata.role_columns
        else None,
        cluster_count=design.cluster_count if design else None,
        effective_df=df if df < math.inf else None,
    )


def _describe_pool(pool: Pool) -> FitDescription:
    """Return the studies and assumptions of a pool, as reports state them."""
    return FitDescription(
        s=pool.s,
        alpha=pool.alpha,
        restriction=pool.restriction,
        nobs=int(pool.counts.sum()),
        study_count=len(pool.studies),
        known_prevalence=pool.prevalence,
    )


def _describe_joint_fit(fit: JointFit, tests: Sequence[int]) -> FitDescription:
    """Return the sample, design and assumptions of these `tests`, as reports state them."""
    table, survey = fit.joint, fit.joint.unit_summary
    indices = tests or range(len(table.metadata))
    metadata, roles = [table.metadata[index] for index in indices], table.metadata[0].role_columns
    counts, is_unverified = table.sums["count"], table.reference == MISSING
    unindexed_masks = [table.results[index] == MISSING for index in indices]
    incomplete_counts = [int(counts @ (mask | is_unverified)) for mask in unindexed_masks]
    truth, audit_unit = table.truth, None
    if isinstance(fit, MulticlassFit):
        truth, audit_unit = fit.true_labels, "agreement with the label"
    return FitDescription(
        s=fit.s,
        alpha=fit.alpha,
        metadata=table.metadata[0],
        level_orders=[order for each in metadata for order in each.level_orders],
        nobs=sum(table.count_complete_rows(tests)),
        unverified_count=table.reference_counts[MISSING],
        unindexed_counts=[int(counts @ mask) for mask in unindexed_masks],
        excluded_counts=_count_excluded_rows(metadata, incomplete_counts),
        is_joint=True,
        known_prevalence=fit.known_prevalence,
        audited_count=None if truth is None else int(counts @ (truth >= 0)),
        audit_unit=audit_unit,
        design_terms=_list_design_terms(
            "weights" in table.sums, STRATUM.option in roles, CLUSTER.option in roles
        ),
        stratum_count=survey.stratum_count if survey and survey.stratum_count > 1 else None,
        cluster_count=survey.unit_count if survey and survey.is_clustered else None,
        effective_df=survey.effective_df if survey else None,
    )


def _list_design_terms(is_weighted: bool, is_stratified: bool, is_clustered: bool) -> list[str]:
    """Return those of "weighted", "stratified" and "clustered" that apply."""
    flags = is_weighted, is_stratified, is_clustered
    return list(compress(_DESIGN_ADJECTIVES.values(), flags))


def _count_excluded_rows(
    metadata: Sequence[TableMetadata], incomplete_counts: Sequence[int]
) -> dict[str, list[int]]:
    """Return each test's number of dropped or recoded rows, by key of EXCLUSION_TITLES.

    `incomplete_counts` are the rows that lack a value but are used, so are not dropped.
    """
    counts = {
        name: [getattr(each, f"{name}_count") for each in metadata] for name in EXCLUSION_TITLES
    }
    pairs = zip(counts["missing"], incomplete_counts, strict=True)
    return counts | {"missing": [missing - used for missing, used in pairs]}
