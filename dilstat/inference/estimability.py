"""Checks that a sample is large enough for an estimate, and for a variance of that estimate."""

import numpy as np

from dilstat.inference.constants import MIN_CLUSTER_DF, MIN_EFFECTIVE_DF
from dilstat.sampling.records import EXCLUDED
from dilstat.sampling.variance import UnitSummary
from dilstat.tables.joint import JointCounts
from dilstat.tables.sample import Sample, SurveyDesign


def explain_missing_estimate(sample: Sample) -> str | None:
    """Return why accuracy cannot be estimated from `sample`, or None if it can."""
    tp, fp, fn, tn = sample.counts
    if not sample.nobs and sample.incomplete_count:
        return "Accuracy cannot be estimated, because no row has the results of both tests."
    if not sample.nobs:
        return "There are no observations: every count is 0, or every row was dropped."
    if not (tp + fn and fp + tn):
        return (
            f"The reference has only one class: all {sample.nobs:,} results are "
            f"{'positive' if tp + fn else 'negative'}. Accuracy needs both, so pool this table "
            "with others or check the reference's labels."
        )
    return None


def explain_missing_variance(design: SurveyDesign | UnitSummary | None) -> str | None:
    """Return why `design` has too few degrees of freedom for inference, or None."""
    if not design:
        return None
    units = "clusters" if design.is_clustered else "rows"
    min_df = MIN_CLUSTER_DF if design.is_clustered else 1
    if design.design_df < min_df and not design.is_external:
        strata = f" in {design.stratum_count} strata" if design.stratum_count > 1 else ""
        return (
            f"Too few {units} for a test or intervals: {design.unit_count}{strata}, where "
            f"{design.unit_count + min_df - design.design_df:.0f} are needed to estimate the "
            f"sampling error. The bounds stand. Pool groups{' or strata' if strata else ''}, or "
            f"collect more {units}."
        )
    if design.effective_df < MIN_EFFECTIVE_DF:
        cause = (
            f", as a few {units} carry the weight" if design.design_df >= MIN_EFFECTIVE_DF else ""
        )
        return (
            f"The design has too few degrees of freedom for a test or intervals{cause}: "
            f"{design.effective_df:.1f}, where {MIN_EFFECTIVE_DF} are needed. The bounds stand."
        )
    return None


def explain_missing_sample_variance(sample: Sample) -> str | None:
    """Return `explain_missing_variance` for the survey design of `sample`."""
    return explain_missing_variance(sample.survey_design)


def explain_missing_audit_variance(joint: JointCounts) -> str | None:
    """Return why an audit has too few clusters for inference, or None if it has enough.

    The second test of `joint` is the true label, which only the audited rows have.
    """
    reason, blocks = explain_missing_variance(joint.unit_summary), joint.blocks
    if reason or len(joint.results) == 1 or not blocks or blocks.clusters is None:
        return reason
    is_audited = (joint.results[1] >= 0) & (joint.results[0] != EXCLUDED)
    cluster_count = len(np.unique(blocks.clusters[blocks.entry_blocks[is_audited]]))
    required = MIN_CLUSTER_DF + 1
    if cluster_count >= min(required, joint.sums["count"] @ is_audited):
        return None
    return (
        f"The audited rows are in too few clusters for a test or intervals: {cluster_count}, where "
        f"{required} are needed. The estimates stand. Spread the audit over more clusters."
    )
