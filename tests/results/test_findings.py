"""The summary of findings."""

import numpy as np
import pytest

from dilstat import DilationModel
from tests.results.examples import get_example

RESULT = DilationModel.from_counts(tp=45, fp=5, fn=5, tn=45, s=(0.9, 0.9)).fit()


def read_limits(cell):
    return [float(text) for text in cell.strip("[]()").split(", ")]


def test_counts_scale_the_bounds_and_intervals():
    frame = RESULT.summary_of_findings([0.2, 0.5], per=500).to_frame()
    # Both accuracies lie in [0.8, 1], among 100 people with the condition and 400 without.
    assert list(frame["Prevalence 20%, Bounds"]) == [
        "[80, 100]",
        "[0, 20]",
        "[320, 400]",
        "[0, 80]",
    ]
    lower, upper = RESULT.conf_int().loc["specificity"]
    actual = read_limits(frame.loc["False positives", "Prevalence 50%, 95% CI"])
    assert actual == [round(250 * (1 - upper)), round(250 * (1 - lower))]


def test_difference_gives_differences_in_counts():
    difference = get_example("paired").difference()
    cells = difference.summary_of_findings(0.1, digits=3).to_frame().iloc[:, 0]
    expected = 100 * difference.bounds("sensitivity").to_numpy()[0, :2]
    np.testing.assert_allclose(read_limits(cells["True positives"]), expected, atol=1e-3)
    np.testing.assert_allclose(read_limits(cells["False negatives"]), -expected[::-1], atol=1e-3)


@pytest.mark.parametrize("name", ["audit", "pooled", "paired", "thresholds", "sweep"])
def test_every_format_has_each_subject(name):
    result = get_example(name)
    table = result.summary_of_findings(0.3)
    for text in table.as_text(), table.as_latex(), table.as_html(), table.as_markdown():
        assert text.count("False negatives") == len(result.bounds("sensitivity"))


def test_invalid_input_raises_value_error():
    with pytest.raises(ValueError, match="needs a sensitivity and a specificity"):
        get_example("roc").summary_of_findings(0.2)
    with pytest.raises(ValueError, match="prevalence"):
        RESULT.summary_of_findings(20)
