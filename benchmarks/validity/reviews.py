"""Coverage and size of pools whose references differ, and of meta-regression."""

from dataclasses import dataclass, replace
from functools import cached_property, partial

import numpy as np
from matplotlib.path import Path
from scipy.optimize import brentq
from scipy.special import expit, logit

from benchmarks.validity.pooling import (
    NEGATIVE,
    OPTIONS,
    ZERO,
    LatentReview,
    Review,
    UselessReview,
    compute_true_bounds,
    is_covered,
    list_reviews,
    make_table,
    simulate_reviews,
)
from benchmarks.validity.rates import ALPHA, compute_coverage, compute_rejection_rate, compute_size
from benchmarks.validity.sampling import compute_error_rate_boundary, fit_tables
from dilstat.assumptions.mixture import combine_references
from dilstat.assumptions.reference import as_reference
from dilstat.fitting import fit_pool
from dilstat.inference.pooling.design import StudyDesign
from dilstat.inference.pooling.inversion import COMPARED_MEASURES
from dilstat.inference.pooling.sroc import compute_summary_regions
from dilstat.tables.sample import Sample

# The (specificity, sensitivity) of ten successive studies.
THREE_REFERENCES = ((1, 0.7),) * 2 + ((0.92, 0.95),) * 2 + ((0.97, 0.85),) * 6
TEN_REFERENCES = tuple((0.9 + 0.01 * index, 0.75 + 0.025 * (3 * index % 10)) for index in range(10))


def fit_design(counts, s, design):
    samples = {str(index): Sample(tuple(row)) for index, row in enumerate(counts.tolist())}
    return fit_pool(samples, s, OPTIONS, design=design)


@dataclass(frozen=True)
class MixedReview(Review):
    """The studies of `base` take the references in `base.s` in turn."""

    base: Review = None

    @classmethod
    def from_review(cls, base):
        return cls(base.medians, base.sd, base.correlations, base.sizes, base.s, base)

    def draw_studies(self, rng, study_count):
        s0, s1 = np.resize(self.s, (study_count, 2)).T
        return self.base.make_shares(self.draw_proportions(rng, study_count), s0, s1), s0, s1

    def draw_pool(self, rng, study_count):
        references = list(map(as_reference, np.resize(self.s, (study_count, 2))))
        counts = self.draw_counts(rng, study_count)
        return fit_design(counts, combine_references(references), StudyDesign(references))

    @cached_property
    def on_boundary(self):
        """The design with the sensitivity at which Youden's median lower bound is 0."""

        def with_sensitivity(value):
            return replace(self, medians=(self.medians[0], value, self.medians[2]))

        root = brentq(lambda x: with_sensitivity(x).median_bounds[2, 0], 0.1, 0.9, xtol=1e-4)
        return with_sensitivity(root)


def list_mixed_reviews():
    """Return the designs by name. Both are null hypotheses of the dilation test."""
    sizes = (100, 600)
    useless = UselessReview((0.3, 0.35, 0.5), (0.7, 0.7, 0), ZERO, sizes, TEN_REFERENCES)
    weak = LatentReview((0.35, 0.6, 0.7), (0.6, 0.5, 0.5), NEGATIVE, sizes, THREE_REFERENCES)
    designs = {
        "Useless, 40 studies": (MixedReview.from_review(useless), 40),
        "Dilation, 40 studies": (MixedReview.from_review(weak).on_boundary, 40),
    }
    return {name: partial(simulate_reviews, *design) for name, design in designs.items()}


def simulate_error_rate_reviews(sample_count, rng):
    """Return the size in reviews of 15 studies, each on the boundary of the null hypothesis."""
    verdicts = []
    for _ in range(sample_count):
        margins = expit(rng.normal(-0.5, 0.4, (15, 2)))
        counts = [rng.multinomial(300, compute_error_rate_boundary(*x, 0.03)) for x in margins]
        verdicts.append(fit_tables(counts, {"error_rate": 0.03}).pool().verdict)
    return [compute_rejection_rate(verdicts)]


def list_set_reviews():
    return list_reviews({"References differ, useless": [8]}) | {
        "Error rate, 15 studies": simulate_error_rate_reviews
    }


def simulate_regression(study_count, sample_count, rng):
    """Return the rates for a cutoff that moves both accuracies, and a setting that does nothing."""
    s = 0.97, 0.9
    base = Review((0.3, 0.8, 0.85), (0.6, 0.6, 0.5), NEGATIVE, (50, 500), s)
    slopes, cutoffs = np.array([[0], [-0.5], [0.6]]), np.linspace(-1.5, 1.5, study_count)
    covariates = {"cutoff": cutoffs.tolist(), "setting": ["a", "b"] * (study_count // 2)}
    reference = as_reference(s)
    target = {"cutoff": 1, "setting": "b"}
    design = StudyDesign(
        [reference] * study_count, "cutoff + setting", covariates, target, reference
    )

    def draw_proportions(x):
        return expit(logit(base.draw_proportions(rng, len(x))) + slopes * x)

    population = draw_proportions(np.ones(100_001))
    expected = np.median(compute_true_bounds(make_table(*population), *s), axis=-1)
    roc_points = np.column_stack([1 - population[2], population[1]])
    rejected, covered = [], []
    for _ in range(sample_count):
        sizes = np.exp(rng.uniform(*np.log(base.sizes), study_count)).astype(int)
        counts = rng.multinomial(sizes, make_table(*draw_proportions(cutoffs)))
        pool = fit_design(counts, reference, design)
        lower, upper = pool.coefficients[:, 1, 2:4].T
        confidence, prediction = map(Path, compute_summary_regions(pool.estimates, ALPHA))
        is_slope_covered = (lower <= slopes[:, 0]) & (slopes[:, 0] <= upper)
        is_bound_covered = is_covered(pool.compute_intervals()[:3], expected)
        rejected.append(pool.term_tests[1, 1:, 2] <= ALPHA)
        covered.append(
            {
                "sensitivity's slope": is_slope_covered[1],
                "specificity's slope": is_slope_covered[2],
                "confidence region": confidence.contains_point(np.median(roc_points, axis=0)),
                "prediction region": prediction.contains_points(roc_points[:200]).mean(),
                **dict(zip(COMPARED_MEASURES, is_bound_covered, strict=True)),
            }
        )
    sizes = zip(np.transpose(rejected), ("sensitivity", "specificity", "both"), strict=True)
    return [
        *(compute_coverage([x[name] for x in covered], "Coverage", name) for name in covered[0]),
        *(compute_size(is_rejected, measure=name) for is_rejected, name in sizes),
    ]


def list_regression_designs():
    return {"10 studies": partial(simulate_regression, 10)}
