"""Conversion of results that were stored in formats 1 to 3 to the current format.

Each function takes a stored state and returns a new one. A current state passes unchanged.

Format 2 described a table by three proportions: one test's rate of positives, and the other's among
its positives and among its negatives. The first test is the index test if "by_index" is true, and
otherwise the reference.
"""

import math
from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from dilstat.inference.dilation.registry import DEFAULT_METHOD, LegacyAutoMethod
from dilstat.numerics.arrays import Array
from dilstat.results.storage.codec import Json, State
from dilstat.results.storage.schemas import SAMPLE, TABLE_ESTIMATE
from dilstat.sampling.estimate import NEGATIVE_ROWS, POSITIVE_ROWS, DesignVariance, TableEstimate
from dilstat.sampling.records import divide_or_zero
from dilstat.tables.axes import ESTIMATE_ORDER, PATTERN_COUNT
from dilstat.tables.sample import Sample, estimate_from_summary

_AUDIT_NUMBERS = ("statistic", "critical_value", "pvalue", "compatibility_pvalue")
_FORMAT_2_AUDIT_MEMBERS = ("counts", "correlation", "doubt", "row_effects")
# Shape (by_index, successes or failures, proportions, cells): the cells (tp, fp, fn, tn) of each.
_BY_REFERENCE = np.array(
    [[[1, 0, 1, 0], [1, 0, 0, 0], [0, 1, 0, 0]], [[0, 1, 0, 1], [0, 0, 1, 0], [0, 0, 0, 1]]], float
)
_OUTCOMES = np.array([_BY_REFERENCE, _BY_REFERENCE[..., [0, 2, 1, 3]]])


def migrate_fit(state: State) -> State:
    """Return the state of a table's fit in the current format."""
    state = migrate_sample(state)
    if "version" in state:
        return state
    # In format 1, "auto" was another test, and the outcome held a remark on the paper's.
    outcome = {name: value for name, value in state["outcome"].items() if name != "doubt"}
    method = state["options"]["method"]
    method = LegacyAutoMethod.name if method == DEFAULT_METHOD.name else method
    return state | {"outcome": outcome, "options": state["options"] | {"method": method}}


def migrate_sample(state: State) -> State:
    """Return a state that includes the members of a sample, with those in the current format."""
    if not state.get("design"):
        return state
    design = {"freedom": state["design"]["units"] - state["design"]["strata"], **state["design"]}
    detail = design.pop("detail", None)
    design["estimate"] = _restore_infinite_df(design.get("estimate"))
    completions = list(map(migrate_sample, state.get("completions", ())))
    state = state | {"design": design, "completions": completions}
    if detail:
        design["estimate"] = TABLE_ESTIMATE.write(_apply_detail(SAMPLE.pop(dict(state)), detail))
    return state


def migrate_audit(state: State) -> State:
    """Return the state of an audit's fit in the current format."""
    if "has_estimate" in state:
        return state
    # Formats 2 and 3 kept "has_estimate" in the outcome, and stored NaN as None.
    outcome, design = dict(state["outcome"]), state["design"]
    outcome |= {name: math.nan for name in _AUDIT_NUMBERS if outcome[name] is None}
    if design:
        estimate = _restore_infinite_df(design.get("estimate")) or TABLE_ESTIMATE.write(
            _estimate_audit_table(design, np.array(state["rows"]), np.array(state["audited"]))
        )
        design = {key: x for key, x in design.items() if key not in _FORMAT_2_AUDIT_MEMBERS}
        design["estimate"] = estimate
    has_estimate = outcome.pop("has_estimate")
    return state | {"outcome": outcome, "has_estimate": has_estimate, "design": design}


def _restore_infinite_df(estimate: State | None) -> State | None:
    """Return a table estimate's state with inf for the degrees of freedom stored as None."""
    if not (estimate and (design := estimate["design"])):
        return estimate
    infinite = {name: math.inf for name in ("df", "effective_df") if design[name] is None}
    return estimate | {"design": design | infinite}


def _apply_detail(sample: Sample, detail: Mapping[str, Json]) -> TableEstimate:
    """Return the estimate of `sample`, with the variance corrections in format 2's `detail`.

    For each proportion, that has the jackknife's "inflation" of the variance, a "heavy" row's share
    of the denominator, and Kish's effective share of the clusters, "evenness".
    """
    estimate, order = sample.estimate, ESTIMATE_ORDER[:4]
    assert sample.design
    if design := estimate.design:
        shares, outcomes = sample.shares, _OUTCOMES[int(detail["by_index"])]
        successes, members = outcomes[0], outcomes.sum(0)
        bases = members @ shares
        rates = divide_or_zero(successes @ shares, bases)
        gradients = divide_or_zero(successes - rates[:, None] * members, bases[:, None])
        transform = _compute_jacobian(shares, outcomes) * np.sqrt(detail["inflation"]) @ gradients
        covariance = transform[order] @ np.array(sample.design.covariance) @ transform[order].T
        overlap = design.cluster_overlap
        if overlap is not None and detail["evenness"] and not detail["by_index"]:
            overlap, classes = overlap.copy(), [POSITIVE_ROWS, NEGATIVE_ROWS]
            overlap[classes, classes] = 1 / (
                sample.design.unit_count * np.array(detail["evenness"][1:])
            )
        estimate = replace(
            estimate,
            row_shares=((detail["heavy"] * bases)[1:] @ members[1:])[order].reshape(2, 2),
            design=replace(design, covariance=covariance, cluster_overlap=overlap),
        )
    return estimate


def _estimate_audit_table(saved: State, rows: Array, audited: Array) -> TableEstimate:
    """Return the estimate whose proportions have the variances of the saved effective binomials.

    "counts" has the successes and failures of three proportions by the reference, three by the
    index test, and each pattern's rate of cases. One of the two triples has no trials.
    """
    counts = np.array(saved["counts"], float)
    by_index = bool(counts[:, 3:6].any())
    indices = np.r_[3 * by_index : 3 * by_index + 3, 6 : 6 + PATTERN_COUNT]
    trials = counts.sum(0)[indices]
    rates = divide_or_zero(counts[0, indices], trials)
    successes, failures = outcomes = _OUTCOMES[int(by_index)]
    shares = (rates[:3, None] ** successes * (1 - rates[:3, None]) ** failures).prod(0)
    jacobian = np.eye(4 + PATTERN_COUNT, 3 + PATTERN_COUNT, -1)
    jacobian[:4, :3] = _compute_jacobian(shares, outcomes)
    jacobian *= np.sqrt(divide_or_zero(rates * (1 - rates), trials))
    cluster_count = saved["clusters"]
    design = DesignVariance(
        covariance=jacobian @ np.array(saved["correlation"])[np.ix_(indices, indices)] @ jacobian.T,
        df=cluster_count - saved["strata"] if cluster_count else np.inf,
        cluster_count=cluster_count,
    )
    weight_effects = np.append(saved["row_effects"], np.ones(PATTERN_COUNT - 4))
    audit = audited * (trials[3:] > 0) / weight_effects, rates[3:]
    return estimate_from_summary(shares, rows / weight_effects, design, audit)


def _compute_jacobian(shares: Array, outcomes: Array) -> Array:
    """Return the derivatives of (tp, fp, fn, tn) in the three proportions, with shape (4, 3)."""
    signs, members = outcomes[0] - outcomes[1], outcomes.sum(0)[1:]
    bases = members @ shares
    margin = signs[0] * divide_or_zero(shares, bases @ members)
    return np.column_stack([margin, *(signs[1:] * bases[:, None])])
