import numpy as np
import pytest
from scipy.stats import binom, gamma

from dilstat import DilationModel
from dilstat.numerics.distributions import compute_clopper_pearson


@pytest.mark.parametrize("n", [1e9, 1e12, 1e15])
@pytest.mark.parametrize("count", [999, 1000, 1001])
def test_clopper_pearson_matches_poisson_limits_for_rare_count(count, n):
    expected = gamma.ppf(1.25e-6, count), gamma.isf(1.25e-6, count + 1)
    assert np.array(compute_clopper_pearson(count, n, 2.5e-6)) * n == pytest.approx(
        expected, rel=1e-6
    )


@pytest.mark.parametrize(("count", "n"), [(1, 10), (9, 10), (1000, 10**9), (10**9 - 1000, 10**9)])
def test_clopper_pearson_limits_have_nominal_tails(count, n):
    low, high = compute_clopper_pearson(count, n, 0.01)
    tails = binom.sf(count - 1, n, low), binom.cdf(count, n, high)
    assert tails == pytest.approx((0.005, 0.005), rel=1e-5)


@pytest.mark.parametrize(
    ("counts", "max_pvalue"), [((2, 3, 3, 100_000), 2.1e-5), ((1, 0, 0, 10**15), 1e-9)]
)
def test_rare_concordant_cell_is_informative(counts, max_pvalue):
    result = DilationModel([counts[:2], counts[2:]], (1, 0.9), layout="textbook").fit()
    assert result.pvalue < max_pvalue
    assert "informative" in result.summary().as_text()
