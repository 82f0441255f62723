"""The tests of a score's thresholds use the true labels of an audit."""

import numpy as np
import pandas as pd

from dilstat import ROCModel


def test_true_labels_resolve_a_dilation():
    rng = np.random.default_rng(0)
    truth = rng.random(400) < 0.5
    reference = truth ^ (rng.random(400) < 0.4)
    rows = pd.DataFrame({"grade": truth + rng.integers(2, size=400), "r": reference})
    rows["gold"] = np.where(np.arange(400) % 2, truth, np.nan)
    plain, audited = (
        ROCModel.from_formula("grade ~ r", rows, (0.6, 0.6), truth=name).fit()
        for name in (None, "gold")
    )
    assert plain.pvalue > 0.05
    assert audited.pvalue < 1e-6
    assert audited.curve()["pvalue"].min() == audited.pvalue
