"""The shares and their covariance, against direct calculations on the rows."""

import numpy as np
import pandas as pd
import pytest
from statsmodels.regression.linear_model import WLS

from dilstat import DilationModel


def draw_rows(seed, n=300):
    rng = np.random.default_rng(seed)
    cell = rng.choice(4, n, p=[0.4, 0.1, 0.2, 0.3])
    return pd.DataFrame(
        {
            "t": 1.0 * (cell < 2),
            "r": 1.0 - cell % 2,
            "w": rng.lognormal(size=n),
            "village": rng.integers(12, size=n),
            "region": rng.integers(3, size=n),
            "sex": rng.choice(["f", "m"], n),
            "uniform": rng.random(n),
        }
    )


def get_design(rows, **options):
    return DilationModel(rows, (1, 1), **options)._keyed_tables.tables[()].sample.design


def build_compatible_cell_mask(rows):
    """Return whether each row is compatible with each cell, in shape (rows, 4)."""
    t, r = rows.t.to_numpy()[:, None], rows.r.to_numpy()[:, None]
    return (t != [0, 0, 1, 1]) & (r != [0, 1, 0, 1])


def compute_expected_moments(rows, domain, classes, units):
    """Return the shares and their covariance, with unit scores by complex-step differentiation."""
    cells, weights = build_compatible_cell_mask(rows), rows.w.to_numpy() * domain
    covariance = np.zeros((4, 4))
    for region in set(rows.region):
        scores = []
        for unit in set(units[rows.region == region]):
            complex_step = 1e-20j * ((units == unit) & (rows.region == region)).to_numpy()
            totals = sum(
                estimate_totals_by_em(
                    cells[classes == k], (weights * (1 + complex_step))[classes == k]
                )
                for k in set(classes)
            )
            scores.append((totals / totals.sum()).imag * 1e20)
        z = np.array(scores)
        covariance += len(z) * np.cov(z.T) if len(z) > 1 else np.outer(z, z)
    return (totals / totals.sum()).real, covariance


def estimate_totals_by_em(cells, weights):
    """Return the cell totals by expectation-maximisation, given each row's compatible `cells`."""
    estimate = np.ones(4)
    for _ in range(1 if (cells.sum(1) == 1).all() else 120):
        estimate = weights @ (cells * estimate / (cells @ estimate)[:, None])
    return estimate


@pytest.mark.parametrize("seed", range(3))
def test_cluster_covariance_matches_statsmodels(seed):
    rows = draw_rows(seed)
    design = get_design(rows, weights="w", cluster="village")
    for contrast in np.random.default_rng(seed).normal(size=(10, 4)):
        fit = WLS(
            build_compatible_cell_mask(rows) @ contrast, np.ones(len(rows)), rows.w.to_numpy()
        ).fit(cov_type="cluster", cov_kwds={"groups": rows.village})
        assert contrast @ design.shares == pytest.approx(fit.params[0])
        assert contrast @ design.covariance @ contrast == pytest.approx(fit.bse[0] ** 2, rel=1e-10)


@pytest.mark.parametrize("cluster", [None, "village"])
def test_domain_covariance_counts_outside_units_and_singleton_strata(cluster):
    rows = draw_rows(1)
    rows.loc[0, ["region", "village"]] = 7, 0
    domain, units = rows.village < 7, rows.village if cluster else rows.index.to_series()
    shares, covariance = compute_expected_moments(
        rows, domain.to_numpy(), np.zeros(len(rows)), units
    )
    options = {"weights": "w", "strata": "region", "cluster": cluster}
    grouped = (
        DilationModel(rows, (1, 1), by=domain, **options)._keyed_tables.tables[True].sample.design
    )
    dropped = get_design(rows.assign(r=rows.r.where(domain)), missing="drop", **options)
    outside = rows.assign(t=rows.t.where(domain, 9))  # its labels do not matter
    for design in grouped, dropped, get_design(outside, subset="village < 7", **options):
        np.testing.assert_allclose(design.shares, shares)
        np.testing.assert_allclose(design.covariance, covariance, rtol=1e-9)


@pytest.mark.parametrize("cluster", [None, "village"])
@pytest.mark.parametrize("has_missing_index", [False, True])
def test_missing_results_are_adjusted_within_strata_and_covariates(cluster, has_missing_index):
    rows = draw_rows(2, n=300 if cluster else 160)
    rows["region"] %= 2
    rows["r"] = rows.r.where(rows.uniform > 0.15 + 0.25 * (rows.t == 0))
    rows["t"] = rows.t.where(rows.uniform < 1 - 0.12 * has_missing_index)
    classes = (rows.region.astype(str) + rows.sex).to_numpy()
    units = rows.village if cluster else rows.index.to_series()
    shares, covariance = compute_expected_moments(rows, 1, classes, units)
    design = get_design(rows, weights="w", strata="region", cluster=cluster, verified_by="sex")
    np.testing.assert_allclose(design.shares, shares, rtol=1e-8)
    np.testing.assert_allclose(design.covariance, covariance, rtol=1e-7)


def test_equal_weights_and_singleton_clusters_give_multinomial_covariance():
    rows = draw_rows(0).assign(w=2.5)
    n, p = len(rows), build_compatible_cell_mask(rows).mean(0)
    for design in get_design(rows, weights="w"), get_design(rows, cluster=np.arange(n)):
        np.testing.assert_allclose(design.covariance, (np.diag(p) - np.outer(p, p)) / (n - 1))
        assert (design.unit_count, design.effective_unit_count) == (n, pytest.approx(n))
