"""The table estimate is the same in every model, and matches direct calculations."""

import json
from dataclasses import fields, replace
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pytest

from dilstat import AuditModel, DilationModel, PairedModel, ROCModel
from dilstat.results.storage.migrations import migrate_audit, migrate_sample
from dilstat.results.storage.schemas import AUDIT_FIT, JOINT_COUNTS, SAMPLE
from dilstat.tables.joint import CrossTable

S = (0.95, 0.95)
DESIGNS = [
    {},
    {"verified_by": "sex"},
    {"weights": "w"},
    {"strata": "region"},
    {"cluster": "village"},
    {"weights": "w", "cluster": "village", "subset": "village < 17"},
    {"weights": "w", "strata": "region", "subset": "village < 17"},
    {"weights": "w", "strata": "region", "cluster": "village", "verified_by": "sex"},
]
MISSING_COLUMNS = ["", "r", "t", "rt"]
# What format 2 stored for draw_rows("r", size=4000).
FORMAT_2_STATES = list(
    map(json.loads, Path(__file__).with_name("format_2_states.jsonl").read_text().splitlines())
)


def draw_rows(missing_columns="", size=900, seed=0):
    rng = np.random.default_rng(seed)
    village = rng.integers(20, size=size)
    truth = rng.random(size) < rng.beta(2, 3, 20)[village]
    score = 1.5 * truth + rng.normal(size=size)
    t, r, u = 1.0 * (score > 0.7), 1.0 * (truth ^ (rng.random(size) < 0.1)), rng.random(size)
    is_t_missing = ("t" in missing_columns) & (u > 0.95 - 0.15 * r)
    return pd.DataFrame(
        {
            "t": np.where(is_t_missing, np.nan, t),
            "score": np.where(is_t_missing, np.nan, score),
            "r": np.where(("r" in missing_columns) & (u < 0.4 - 0.3 * t), np.nan, r),
            "gold": np.where(rng.random(size) < 0.6, truth, np.nan),
            "w": rng.lognormal(0, 0.5, size),
            "village": village,
            "region": village % 2,
            "sex": rng.choice(["f", "m"], size),
        }
    )


def get_sample(rows, **options):
    return DilationModel(rows, S, **options)._keyed_tables.tables[()].sample


def get_audit_sample(rows, **options):
    return AuditModel(rows, truth="gold", **options)._keyed_tables[()].sample


def build_cross_table(model):
    joint = model._keyed_tables.tables[()]
    return CrossTable(
        joint, joint.results[0], len(joint.score_values[0]) if joint.score_values else 2
    )


def drop_audit(estimate):
    design = estimate.design
    if design:
        overlap = design.cluster_overlap
        design = replace(
            design,
            covariance=design.covariance[:4, :4],
            cluster_overlap=None if overlap is None else overlap[:3, :3],
        )
    return replace(estimate, audited=None, case_rates=None, design=design)


def assert_fields_close(actual, expected):
    for field in fields(expected):
        first, second = getattr(actual, field.name), getattr(expected, field.name)
        assert (first is None) == (second is None), field.name
        if field.name == "design" and second:
            assert_fields_close(first, second)
        elif second is not None:
            np.testing.assert_allclose(first, second, rtol=1e-9, atol=1e-16, err_msg=field.name)


def copy_via_json(state):
    return json.loads(json.dumps(state))


@pytest.mark.parametrize("missing_columns", MISSING_COLUMNS)
@pytest.mark.parametrize("options", DESIGNS, ids=str)
def test_estimate_is_equal_across_models_and_frames(options, missing_columns):
    rows = draw_rows(missing_columns)
    expected = get_sample(rows, **options).estimate
    is_simple_sample = not options or (options.keys() == {"verified_by"} and not missing_columns)
    assert (expected.design is None) == is_simple_sample
    for frame in rows, pl.from_pandas(rows).lazy():
        assert_fields_close(get_sample(frame, **options).estimate, expected)
        assert_fields_close(
            build_cross_table(ROCModel(frame, S, score="t", **options)).estimate, expected
        )
        paired = PairedModel.from_formula("t + I(t == 0) ~ r", frame, S, **options)
        assert_fields_close(build_cross_table(paired).estimate, expected)
        audit = drop_audit(get_audit_sample(frame, **options).estimate)
        assert_fields_close(replace(audit, design=None) if is_simple_sample else audit, expected)


@pytest.mark.parametrize("missing_columns", ["", "rt"])
@pytest.mark.parametrize("options", DESIGNS, ids=str)
def test_estimate_is_equal_after_serialization(options, missing_columns):
    rows = draw_rows(missing_columns)
    sample = get_sample(rows, **options)
    assert_fields_close(SAMPLE.read(copy_via_json(SAMPLE.write(sample))).estimate, sample.estimate)
    fit = AuditModel(rows, truth="gold", **options).fit()._fit
    restored = AUDIT_FIT.read(copy_via_json(AUDIT_FIT.write(fit)))
    assert_fields_close(restored.sample.estimate, fit.sample.estimate)
    joint = JOINT_COUNTS.read(
        copy_via_json(
            JOINT_COUNTS.write(build_cross_table(ROCModel(rows, S, score="t", **options)).joint)
        )
    )
    assert_fields_close(CrossTable(joint, joint.results[0], 2).estimate, sample.estimate)


@pytest.mark.parametrize("state", FORMAT_2_STATES, ids=lambda state: str(state["options"]))
def test_results_saved_in_format_2_give_a_close_estimate(state):
    rows, options = draw_rows("r", size=4000), state["options"]
    audit = AUDIT_FIT.read(migrate_audit(state["audit"]))
    assert_fields_close(
        AUDIT_FIT.read(copy_via_json(AUDIT_FIT.write(audit))).sample.estimate, audit.sample.estimate
    )
    sample = SAMPLE.read(migrate_sample(state["sample"]))
    assert_fields_close(SAMPLE.read(copy_via_json(SAMPLE.write(sample))).estimate, sample.estimate)
    pairs = (sample, get_sample(rows, **options)), (audit.sample, get_audit_sample(rows, **options))
    for actual, expected in ((old.estimate, new.estimate) for old, new in pairs):
        np.testing.assert_allclose(actual.shares, expected.shares, rtol=1e-9)
        assert (actual.design is None) == (expected.design is None)
        if expected.design:
            errors = [np.sqrt(each.design.covariance.diagonal()[:4]) for each in (actual, expected)]
            np.testing.assert_allclose(*errors, rtol=0.1)
        if expected.audited is not None:
            np.testing.assert_allclose(actual.case_rates, expected.case_rates, rtol=1e-9)


def test_from_shares_keeps_covariance_and_df():
    shares = pd.Series({"tp": 0.3, "fp": 0.05, "fn": 0.15, "tn": 0.5})
    covariance = (np.diag(shares) - np.outer(shares, shares)) / 500
    model = DilationModel.from_shares(shares, covariance, nobs=1000, df=30, s=S)
    estimate = model._keyed_tables.tables[()].sample.estimate
    expected = np.array([0.5, 0.05, 0.15, 0.3])
    np.testing.assert_allclose(estimate.shares.ravel(), expected)
    np.testing.assert_allclose(estimate.counts.ravel(), 1000 * expected)
    np.testing.assert_allclose(
        estimate.design.covariance.diagonal(), expected * (1 - expected) / 500
    )
    assert estimate.design.df == 30


def compute_ratios(rows, weights):
    """Return P(r = 1), P(t = 1 | r = 0), P(t = 1 | r = 1) and the rate of cases in the cell tn."""
    in_cell = (rows.r == 0) & (rows.t == 0) & rows.gold.notna()
    masks = rows.r >= 0, rows.r == 0, rows.r == 1, in_cell
    outcomes = rows.r, rows.t, rows.t, rows.gold.fillna(0)
    return [np.average(y, weights=weights * mask) for y, mask in zip(outcomes, masks, strict=True)]


@pytest.mark.parametrize("strata", [None, "region"])
def test_domain_covariance_matches_delete_one_jackknife(strata):
    rows = draw_rows()
    in_domain, labels = (
        rows.village < 17,
        rows.region if strata else 0 * rows.region,
    )
    expected, estimate = np.zeros((4, 4)), compute_ratios(rows, rows.w * in_domain)
    for village in range(20):
        in_stratum = labels == labels[rows.village == village].iloc[0]
        size = rows.village[in_stratum].nunique()
        factors = np.where(in_stratum, size / (size - 1), 1) * (rows.village != village)
        deviation = np.subtract(compute_ratios(rows, rows.w * in_domain * factors), estimate)
        expected += (size - 1) / size * np.outer(deviation, deviation)
    options = {"weights": "w", "cluster": "village", "strata": strata, "subset": "village < 17"}
    actual = get_audit_sample(rows, **options).estimate
    (tn, fp), (fn, tp) = actual.shares
    gradients = np.zeros((4, 12))
    gradients[0, 2:4], gradients[3, 4] = 1, 1
    gradients[1, :2] = np.array([-fp, tn]) / (tn + fp) ** 2
    gradients[2, 2:4] = np.array([-tp, fn]) / (fn + tp) ** 2
    size = 3 if strata else 4  # with strata, the rate of cases is post-stratified
    covariance = gradients @ actual.design.covariance @ gradients.T
    np.testing.assert_allclose(covariance[:size, :size], expected[:size, :size], rtol=1e-9)


def test_audit_rates_match_the_variance_of_repeated_samples():
    rng, rates, variances = np.random.default_rng(0), [], []
    for _ in range(400):
        sex = rng.integers(2, size=600)
        t, r = rng.integers(2, size=(2, 600))
        truth = rng.random(600) < 0.1 + 0.7 * sex
        gold = np.where(rng.random(600) < 0.9 - 0.6 * sex, truth, np.nan)
        frame = pd.DataFrame({"t": t, "r": r, "gold": gold, "sex": sex})
        estimate = get_audit_sample(frame, verified_by="sex").estimate
        rates.append(estimate.case_rates[:4])
        variances.append(estimate.design.covariance.diagonal()[4:8])
    assert np.mean(rates) == pytest.approx(0.45, abs=0.005)
    assert np.mean(variances) == pytest.approx(np.var(rates), rel=0.1)


@pytest.mark.parametrize("options", [{}, DESIGNS[6], DESIGNS[7]], ids=str)
def test_variances_of_many_levels_match_merged_table(options):
    table = build_cross_table(ROCModel(draw_rows("rt"), S, **options))
    starts = np.array([0, 200, 450])
    merged = table.merge_levels(starts).estimate
    np.testing.assert_allclose(np.add.reduceat(table.estimate.shares, starts, 1), merged.shares)
    gradients = np.random.default_rng(0).normal(size=(5, 6))
    widths = np.diff(starts, append=table.level_count)
    np.testing.assert_allclose(
        table.estimate.design.covariance(gradients.repeat(np.tile(widths, 2), axis=1)),
        (gradients @ merged.design.covariance * gradients).sum(1),
    )


def test_shares_of_five_levels_maximise_the_likelihood():
    rows = draw_rows("rt")
    rows["score"] = rows.score.round().clip(-1, 3) + 1
    estimate = build_cross_table(ROCModel(rows, S)).estimate
    r, level = np.indices((2, 5)).reshape(2, -1)
    is_compatible = (rows.r.to_numpy()[:, None] != 1 - r) & ~(
        abs(rows.score.to_numpy()[:, None] - level) > 0
    )
    expected = 1.0 * (estimate.counts.ravel() > 0)
    for _ in range(200):  # expectation-maximisation
        expected = (is_compatible * expected / (is_compatible @ expected)[:, None]).mean(0)
    np.testing.assert_allclose(estimate.shares.ravel(), expected, rtol=1e-9)
    assert estimate.design is None
    assert (
        estimate.unverified.tolist()
        == rows.score[rows.r.isna()].value_counts().sort_index().tolist()
    )
    assert (
        estimate.unindexed.tolist()
        == rows.r[rows.score.isna()].value_counts().sort_index().tolist()
    )


def test_row_shares_are_size_biased_mean_weights():
    model = DilationModel.from_counts(tp=20, fp=80, fn=0, tn=4, unverified_negative=896, s=S)
    estimate = model._keyed_tables.tables[()].sample.estimate
    np.testing.assert_allclose(1000 * estimate.row_shares, [[225, 1], [225, 1]])
    rows = draw_rows()
    weights = 10 - 9 * rows.r
    expected = np.array([[10, 10], [1, 1]]) / weights.sum()
    np.testing.assert_allclose(get_sample(rows, weights=weights).estimate.row_shares, expected)
    expected = (rows.w**3).sum() / (rows.w**2).sum() / rows.w.sum()
    np.testing.assert_allclose(get_sample(rows, weights="w").estimate.row_shares, expected)
