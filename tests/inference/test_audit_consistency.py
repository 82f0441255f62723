"""Properties of audits on seeded random tables, and agreement with DilationModel."""

import numpy as np
import pandas as pd
import pytest

from dilstat import AuditModel, DilationModel, NotEstimableError, Reference
from dilstat.identification.measures import NULL_VALUES
from dilstat.tables.axes import CELL_NAMES

pytestmark = pytest.mark.filterwarnings("ignore::dilstat.DilstatWarning")

REFERENCES = {
    "point": (0.95, 0.9),
    "ranges": ((0.9, 0.97), (0.85, 0.95)),
    "validation": Reference.from_validation(tp=45, fn=5, tn=76, fp=4),
    "segment": Reference.segment((0.9, 0.95), (0.97, 0.85)),
    "disk": Reference.disk((0.93, 0.9), 0.03),
}


def assert_same_results(audit, dilation):
    assert (audit.verdict, audit.reason) == (dilation.verdict, dilation.reason)
    assert audit.pvalue == pytest.approx(dilation.pvalue, rel=1e-6, abs=0, nan_ok=True)
    np.testing.assert_allclose(audit.bounds("all"), dilation.bounds("all"), atol=1e-6)
    for alpha in (None, 0.2):
        intervals = (each.conf_int(alpha, measures="all") for each in (audit, dilation))
        np.testing.assert_allclose(*intervals, atol=1e-6)


@pytest.mark.parametrize(
    ("counts", "kinds"),
    [
        ((113, 25, 21, 120), ("point", "disk")),
        ((40, 30, 22, 60), ("ranges", "validation")),
        ((5, 30, 28, 9), ("point", "segment")),
        ((2, 9, 2, 87), ("ranges", "validation")),
        ((1, 50, 1, 900), tuple(REFERENCES)),
    ],
)
def test_counts_without_labels_match_dilation_model(counts, kinds):
    cells = dict(zip(CELL_NAMES, counts, strict=True))
    for s in map(REFERENCES.get, kinds):
        audit = AuditModel.from_counts(**cells, s=s).fit()
        assert_same_results(audit, DilationModel.from_counts(**cells, s=s).fit())
        assert audit.verdict in audit.summary().as_text()


@pytest.mark.parametrize("kind", ["point", "ranges", "validation"])
@pytest.mark.parametrize(
    "options",
    [
        {"r": "partial_r"},
        {"t": "partial_t", "r": "partial_r"},
        {"r": "partial_r", "verified_by": "site"},
        {"weights": "w"},
        {"cluster": "village"},
        {"cluster": "site"},
        {"r": "partial_r", "weights": "w", "strata": "site", "cluster": "village"},
    ],
    ids=lambda options: "-".join(options),
)
def test_designs_without_labels_match_dilation_model(options, kind):
    rng, row_count = np.random.default_rng(0), 600
    village = np.arange(row_count) % 30
    truth = rng.random(row_count) < rng.beta(4, 6, 30)[village]
    t, r = (1.0 * (truth ^ (rng.random(row_count) < rate)) for rate in (0.3, 0.07))
    rows = pd.DataFrame({"t": t, "r": r, "village": village, "site": village % 3})
    rows["w"] = rng.lognormal(0, 0.5, row_count)
    rows["partial_r"] = rows["r"].where(rng.random(row_count) < 0.5 + 0.4 * t)
    rows["partial_t"] = rows["t"].where(rng.random(row_count) < 0.9)
    models = (model(rows, REFERENCES[kind], **options) for model in (AuditModel, DilationModel))
    assert_same_results(*(model.fit() for model in models))


def draw_audit(rng):
    """Return a model of a small, sparse or huge table, whose s need not fit it."""
    row_count = rng.choice([3, 10, 40, 300, 10**5, 10**8, 10**14])
    rows = rng.multinomial(row_count, rng.dirichlet(np.full(6, rng.choice([0.2, 2]))))
    rows[4:] *= rng.random() < 0.3
    rows[rng.integers(4)] += 1
    audited = np.minimum(rows, rng.choice([0, 1, 5, 40, row_count], 6))
    rates = rng.choice([0, 0.1, 0.5], 6)
    cases = rng.binomial(audited, np.where([1, 0, 1, 0, 1, 0], 1 - rates, rates))
    names = (*CELL_NAMES, "unverified_positive", "unverified_negative")
    rows, audited, cases = (
        dict(zip(names, n.tolist(), strict=True)) for n in (rows, audited, cases)
    )
    references = [None, (1, 1), ((0.55, 1), (0.55, 1)), *list(REFERENCES.values())[:3]]
    s = references[rng.integers(len(references))]
    return AuditModel.from_counts(**rows, audited=audited, cases=cases, s=s)


@pytest.mark.parametrize("seed", range(60))
def test_random_audit_intervals_nest_and_agree_with_pvalue(seed):
    model = draw_audit(np.random.default_rng(seed))
    try:
        result = model.fit()
    except NotEstimableError:
        assert not (model.counts["audited"].any())
        return
    assert result.verdict in result.summary().as_text()
    if result.verdict == "incompatible":
        return
    bounds = result.bounds("all")[["lower", "upper"]].to_numpy()
    wide, narrow = (result.conf_int(alpha, measures="all") for alpha in (0.05, 0.3))
    assert wide.notna().all(axis=None) and 0 < result.pvalue <= 1
    assert wide.loc[["sensitivity", "ppv", "prevalence"]].stack().between(0, 1).all()
    for outer, inner in ((wide, narrow), (narrow, bounds)):
        outer, inner = np.arctan(np.asarray(outer)), np.arctan(np.asarray(inner))
        assert not ((outer - inner) * [1, -1] > 1e-3).any()
    for intervals, alpha in ((wide, 0.05), (narrow, 0.3)):
        for name, null in NULL_VALUES.items():
            lower, upper = intervals.loc[name]
            assert (lower <= null <= upper) == (result.pvalue > alpha)


@pytest.mark.parametrize("s", [None, REFERENCES["ranges"]], ids=["none", "ranges"])
def test_groups_match_audits_fitted_alone(s):
    rng, row_count = np.random.default_rng(0), 1200
    truth = rng.random(row_count) < 0.4
    t, r = (1 * (truth ^ (rng.random(row_count) < rate)) for rate in (0.2, 0.08))
    group = np.arange(row_count) % 4
    is_audited = (rng.random(row_count) < 0.3) & ((t != r) | (group < 2))
    rows = pd.DataFrame({"t": t, "r": r, "group": group, "y": np.where(is_audited, truth, np.nan)})
    results = AuditModel.from_formula("t ~ r | group", rows, s=s, truth="y").fit()
    results.conf_int()  # solves all groups in one batch
    for key, result in results.items():
        alone = AuditModel.from_formula("t ~ r", rows[group == key], s=s, truth="y").fit()
        np.testing.assert_allclose(result.conf_int(), alone.conf_int(), atol=1e-6)
        np.testing.assert_allclose(result.bounds(), alone.bounds(), atol=1e-6)
        assert result.pvalue == pytest.approx(alone.pvalue, rel=1e-6)
