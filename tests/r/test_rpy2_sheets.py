"""Sheets of studies that arrive as R data frames through rpy2."""

import pytest

from dilstat import DilationModel
from dilstat.r import from_r, to_r

SHEET = """data.frame(
    author = rep(c('Ames', 'Bose', 'Cole'), each = 2),
    tp = c(45, 40, 70, 61, 28, 25), n1 = rep(c(50L, 80L, 30L), each = 2),
    fp = c(30, 18, 44, 25, 21, 13), n2 = rep(c(100L, 120L, 60L), each = 2)
)"""
SUMS = [[85, 48, 15, 152], [131, 69, 29, 171], [53, 34, 7, 86]]


def fit_sheet(frame):
    return DilationModel.from_studies(frame, (1, 1), positives="n1", negatives="n2").fit("lr")


@pytest.mark.parametrize(
    "code",
    [
        "d[5:1]",
        "do.call(rbind, split(d, d$author))",
        "do.call(rbind, split(d[-1], d$author))",
        "transform(d, author = factor(replace(author, c(2, 4, 6), NA)))",
        "{d$papers <- d$citation <- lapply(1:6, seq_len); d}",
    ],
)
def test_repeated_articles_raise_value_error(r, code):
    results = fit_sheet(r(f"local({{d <- {SHEET}; {code}}})"))
    with pytest.raises(ValueError, match="comes from Ames; Bose; Cole"):
        results.pool()
    assert results.pool(repeats="sum").counts.to_numpy().tolist() == SUMS


def test_repeats_and_invalid_counts_survive_a_round_trip(r):
    frame = r(f"transform({SHEET}, tp = replace(tp, 1, '45*'))")
    results = from_r(to_r(fit_sheet(frame)))
    with pytest.raises(ValueError, match=r"got '45\*'"):
        results.pool()
    with pytest.raises(ValueError, match="comes from Bose; Cole"):
        results.pool(invalid="drop")
