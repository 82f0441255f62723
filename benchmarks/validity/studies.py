"""Every study, in the order of docs/validity.md.

A RateStudy's numbers are its samples a design and its estimated CPU seconds, which set the order
of a run. A costly study has fewer than 400 samples, to keep a run near 40 minutes of CPU.
"""

from benchmarks.validity import (
    audit,
    comparisons,
    contrasts,
    coverage,
    groups,
    joint_audit,
    multiclass,
    pooling,
    ranks,
    reviews,
    size,
    surveys,
)
from benchmarks.validity.study import RateStudy, TableStudy

STUDIES = {
    "size": TableStudy("size", size.tabulate_size, 100),
    "large": RateStudy(
        "nulls", "Large samples with a small cell", size.list_large_samples, 512, 40
    ),
    "ranges_size": RateStudy("nulls", "Ranges of s", size.list_range_nulls, 1024, 8),
    "validation_size": RateStudy(
        "nulls", "Validation counts", size.list_validation_nulls, 1024, 26
    ),
    "error_rate_size": RateStudy("nulls", "An error rate", size.list_error_rate_nulls, 512, 22),
    "restriction_size": RateStudy(
        "nulls", "Tests that wrongly agree", size.list_restriction_nulls, 1024, 30
    ),
    "odds_ratio_size": RateStudy(
        "nulls", "Limits on the odds ratio", size.list_odds_ratio_nulls, 512, 17
    ),
    "power": TableStudy("power", size.tabulate_power, 40),
    "coverage": RateStudy("intervals", "One known s", coverage.list_populations, 400, 85),
    "sets": RateStudy("intervals", "Ranges or an error rate", coverage.list_set_designs, 256, 20),
    "validation": RateStudy(
        "intervals", "Validation counts", coverage.list_validation_designs, 512, 10
    ),
    "odds_ratio": RateStudy(
        "intervals", "Limits on the odds ratio", coverage.list_odds_ratio_designs, 512, 20
    ),
    "validation_widths": TableStudy("validation_widths", coverage.tabulate_validation_sizes, 12),
    "clusters": RateStudy("designs", "8 to 60 clusters", surveys.list_cluster_designs, 400, 33),
    "real_clusters": RateStudy(
        "designs", "Mbita's villages, resampled", surveys.list_real_cluster_designs, 400, 17
    ),
    "weights": RateStudy(
        "designs", "Weights, strata and domains", surveys.list_weighted_designs, 400, 40
    ),
    "verification": RateStudy(
        "designs", "Partial verification", surveys.list_verification_designs, 400, 85
    ),
    "differential": RateStudy(
        "designs", "Differential verification", surveys.list_differential_designs, 256, 38
    ),
    "case_control": RateStudy(
        "designs", "Case-control samples", surveys.list_case_control_designs, 400, 14
    ),
    "design_sets": RateStudy(
        "designs", "A selection of these", surveys.list_joint_set_designs, 200, 25
    ),
    "paired": RateStudy(
        "comparisons", "Differences between two tests", contrasts.list_paired_designs, 400, 50
    ),
    "auc": RateStudy(
        "comparisons", "AUCs and their differences", contrasts.list_score_designs, 400, 42
    ),
    "paired_designs": RateStudy(
        "comparisons",
        "Two tests: designs, and uncertain s",
        comparisons.list_paired_designs,
        256,
        65,
    ),
    "auc_designs": RateStudy(
        "comparisons", "AUCs: designs, and uncertain s", comparisons.list_auc_designs, 128, 24
    ),
    "other_measures": RateStudy(
        "comparisons",
        "MCC, kappa, ratios, average precision",
        comparisons.list_other_measure_designs,
        100,
        24,
    ),
    "thresholds": RateStudy(
        "comparisons", "Any threshold of a useless score", comparisons.list_threshold_nulls, 400, 80
    ),
    "curves": RateStudy("comparisons", "ROC curves", comparisons.list_curve_designs, 64, 12),
    "ranks": RateStudy("comparisons", "8 or 12 tied classifiers", ranks.list_rank_designs, 400, 75),
    "groups": RateStudy(
        "comparisons", "Differences between two groups", groups.list_group_designs, 400, 100
    ),
    "widths": TableStudy("widths", contrasts.tabulate_widths, 14),
    "audits": RateStudy("audits", "Simple random samples", audit.list_audit_designs, 400, 50),
    "audit_size": RateStudy("audits", "A useless test", audit.list_audit_nulls, 512, 15),
    "audit_designs": RateStudy("audits", "Sampling designs", audit.list_sampled_designs, 256, 40),
    "joint_audits": RateStudy(
        "audits", "Several tests, or scores", joint_audit.list_joint_audit_designs, 128, 45
    ),
    "ppi": TableStudy("ppi", joint_audit.tabulate_ppi_widths, 8),
    "multiclass": RateStudy(
        "multiclass", "3 to 200 classes", multiclass.list_multiclass_designs, 128, 75
    ),
    "multiclass_size": RateStudy(
        "multiclass", "Useless or equal classifiers", multiclass.list_multiclass_nulls, 200, 16
    ),
    "pooling": RateStudy(
        "pooling", "Normal logits, as in real reviews", pooling.list_normal_reviews, 200, 90
    ),
    "pooling_bounds": RateStudy(
        "pooling", "True accuracy at a bound", pooling.list_bound_reviews, 200, 100
    ),
    "pooling_skewed": RateStudy("pooling", "Skewed logits", pooling.list_skewed_reviews, 64, 18),
    "pooling_references": RateStudy(
        "pooling", "Each study has its own s", reviews.list_mixed_reviews, 100, 40
    ),
    "pooling_sets": RateStudy(
        "pooling", "Ranges or an error rate", reviews.list_set_reviews, 64, 16
    ),
    "subgroups": RateStudy("pooling", "Equal subgroups", pooling.list_subgroup_nulls, 128, 26),
    "meta_regression": RateStudy(
        "pooling", "Two covariates", reviews.list_regression_designs, 512, 100
    ),
}
