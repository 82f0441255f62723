"""Every stored name of the current format. `migrations` converts older formats to it.

To change the format, raise `codec.VERSION` and add a migration. To rename a class's field, give
its `Field` an `attribute`, so that the stored key stays.
"""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from dilstat.assumptions.dependence import Restriction, as_restriction
from dilstat.assumptions.mixture import ReferenceMixture
from dilstat.assumptions.partition import ReferenceMap
from dilstat.assumptions.reference import (
    Accuracy,
    Disk,
    Polygon,
    Reference,
    Segment,
    ValidationStudy,
)
from dilstat.fitting import estimate_pool
from dilstat.inference.audit.fit import AuditFit, AuditOutcome
from dilstat.inference.audit.joint import create_joint_fit
from dilstat.inference.comparisons.groups import GroupPair
from dilstat.inference.differential import DifferentialFit
from dilstat.inference.dilation.fit import Fit
from dilstat.inference.dilation.registry import METHODS, PROCEDURES, LegacyAutoMethod
from dilstat.inference.dilation.verdicts import TestOutcome
from dilstat.inference.multiclass.fit import MulticlassFit
from dilstat.inference.options import FitOptions
from dilstat.inference.pooling.design import StudyDesign
from dilstat.inference.pooling.pool import Pool
from dilstat.messages.errors import check_alpha, get_by_name
from dilstat.results.storage.codec import (
    PLAIN,
    Codec,
    Field,
    Json,
    Schema,
    build_array_codec,
    build_mapping_codec,
    build_tuple_codec,
)
from dilstat.sampling.domains import UnitScores
from dilstat.sampling.estimate import DesignVariance, TableEstimate
from dilstat.tables.articles import StudyMetadata
from dilstat.tables.audit import AuditDesign, AuditSample
from dilstat.tables.axes import ROLES
from dilstat.tables.count_table import Axis
from dilstat.tables.joint import DesignBlocks, JointCounts
from dilstat.tables.sample import Sample, SurveyDesign, TableMetadata

_FLOATS, _INTEGERS = build_array_codec(float), build_array_codec(int)
_ALPHA = Field("alpha", Codec(float, check_alpha))
_DEPENDENCE = Field("dependence", attribute="restriction")
_SHAPES = {"segment": Segment, "polygon": Polygon, "disk": Disk}


def _create_reference(
    kind: str, vertices: Json, validation: Json, gamma: float, **ranges: Json
) -> Reference:
    """Return the `Reference` of this `kind`, from whichever stored members define it."""
    if kind in ("point", "ranges", "error_rate"):
        return Reference(**ranges)
    return ValidationStudy(validation, gamma) if kind == "validation" else _SHAPES[kind](vertices)


def _get_storable_attribute(value: object, attribute: str) -> object:
    """Return an attribute of `value`, with a `Restriction` as its name, which may be None."""
    member = getattr(value, attribute)
    return member.name if isinstance(member, Restriction) else member


REFERENCE = Schema(
    _create_reference,
    *("kind", "sensitivity", "specificity", "vertices", "validation", "gamma"),
    Field("error_rate", default=None),
)
_ROLE_COLUMNS = Schema(
    lambda **columns: {role: name for role, name in columns.items() if name is not None},
    *(Field(f"{role.option}_name", attribute=role.option, default=None) for role in ROLES),
    get_attribute=dict.get,
)
TABLE_METADATA = Schema(
    TableMetadata,
    "index_name",
    "index_positive",
    Field("index_negative", default=None),
    "reference_name",
    "reference_positive",
    Field("reference_negative", default=None),
    Field("missing", attribute="missing_count"),
    Field("indeterminate", attribute="indeterminate_count"),
    Field("recoded", attribute="recoded_count"),
    Field("zero_weight", attribute="zero_weight_count"),
    Field("borrowed", default=0, attribute="borrowed_count"),
    Field("gap", default=None, attribute="unresolved_description"),
    Field("verified_by", default=()),
    Field("level_orders", default=()),
    Field("roles", _ROLE_COLUMNS, is_inline=True, attribute="role_columns"),
)
STUDY_METADATA = Schema(
    StudyMetadata,
    "articles",
    Field("problem", attribute="failure_reason"),
    Field("columns", default=None),
)

_DESIGN_VARIANCE = Schema(
    DesignVariance,
    Field("covariance", _FLOATS),
    "df",
    "effective_df",
    "cluster_count",
    Field("cluster_overlap", _FLOATS),
)
TABLE_ESTIMATE = Schema(
    TableEstimate,
    Field("shares", _FLOATS),
    Field("counts", _FLOATS),
    Field("row_shares", _FLOATS),
    Field("unverified", _FLOATS),
    Field("unindexed", _FLOATS),
    Field("audited", _FLOATS),
    Field("case_rates", _FLOATS),
    Field("unresolved", _FLOATS),
    Field("unresolved_shares", _FLOATS),
    Field("design", _DESIGN_VARIANCE),
)
_SURVEY_DESIGN = Schema(
    SurveyDesign,
    "shares",
    "covariance",
    Field("units", attribute="unit_count"),
    Field("effective_units", attribute="effective_unit_count"),
    Field("strata", attribute="stratum_count"),
    Field("clustered", attribute="is_clustered"),
    Field("weighted", attribute="is_weighted"),
    Field("freedom", attribute="design_df"),
    Field("given", default=False, attribute="is_external"),
    Field("estimate", TABLE_ESTIMATE, default=None),
)
SAMPLE: Schema[Sample] = Schema(
    Sample,
    "counts",
    Field("unverified", default=(0, 0)),
    Field("unindexed", default=(0, 0)),
    Field("prevalence", default=None),
    Field(
        "completions",
        build_tuple_codec(Codec(lambda x: SAMPLE.write(x), lambda x: SAMPLE.read(x))),
        default=(),
    ),
    Field("design", _SURVEY_DESIGN),
)

_TEST_OUTCOME = Schema(
    TestOutcome,
    "verdict",
    "reason",
    Field(
        "method",
        Codec(lambda test: test.name, lambda x: get_by_name("The saved method", x, PROCEDURES)),
        attribute="procedure",
    ),
    "statistic",
    "critical_value",
    "pvalue",
    Field("tested_at", Codec(list, lambda point: Accuracy(*point)), attribute="tested_accuracy"),
    Field("above", attribute="is_above_chance"),
)
_FIT_OPTIONS = Schema(
    lambda restriction, **options: FitOptions(as_restriction(restriction), **options),
    _DEPENDENCE,
    Field(
        "method",
        Codec(
            lambda method: method.name,
            lambda name: get_by_name("The saved method", name, (*METHODS, LegacyAutoMethod())),
        ),
    ),
    _ALPHA,
    "joint",
    get_attribute=_get_storable_attribute,
)
FIT = Schema(
    Fit,
    Field("outcome", _TEST_OUTCOME),
    Field("s", REFERENCE),
    Field("origin", TABLE_METADATA),
    Field("options", _FIT_OPTIONS),
    Field("sample", SAMPLE, is_inline=True),
)
UNIT_SCORES = Schema(
    UnitScores,
    Field("unit_ids", _INTEGERS),
    Field("scores", _FLOATS),
    Field("row_covariance", _FLOATS),
)
GROUP_PAIR = Schema(
    GroupPair,
    Field("fits", build_tuple_codec(FIT)),
    "names",
    Field("covariance", _FLOATS),
    "is_design_known",
)


def _create_pool(
    studies: Mapping[str, Sample],
    s: Reference,
    restriction: str | None,
    alpha: float,
    outcome: TestOutcome,
    notes: tuple[str, ...],
    design: StudyDesign | None,
) -> Pool:
    """Return the pool of `studies` with its stored test and notes. The model is estimated again."""
    pool = estimate_pool(studies, s, as_restriction(restriction), alpha, design)
    return replace(pool, outcome=outcome, notes=notes)


_REFERENCES = build_tuple_codec(REFERENCE)
_POOLED_REFERENCE = Codec[Reference](  # a mixture is the list of its studies' references
    lambda s: (
        _REFERENCES.write(s.components) if isinstance(s, ReferenceMixture) else REFERENCE.write(s)
    ),
    lambda x: ReferenceMixture(_REFERENCES.read(x)) if isinstance(x, list) else REFERENCE.read(x),
)
_STUDY_DESIGN = Schema(
    StudyDesign,
    Field("references", _REFERENCES),
    "formula",
    Field("covariates", build_mapping_codec(PLAIN)),
    "target",
    Field("target_reference", REFERENCE),
)


POOL = Schema(
    _create_pool,
    Field("studies", build_mapping_codec(SAMPLE)),
    Field("s", _POOLED_REFERENCE),
    Field("design", _STUDY_DESIGN, default=None),
    _DEPENDENCE,
    _ALPHA,
    Field("outcome", _TEST_OUTCOME),
    "notes",
    get_attribute=_get_storable_attribute,
)

_AUDIT_DESIGN = Schema(
    AuditDesign,
    Field("clusters", attribute="cluster_count"),
    Field("strata", attribute="stratum_count"),
    Field("borrowed", attribute="borrowed_count"),
    Field("unused", attribute="unused_count"),
    Field("obstacle", attribute="variance_failure"),
    Field("estimate", TABLE_ESTIMATE),
)
_AUDIT_SAMPLE = Schema(
    AuditSample,
    Field("rows", _FLOATS),
    Field("audited", _FLOATS),
    Field("cases", _FLOATS),
    Field("design", _AUDIT_DESIGN),
)
_AUDIT_OUTCOME = Schema(
    AuditOutcome,
    "verdict",
    "reason",
    "statistic",
    "critical_value",
    "pvalue",
    "compatibility_pvalue",
)
AUDIT_FIT = Schema(
    lambda outcome, **members: AuditFit(known_outcome=outcome, **members),
    Field("outcome", _AUDIT_OUTCOME),
    "has_estimate",
    Field("s", REFERENCE),
    Field("origin", TABLE_METADATA),
    Field("truth", TABLE_METADATA),
    _ALPHA,
    Field("sample", _AUDIT_SAMPLE, is_inline=True),
)

_BLOCKS = Schema(
    DesignBlocks,
    Field("of_lines", _INTEGERS, attribute="entry_blocks"),
    Field("strata", _INTEGERS),
    Field("clusters", _INTEGERS),
    Field("classes", _INTEGERS),
)
_AXIS = Schema(Axis, Field("codes", _INTEGERS), Field("levels", Codec(list, PLAIN.read)))
JOINT_COUNTS = Schema(
    JointCounts,
    Field("origins", build_tuple_codec(TABLE_METADATA), attribute="metadata"),
    Field("results", build_tuple_codec(build_array_codec(np.int32))),
    Field("values", build_tuple_codec(build_array_codec()), attribute="score_values"),
    Field("reference", build_array_codec(np.int8)),
    Field("amounts", build_mapping_codec(_FLOATS), attribute="sums"),
    Field("blocks", _BLOCKS),
    Field("verified_by", _AXIS),
    Field("s_by", _AXIS, default=None),
    Field("sizes", _FLOATS, attribute="stratum_sizes"),
    Field("problem", attribute="failure_reason"),
    Field("truth", build_array_codec(np.int8), default=None),
    Field("truth_metadata", TABLE_METADATA, default=None),
)
JOINT_FIT = Schema(
    create_joint_fit,
    Field("counts", JOINT_COUNTS, attribute="joint"),
    Field("s", REFERENCE),
    Field("prevalence", attribute="known_prevalence"),
    _ALPHA,
)
MULTICLASS_FIT = Schema(
    lambda **members: MulticlassFit(known_prevalence=None, **members),
    Field("counts", JOINT_COUNTS, attribute="joint"),
    Field("s", REFERENCE),
    _ALPHA,
    Field("labels", _INTEGERS),
    Field("true_labels", _INTEGERS),
    "class_labels",
)
_REFERENCE_ITEM = Codec(
    lambda item: [item[0], REFERENCE.write(item[1])], lambda x: (x[0], REFERENCE.read(x[1]))
)
DIFFERENTIAL_FIT = Schema(
    DifferentialFit,
    Field("counts", JOINT_COUNTS, attribute="joint"),
    Field("s", Schema(ReferenceMap, "column", Field("items", build_tuple_codec(_REFERENCE_ITEM)))),
    Field("prevalence", attribute="known_prevalence"),
    _ALPHA,
)
