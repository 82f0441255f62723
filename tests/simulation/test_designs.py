import numpy as np
import pytest

from dilstat import DilationModel, Reference
from dilstat.simulation import Design, paper_designs

S = (0.9, 0.9)
SYMMETRIC = {"tp": 0.35, "fp": 0.15, "fn": 0.15, "tn": 0.35}


def test_paper_designs_match_published_shares():
    diagonals = [design.table.loc[1, 1] for design in paper_designs().values()]
    assert diagonals == pytest.approx([0.25, 0.30, 0.31, 0.35, 0.40])


def test_counts_become_shares_in_the_papers_layout():
    table = Design(tp=4, fp=3, fn=2, tn=1, s=S).table
    assert table.to_numpy().tolist() == [[0.1, 0.2], [0.3, 0.4]]


@pytest.mark.filterwarnings("ignore::dilstat.DilstatWarning")
@pytest.mark.parametrize("agreement", [-1, -0.4, 0, 0.5, 1])
def test_the_accuracy_that_built_a_design_is_recovered(agreement):
    rng = np.random.default_rng(0)
    for sensitivity, specificity, prevalence in rng.uniform(0.2, 0.95, (5, 3)):
        theta = {"sensitivity": sensitivity, "specificity": specificity}
        s = (0.95, 0.8)
        design = Design.from_accuracy(**theta, prevalence=prevalence, s=s, agreement=agreement)
        counts = (design.table * 1e10).round().astype("int64")
        dependence = "independent" if agreement == 0 else None
        result = DilationModel(counts, s, dependence=dependence).fit("bcs")
        assert result.prevalence == pytest.approx(prevalence)
        assert result.identified_set.contains(**theta)


def test_full_agreement_with_an_equal_reference_is_a_copy_of_it():
    options = {"sensitivity": 0.9, "specificity": 0.9, "prevalence": 0.3, "s": S}
    assert Design.from_accuracy(**options, agreement=1).shares == pytest.approx((0.34, 0, 0, 0.66))
    assert Design.from_accuracy(**options, agreement=-1).shares == pytest.approx(
        (0.24, 0.1, 0.1, 0.56)
    )


@pytest.mark.parametrize(
    ("options", "truth"),
    [
        ({}, "informative"),
        ({"tp": 0.15, "fp": 0.35, "fn": 0.35, "tn": 0.15}, "inverted"),
        ({"assumed": Reference(sensitivity=(0.7, 0.9), specificity=(0.7, 0.9))}, "dilation"),
        ({"assumed": (0.99, 0.4)}, "incompatible"),
        ({"tp": 1, "fp": 1, "fn": 1, "tn": 1, "s": (1, 1)}, "independent"),
    ],
)
def test_truth_follows_the_analysts_assumptions(options, truth):
    assert Design(**{**SYMMETRIC, "s": S, **options}).truth == truth


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"tp": 0.45}, "sum to 1.1"),
        ({"tp": -0.1}, "tp must be"),
        ({"fn": float("nan")}, "fn must be"),
        ({"tn": "0.35"}, "tn must be"),
        (dict.fromkeys(SYMMETRIC, 0), "sum to 0"),
        ({"s": (0.99, 0.4)}, "No population"),
        ({"s": ((0.8, 0.9), 0.9)}, "one point"),
        ({"dependence": "some"}, "dependence"),
    ],
)
def test_invalid_design_raises_value_error(options, message):
    with pytest.raises(ValueError, match=message):
        Design(**{**SYMMETRIC, "s": S, **options})


@pytest.mark.parametrize("name", ["sensitivity", "specificity", "prevalence", "agreement"])
def test_percentage_raises_value_error(name):
    options = {"sensitivity": 0.8, "specificity": 0.8, "prevalence": 0.3, name: 80}
    with pytest.raises(ValueError, match=f"{name} must be"):
        Design.from_accuracy(**options, s=S)
