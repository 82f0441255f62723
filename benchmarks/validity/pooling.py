"""Coverage and size of pooled inference, over simulated reviews."""

from dataclasses import dataclass, replace
from functools import cached_property, partial

import numpy as np
from scipy.optimize import brentq
from scipy.special import expit, logit

from benchmarks.validity.rates import ALPHA, Rate, compute_coverage, compute_size
from dilstat.assumptions.dependence import UNRESTRICTED
from dilstat.assumptions.reference import as_reference
from dilstat.fitting import fit_pool
from dilstat.inference.options import FitOptions
from dilstat.inference.pooling.inversion import COMPARED_MEASURES, compare_subgroups
from dilstat.tables.sample import Sample

OPTIONS = FitOptions.from_arguments(UNRESTRICTED, "auto", 0.05, joint=False)
TOLERANCE = 1e-9
NULL_TOLERANCE = 0.005  # the Monte Carlo error of a median bound of 0 is below this
POPULATION_SIZE = 400_001


def make_table(q, a, b):
    """Return (tp, fp, fn, tn) from P(r = 1), P(t = 1 | r = 1) and P(t = 0 | r = 0)."""
    return np.stack([q * a, (1 - q) * (1 - b), q * (1 - a), (1 - q) * b], axis=-1)


def compute_true_bounds(shares, s0, s1):
    """Return the Frechet bounds on sensitivity, specificity and Youden's index: (3, 2, tables).

    This uses no dilstat code. A prevalence outside (0, 1) is clipped.
    """
    tp, fp, fn, tn = shares.T
    prevalence = ((tp + fn - 1 + s0) / (s0 + s1 - 1)).clip(TOLERANCE, 1 - TOLERANCE)
    detected, missed = s1 * prevalence, (1 - s1) * prevalence
    lower = (detected - fn).clip(min=0) + (missed - tn).clip(min=0)
    joint = np.array([lower, np.minimum(detected, tp) + np.minimum(missed, fp)])
    sensitivity, specificity = joint / prevalence, 1 - (tp + fp - joint) / (1 - prevalence)
    return np.array([sensitivity, specificity, sensitivity + specificity - 1])


@dataclass(frozen=True)
class Review:
    """A design with normal logits of the reference's rate and the two apparent accuracies."""

    medians: tuple
    sd: tuple  # of the logits between studies
    correlations: tuple  # of the logit pairs (0, 1), (0, 2) and (1, 2)
    sizes: tuple  # the limits of the log-uniform study size
    s: tuple  # (specificity, sensitivity); a study's value is uniform on a range

    def draw_proportions(self, rng, study_count):
        (a, b, c), sd = self.correlations, np.array(self.sd)
        root = sd[:, None] * np.linalg.cholesky([[1, a, b], [a, 1, c], [b, c, 1]])
        return expit(logit(self.medians)[:, None] + root @ rng.normal(size=(3, study_count)))

    def make_shares(self, proportions, s0, s1):
        return make_table(*proportions)

    def draw_studies(self, rng, study_count):
        """Return each study's population table, reference specificity and sensitivity."""
        s0, s1 = (rng.uniform(np.min(extent), np.max(extent), study_count) for extent in self.s)
        return self.make_shares(self.draw_proportions(rng, study_count), s0, s1), s0, s1

    def draw_counts(self, rng, study_count):
        sizes = np.exp(rng.uniform(*np.log(self.sizes), study_count)).round().astype(int)
        return rng.multinomial(sizes, self.draw_studies(rng, study_count)[0])

    def draw_pool(self, rng, study_count):
        tables = self.draw_counts(rng, study_count).tolist()
        samples = {str(index): Sample(tuple(counts)) for index, counts in enumerate(tables)}
        return fit_pool(samples, as_reference(self.s), OPTIONS)

    @cached_property
    def median_bounds(self):
        """The estimand, of shape (3, 2): medians of the true bounds, each at its study's own s."""
        studies = self.draw_studies(np.random.default_rng(0), POPULATION_SIZE)
        return np.median(compute_true_bounds(*studies), axis=-1)


class BoundaryReview(Review):
    """Both apparent accuracies are shifted until Youden's median lower bound is 0."""

    @cached_property
    def shift(self):
        def compute_lower_bound(shift):
            medians = tuple(expit(logit(self.medians) + np.array([0, shift, shift])))
            review = Review(medians, self.sd, self.correlations, self.sizes, self.s)
            return review.median_bounds[2, 0]

        return brentq(compute_lower_bound, -0.5, 0.5, xtol=1e-4)

    def make_shares(self, proportions, s0, s1):
        return make_table(proportions[0], *expit(logit(proportions[1:]) + self.shift))


@dataclass(frozen=True)
class LatentReview(Review):
    """A design with normal logits of the true prevalence, sensitivity and specificity.

    The observed logits are then not normal, so the pooled model is misspecified.
    """

    # The overlap of the two tests' errors: "maximal" puts the truth at its lower bound, and
    # "minimal" at its upper bound.
    overlap: str = "independent"

    def make_shares(self, proportions, s0, s1):
        prevalence, sensitivity, specificity = proportions

        def split_class(index_error, reference_error):
            both = {
                "independent": index_error * reference_error,
                "maximal": np.minimum(index_error, reference_error),
                "minimal": np.maximum(index_error + reference_error - 1, 0),
            }[self.overlap]
            neither = 1 - index_error - reference_error + both
            return np.array([neither, reference_error - both, index_error - both, both]).clip(0)

        cases, controls = split_class(1 - sensitivity, 1 - s1), split_class(1 - specificity, 1 - s0)
        return (prevalence * cases + (1 - prevalence) * controls[::-1]).T


class UselessReview(Review):
    """Youden's index is 0, at its lower bound, in every study.

    The first two proportions are the pi and tau of the table (e0 + j tau pi, j tau (1 - pi),
    j (1 - tau) pi, e1 + j (1 - tau) (1 - pi)), with j = 1 - e0 - e1. The third is unused.
    """

    def make_shares(self, proportions, s0, s1):
        pi, tau, _ = proportions
        tp, fp, fn, tn = (s0 + s1 - 1) * make_table(pi, tau, 1 - tau).T
        return np.column_stack([tp + 1 - s0, fp, fn, tn + 1 - s1])


ZERO, NEGATIVE = (0, 0, 0), (0, 0, -0.4)
S, EQUAL_SIZES = (0.95, 0.9), (300, 300)
# These two have lme4's estimates for real reviews: see tests/reference/make_pooling.R.
AUDIT = Review(
    (0.145, 0.924, 0.778), (0.74, 1.66, 0.61), (0.11, -0.49, -0.83), (100, 5000), (0.99, 0.9)
)
SKIN = Review((0.061, 0.245, 0.972), (0.54, 1.41, 1.43), (-0.25, -0.54, -0.36), (35, 750), (1, 1))
USELESS = UselessReview((0.3, 0.3, 0.5), (0.7, 0.7, 0), ZERO, EQUAL_SIZES, S)
SHARED_ERRORS = LatentReview((0.25, 0.7, 0.8), (1, 0, 0), ZERO, EQUAL_SIZES, S, "maximal")
PERFECT = LatentReview((0.3, 1, 1), (0.8, 0, 0), ZERO, EQUAL_SIZES, S)

# Misspecified designs that were used in developing the method.
DEVELOPMENT = {
    "Useless": USELESS,
    "Useless, more varied": replace(USELESS, sd=(1, 1, 0), s=(0.9, 0.9)),
    "Useless, small studies": UselessReview(
        (0.4, 0.25, 0.5), (0.9, 0.9, 0), (0.7, 0, 0), (30, 150), (0.9, 0.95)
    ),
    "Shared errors": SHARED_ERRORS,
    "Perfect test": PERFECT,
    "References differ": replace(SHARED_ERRORS, sd=(0.5, 0, 0), s=((0.9, 1), (0.8, 1))),
}
# Misspecified designs that played no part in developing the method.
HELD_OUT = {
    "Useless, common disease": UselessReview(
        (0.65, 0.7, 0.5), (1, 0.8, 0), (0.8, 0, 0), (40, 250), (0.97, 0.85)
    ),
    "Weak test, shared errors": LatentReview(
        (0.35, 0.45, 0.7), (1, 0.7, 0.7), (0.6, -0.6, -0.9), (40, 300), (0.88, 0.97), "maximal"
    ),
    "References differ, useless": replace(USELESS, s=((0.94, 0.96), (0.85, 0.9))),
}
INFORMATIVE = {
    "Like skin tests, sparse": SKIN,
    "Few false positives, sparse": Review(
        (0.1, 0.7, 0.997), (0.8, 0.7, 1.0), NEGATIVE, (40, 400), (1, 0.9)
    ),
}
NULLS = {
    "Dilation, large studies": BoundaryReview(
        (0.305, 0.498, 0.658), (0.7, 0.8, 0.6), NEGATIVE, (200, 3000), S
    ),
    "Dilation, sparse": BoundaryReview(
        (0.09, 0.284, 0.929), (0.5, 0.8, 0.8), NEGATIVE, (30, 200), (0.98, 0.9)
    ),
    "Dilation, tiny studies": BoundaryReview(
        (0.44, 0.884, 0.226), (0.3, 0.6, 0.6), NEGATIVE, (15, 60), (0.9, 0.95)
    ),
    "Independence, s = (1, 1)": Review(
        (0.2, 0.3, 0.7), (0.6, 0.5, 0.5), NEGATIVE, (30, 600), (1, 1)
    ),
}


def is_covered(intervals, values):
    """Return whether intervals of shape (3, 2) contain values of shape (3, 2, ...)."""
    lower, upper = intervals.T.reshape(2, 3, *[1] * (values.ndim - 1))
    return (lower - TOLERANCE <= values) & (values <= upper + TOLERANCE)


def simulate_reviews(review, study_count, sample_count, rng):
    """Return the coverage of intervals and predictions, and then the size or the power."""
    covered, predicted, rejected = [], [], []
    (prediction_rng,) = rng.spawn(1)
    for _ in range(sample_count):
        pool = review.draw_pool(rng, study_count)
        rejected.append(pool.outcome.pvalue <= ALPHA)
        if not pool.estimates:  # a miss
            covered.append(np.zeros((3, 2)))
            continue
        covered.append(is_covered(pool.compute_intervals()[:3], review.median_bounds))
        new_bounds = compute_true_bounds(*review.draw_studies(prediction_rng, 50))
        predicted.append(is_covered(pool.compute_prediction_intervals()[:3], new_bounds).mean(-1))
    rates = [
        compute_coverage(np.reshape(outcomes, (-1, 3, 2))[:, index], statistic, name)
        for statistic, outcomes in (("Intervals", covered), ("Predictions", predicted))
        for index, name in enumerate(COMPARED_MEASURES)
    ]
    is_null = review.median_bounds[2, 0] < NULL_TOLERANCE
    return [
        *rates,
        compute_size(rejected) if is_null else Rate.from_outcomes("Power", None, rejected),
    ]


def list_reviews(study_counts):
    """Return a design for each review that `study_counts` names, at each of its counts."""
    reviews = DEVELOPMENT | HELD_OUT | INFORMATIVE | NULLS
    return {
        f"{name}, {count} studies": partial(simulate_reviews, reviews[name], count)
        for name, counts in study_counts.items()
        for count in counts
    }


def list_normal_reviews():
    return list_reviews(
        {
            "Like skin tests, sparse": [8],
            "Few false positives, sparse": [40],
            "Dilation, large studies": [8],
            "Dilation, tiny studies": [40],
            "Independence, s = (1, 1)": [8],
        }
    )


def list_bound_reviews():
    return list_reviews(
        {
            "Useless": [25],
            "Useless, small studies": [25, 100],
            "Shared errors": [25],
        }
    )


def list_skewed_reviews():
    return list_reviews({"Weak test, shared errors": [25, 100]})


def simulate_subgroups(review, study_count, sample_count, rng):
    """Return how often two subgroups from one population of studies are found to differ."""
    pvalues = [
        compare_subgroups([review.draw_pool(rng, study_count).as_apparent() for _ in range(2)])[
            :, 1
        ]
        for _ in range(sample_count)
    ]
    pairs = zip(np.transpose(pvalues), COMPARED_MEASURES, strict=True)
    return [compute_size(values <= ALPHA, measure=name) for values, name in pairs]


def list_subgroup_nulls():
    return {"10 sparse studies each": partial(simulate_subgroups, SKIN, 10)}
