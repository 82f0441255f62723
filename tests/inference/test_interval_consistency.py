"""DilationModel's intervals: reference values, invariances, and agreement of the solver's paths."""

import duckdb
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

from dilstat import DilationModel, Reference, ROCModel, datasets
from dilstat.assumptions.constraints import Assumptions
from dilstat.identification.latent import build_test_targets
from dilstat.identification.measures import ALL_MEASURES, compute_measure_terms, evaluate_measures
from dilstat.inference.profile.intervals import LimitSearch, compute_intervals
from dilstat.sampling.estimate import TableEstimate

pytestmark = pytest.mark.filterwarnings("ignore::dilstat.DilstatWarning")

# Each s, and the same s after the positive and negative labels are swapped.
REFERENCES = {
    "point": ((1, 0.9), (0.9, 1)),
    "ranges": (((0.95, 1), (0.9, 0.97)), ((0.9, 0.97), (0.95, 1))),
    "segment": (Reference.segment((0.95, 1), (1, 0.9)), Reference.segment((1, 0.95), (0.9, 1))),
    "disk": (Reference.disk((0.95, 0.9), 0.03), Reference.disk((0.9, 0.95), 0.03)),
    "validation": (
        Reference.from_validation(tp=93, fn=7, tn=57, fp=3),
        Reference.from_validation(tn=93, fp=7, tp=57, fn=3),
    ),
}
DESIGNS = {
    "random": {},
    "clusters": {"cluster": "unit"},
    "weights": {"weights": "w"},
    "survey": {"cluster": "unit", "weights": "w", "strata": "stratum"},
    "case-control": {"case_control_prevalence": 0.5},
    "prevalence range": {"case_control_prevalence": (0.3, 0.7)},
    "unverified": {"r": "partial"},
}
SWAPPED_MEASURES = {"sensitivity": "specificity", "specificity": "sensitivity"}
SWAPPED_MEASURES |= {"ppv": "npv", "npv": "ppv"}
SWAPPED_MEASURES |= {name: name for name in ("youden", "accuracy", "mcc", "kappa")}


def simulate_rows(row_count=300):
    rng = np.random.default_rng(0)
    unit = rng.integers(20, size=row_count)
    r = rng.random(row_count) < rng.uniform(0.2, 0.6, 20)[unit]
    t = r ^ (rng.random(row_count) < 0.2)
    partial = np.where(rng.random(row_count) < 0.5 + 0.4 * t, r, np.nan)
    columns = {"t": 1 * t, "r": 1 * r, "partial": partial, "unit": unit, "stratum": unit % 2}
    return pd.DataFrame(columns | {"w": rng.uniform(1, 4, row_count)})


ROWS = simulate_rows()


@pytest.mark.parametrize(
    ("name", "s", "expected"),
    [("Ai2020", (1, 0.9), [0.8530, 0.9800]), ("Cecil1996", (1, 1), [0.6816, 0.9249])],
)
def test_reference_intervals(name, s, expected):
    result = DilationModel(getattr(datasets, name).load_pandas(), s).fit()
    np.testing.assert_allclose(result.conf_int().loc["sensitivity"], expected, atol=0.001)


def test_youden_upper_bound_over_ranges_matches_auc_bound():
    rows = pd.DataFrame({"t": [1, 0, 0], "r": [0, 1, 0], "n": [500, 300, 3200]})
    s = Reference(sensitivity=(0.85, 0.99), specificity=(0.9, 1))
    youden = DilationModel(rows, s, freq_weights="n").fit().bounds().loc["youden", "upper"]
    auc = ROCModel(rows, s, score="t", freq_weights="n").fit().bounds().loc["auc", "upper"]
    assert (youden, 2 * auc - 1) == pytest.approx((0.027, 0.027), abs=0.001)


@pytest.mark.parametrize("design", DESIGNS)
@pytest.mark.parametrize("reference", REFERENCES)
def test_intervals_are_invariant_to_label_swap_and_weight_scale(design, reference):
    swapped = ROWS.assign(w=1e6 * ROWS["w"], **(1 - ROWS[["t", "r", "partial"]]))
    expected, actual = (
        DilationModel(rows, s, **DESIGNS[design]).fit()
        for rows, s in zip((ROWS, swapped), REFERENCES[reference], strict=True)
    )
    np.testing.assert_allclose(
        actual.conf_int(measures=list(SWAPPED_MEASURES.values())),
        expected.conf_int(measures=list(SWAPPED_MEASURES)),
        atol=0.001,
    )
    assert np.log(actual.pvalue) == pytest.approx(np.log(expected.pvalue), rel=0.01)


@pytest.mark.parametrize("design", DESIGNS)
def test_intervals_are_equal_for_every_frame_library(design):
    def compute_intervals(frame):
        return DilationModel(frame, (0.95, 0.9), **DESIGNS[design]).fit().conf_int()

    expected, rows = compute_intervals(ROWS), ROWS[::-1].reset_index(drop=True)
    frames = pl.from_pandas(rows), pl.from_pandas(rows).lazy(), pa.table(rows), duckdb.from_df(rows)
    for frame in (*frames, rows.to_dict("list")):
        np.testing.assert_allclose(compute_intervals(frame), expected, atol=1e-6)


@pytest.mark.parametrize("measure", ["sensitivity", "npv", "youden", "f1"])
@pytest.mark.parametrize("s", [(1, 1), (1, 0.9), (0.95, 0.9)])
def test_linearized_limits_match_interior_point_solver(measure, s):
    rng = np.random.default_rng(0)
    counts = rng.multinomial(rng.choice([200, 2000, 10**6], 12), rng.dirichlet([9, 3, 3, 9], 12))
    tables = [TableEstimate.from_counts(each.reshape(2, 2)) for each in counts]
    assumptions = [Assumptions(np.column_stack([s, s])[None].astype(float))] * len(tables)
    central_starts = np.tile(np.arange(5)[:, None] == 0, (len(tables), 1, 1, 2))
    targets = build_test_targets((measure,))
    linearized, general = (
        LimitSearch(tables, assumptions, targets, central_starts, flag).compute_limits(0.05)[
            :, 0, 0
        ]
        for flag in (True, False)
    )
    has_converged = ~np.isnan(linearized)
    assert has_converged.mean() > 0.8
    np.testing.assert_allclose(linearized[has_converged], general[has_converged], atol=0.001)


def test_measures_equal_their_quadratic_forms():
    tp, fp, fn, tn = np.random.default_rng(0).dirichlet(np.ones(4), 50).T
    a, b, c = compute_measure_terms(tp, fp, fn, tn).swapaxes(0, 1)
    expected = evaluate_measures(tn / (tn + fp), tp / (tp + fn), tp + fn)
    assert len(expected) == len(ALL_MEASURES)
    np.testing.assert_allclose(a / np.sqrt(b * c), expected, rtol=1e-9)


@pytest.mark.parametrize("counts", [(21, 0, 1, 16), (230, 25, 14, 131), (9000, 900, 800, 5000)])
def test_union_limits_are_the_hull_of_separately_solved_scenarios(counts):
    table = TableEstimate.from_counts(np.reshape(counts, (2, 2)))
    union = Assumptions.from_reference(Reference.polygon([(0.9, 0.85), (1, 0.8), (1, 1)]))
    targets = build_test_targets(("sensitivity", "youden", "lr_positive"))
    points = [Assumptions(accuracy[None]) for accuracy in union.accuracy]
    separate = compute_intervals([table] * len(points), points, targets, 0.05)
    expected = np.column_stack([separate[..., 0].min(0), separate[..., 1].max(0)])
    actual = compute_intervals([table], [union], targets, 0.05)[0]
    np.testing.assert_allclose(actual, expected, rtol=1e-4, atol=1e-4)


def test_batched_likelihood_ratio_limit_with_an_empty_cell_matches_one_table():
    table = TableEstimate.from_counts(np.array([[21, 0], [1, 16]]))
    point = Assumptions(np.array([[[1.0, 1.0], [0.9, 0.9]]]))
    targets = build_test_targets(("lr_positive",))
    alone, batched = (compute_intervals([table] * n, [point] * n, targets, 0.05) for n in (1, 16))
    np.testing.assert_allclose(batched[0], alone[0], rtol=1e-4)
