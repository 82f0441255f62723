import numpy as np
import pytest

from dilstat import AuditModel, DilationModel, Reference
from tests.reference.audit import RATIOS, compute_linear_bounds

CELLS = ("tp", "fp", "fn", "tn")


def fit_counts(rows, audited=None, cases=None, s=None):
    counts = dict(zip(CELLS, rows, strict=True))
    return AuditModel.from_counts(**counts, audited=audited, cases=cases, s=s).fit()


def test_full_audit_gives_true_table():
    rows = (3075, 1619, 1619, 43687)  # one class of CIFAR-10N (Wei et al. 2022)
    result = fit_counts(rows, rows, (2950, 739, 765, 546))
    assert result.estimates()["sensitivity"] == pytest.approx(0.7378)
    assert result.estimates()["specificity"] == pytest.approx(1 - 1005 / 45000)
    assert result.prevalence == pytest.approx(0.1)
    assert result.reference_accuracy()["estimate"].tolist() == pytest.approx(
        [0.743, 1 - 979 / 45000]
    )


@pytest.mark.parametrize("seed", range(12))
def test_bounds_match_linear_program(seed):
    rng = np.random.default_rng(seed)
    rows = 20 * rng.multinomial(200, rng.dirichlet([6, 2, 2, 8])) + 20
    rates = rng.binomial(20, [0.9, 0.3, 0.7, 0.1]) / 20
    is_audited = rng.random(4) < 0.5
    is_audited[seed % 4] = True
    cases, non_cases = rows * rates, rows * (1 - rates)
    true_accuracy = np.array(
        [non_cases[[1, 3]].sum() / non_cases.sum(), cases[[0, 2]].sum() / cases.sum()]
    )
    ranges = [
        [(0, 1)] * 2,
        np.c_[true_accuracy, true_accuracy],
        (true_accuracy[:, None] + [-0.04, 0.07]).clip(0, 1),
    ][seed % 3]
    s = Reference(specificity=ranges[0], sensitivity=ranges[1]) if seed % 3 else None
    bounds = fit_counts(rows, 20 * is_audited, np.round(20 * rates * is_audited), s).bounds("all")
    for name, forms in RATIOS.items():
        expected = compute_linear_bounds(
            *forms, rows / rows.sum(), np.where(is_audited, rates, np.nan), ranges
        )
        assert bounds.loc[name, ["lower", "upper"]].tolist() == pytest.approx(expected, abs=1e-7)


@pytest.mark.parametrize(
    ("rows", "s"),
    [
        ((113, 25, 21, 120), (0.95, 0.9)),
        ((113, 25, 21, 120), ((0.8, 0.95), (0.75, 0.9))),
        ((580, 308, 21, 305), (1, (0.7, 0.95))),
        ((30, 60, 70, 90), ((0.8, 0.95), (0.75, 0.9))),
    ],
)
def test_bounds_without_audit_match_dilation_model(rows, s):
    counts = dict(zip(CELLS, rows, strict=True))
    expected = DilationModel.from_counts(**counts, s=s).fit().bounds("all")
    np.testing.assert_allclose(fit_counts(rows, s=s).bounds("all"), expected)


def test_discordant_resolution_is_a_point_only_with_s():
    # 100 cases and 400 non-cases, of which the reference calls 85 and 4 positive.
    audit = (80, 20, 9, 391), {"fp": 20, "fn": 9}, {"fp": 12, "fn": 7}
    without_s, result = fit_counts(*audit), fit_counts(*audit, s=(0.99, 0.85))
    assert not without_s.is_point and without_s.estimates().isna().all()
    assert without_s.bounds().loc["sensitivity"].tolist()[:2] == pytest.approx([12 / 410, 92 / 99])
    assert result.is_point
    assert result.estimates()[:2].tolist() == pytest.approx([(78 + 12) / 100, 1 - (2 + 8) / 400])


def test_sensitivity_is_unidentified_without_cases():
    result = fit_counts((5, 5, 5, 85), (5, 5, 5, 20), (0, 0, 0, 0))
    assert np.isnan(result.estimates()["sensitivity"])
    assert result.estimates()[["specificity", "ppv", "npv"]].tolist() == pytest.approx([0.9, 0, 1])
    assert result.conf_int().loc["sensitivity"].tolist() == [0, 1]
    assert result.verdict == "independence not rejected"
