"""A collection's batched search for breakdown error rates, against fits at those error rates."""

import pandas as pd

from dilstat import DilationModel, Reference


def test_conclusions_change_at_batched_breakdown_values():
    counts = [[113, 25, 21, 120], [10, 60, 70, 15], [40, 5, 12, 300]]
    studies = pd.DataFrame(counts, columns=["tp", "fp", "fn", "tn"])
    breakdown = DilationModel.from_studies(studies, Reference(error_rate=0.02)).fit().breakdown()

    def fit_study(index, error_rate):
        return DilationModel.from_studies(studies, Reference(error_rate=error_rate)).fit()[index]

    for index, row in enumerate(breakdown.itertuples()):
        for shift in -0.001, 0.001:
            bounds = fit_study(index, row.estimate + shift).bounds().loc["youden"]
            assert (bounds["lower"] * bounds["upper"] > 0) == (shift < 0)
            assert fit_study(index, row.limit + shift).reject == (shift < 0)
