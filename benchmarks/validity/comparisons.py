"""PairedModel and ROCModel under sampling designs, and their other measures and thresholds."""

from functools import cache, partial

import numpy as np
import pandas as pd
from scipy.optimize import brentq
from scipy.special import expit
from scipy.stats import norm

from benchmarks.validity.rates import (
    ALPHA,
    TOLERANCE,
    collect_samples,
    compute_coverage,
    compute_interval_coverage,
    compute_size,
    get_bounds,
    get_limits,
)
from dilstat import DilationModel, PairedModel, Reference, ROCModel, datasets

POPULATION_SIZE = 400_000
MEASURES = ["sensitivity", "specificity", "youden", "ppv", "npv", "accuracy", "f1"]
SCORE_TARGETS = ["one score", "difference"]
OTHER_MEASURES = ["mcc", "kappa", "lr_positive", "lr_negative", "odds_ratio"]


def draw_rows(rng, sizes, s, cluster_sd=0.0, prevalence=0.3):
    """Return two scores and their tests. Clusters differ in prevalence and in each score."""
    cluster = np.repeat(np.arange(len(sizes)), sizes)
    effects = (cluster_sd * rng.normal(size=(4, len(sizes))))[:, cluster]
    truth = rng.random(len(cluster)) < expit(np.log(prevalence / (1 - prevalence)) + 2 * effects[0])
    noise = rng.normal(size=(3, len(cluster)))
    x = (0.8 * noise[0] + 0.6 * noise[1] + (1.8 + effects[1]) * truth + effects[2]).round(1)
    z = (0.8 * noise[0] + 0.6 * noise[2] + (1.2 + effects[3]) * truth).round(1)
    r = rng.random(len(cluster)) < np.where(truth, s[1], 1 - s[0])
    return pd.DataFrame({"x": x, "z": z, "a": x > 0.9, "b": z > 0.9, "r": 1.0 * r, "unit": cluster})


def draw_patients(rng, sizes, s):
    """Return the same columns for patients who each have one truth, at a prevalence of 0.1.

    Errors are correlated 0.5 between the scores, and 0.5 within a patient.
    """
    cluster = np.repeat(np.arange(len(sizes)), sizes)
    truth = (rng.random(len(sizes)) < 0.1)[cluster]
    noise = rng.normal(size=(3, len(sizes)))[:, cluster] + rng.normal(size=(3, len(cluster)))
    x, z = (np.outer([1.8, 1.3], truth) + (noise[0] + noise[1:]) / 2).round(1)
    r = rng.random(len(cluster)) < np.where(truth, s[1], 1 - s[0])
    return pd.DataFrame({"x": x, "z": z, "a": x > 1, "b": z > 1, "r": 1.0 * r, "unit": cluster})


def load_villages():
    """Return Mbita's verified rows with the same columns, from its two antigens."""
    rows = datasets.MbitaScores.load_pandas().data.dropna()
    x, z = (np.arcsinh(rows[name]).round(1) for name in ("sea", "sm25"))
    tests = {"a": rows["sea"] >= 1000, "b": rows["sm25"] >= 30}
    return pd.DataFrame({"x": x, "z": z, **tests, "r": rows["r"], "unit": rows["village"]})


def resample_clusters(rng, clusters, cluster_count):
    indices = rng.integers(len(clusters), size=cluster_count)
    rows = pd.concat([clusters[index] for index in indices], ignore_index=True)
    return rows.assign(unit=np.arange(cluster_count).repeat([len(clusters[i]) for i in indices]))


def fit_tests(rows, s, extract=get_limits, measures=MEASURES, **options):
    """Return (lower, upper) for the two tests' difference in each of `measures`."""
    return extract(PairedModel(rows, s, t=["a", "b"], **options).fit(), measures)


def fit_scores(rows, s, extract=get_limits, measure="auc", **options):
    """Return (lower, upper) for each of SCORE_TARGETS."""
    first, both = (ROCModel(rows, s, score=x, **options).fit() for x in ("x", ["x", "z"]))
    return np.vstack([extract(first, measure), extract(both.difference(), measure)])


def compute_rates(fit_sample, bounds, names, sample_count):
    return compute_interval_coverage(collect_samples(fit_sample, sample_count), bounds, names)


def list_cluster_designs(fit, names):
    def simulate(draw, s, cluster_count, mean_size, log_size_sd, sample_count, rng):
        def fit_sample():
            sizes = mean_size * rng.lognormal(-(log_size_sd**2) / 2, log_size_sd, cluster_count)
            return fit(draw(rng, np.ceil(sizes).astype(int), s), s, cluster="unit")

        population = draw(rng, np.ones(2 * POPULATION_SIZE, int), s)
        return compute_rates(fit_sample, fit(population, s, get_bounds), names, sample_count)

    def simulate_villages(sample_count, rng):
        rows, s = load_villages(), (1, 1)
        villages = [village for _, village in rows.groupby("unit")]
        return compute_rates(
            lambda: fit(resample_clusters(rng, villages, 15), s, cluster="unit"),
            fit(rows, s, get_bounds),
            names,
            sample_count,
        )

    varied = partial(draw_rows, cluster_sd=0.4)
    return {
        "10 clusters": partial(simulate, varied, (1, 1), 10, 30, 0),
        "30 uneven clusters": partial(simulate, varied, (1, 1), 30, 30, 1),
        "40 patients": partial(simulate, draw_patients, (1, 1), 40, 20, 0),
        "15 real villages": simulate_villages,
    }


def list_sampling_designs(fit, names):
    """Return designs of about 300 rows. `draw_sample(row_count)` draws them from the population."""
    accurate_s, poor_s = (0.995, 0.99), (0.95, 0.9)

    def fit_weighted(draw_sample, rng):
        rows = draw_sample(1000)
        probability = expit(rows["z"] - 1.5).clip(0.05, 1)
        rows = rows.assign(w=1 / probability)[rng.random(len(rows)) < probability]
        return fit(rows, accurate_s, weights="w")

    def fit_verified(draw_sample, rng):
        rows = draw_sample(600)
        is_missing = rng.random(len(rows)) > np.where(rows["a"], 0.9, 0.3)
        return fit(rows.assign(r=rows["r"].mask(is_missing)), accurate_s)

    def fit_missing_test(draw_sample, rng):
        rows = draw_sample(300).astype({"a": "boolean"})
        is_missing = rng.random(len(rows)) < np.where(rows["r"], 0.05, 0.4)
        rows = rows.assign(a=rows["a"].mask(is_missing), x=rows["x"].mask(is_missing))
        return fit(rows, accurate_s)

    def fit_case_control(draw_sample, rng):
        rows = draw_sample(1000).groupby("r").head(150)
        return fit(rows, accurate_s, case_control_prevalence=0.3)

    def fit_validated(draw_sample, rng):
        fp, fn = rng.binomial([40, 25], 1 - np.array(poor_s))
        study = Reference.from_validation(tp=25 - fn, fn=fn, tn=40 - fp, fp=fp)
        return fit(draw_sample(300), study)

    def simulate(fit_design, s, sample_count, rng):
        population = draw_rows(rng, [POPULATION_SIZE], accurate_s if s is error_rate else s)

        def draw_sample(row_count):
            return population.take(rng.integers(POPULATION_SIZE, size=row_count)).reset_index()

        bounds = fit(population, s, get_bounds)
        return compute_rates(partial(fit_design, draw_sample, rng), bounds, names, sample_count)

    error_rate = Reference(error_rate=0.03)
    return {
        "Weights": partial(simulate, fit_weighted, accurate_s),
        "Partial verification": partial(simulate, fit_verified, accurate_s),
        "Missing test": partial(simulate, fit_missing_test, accurate_s),
        "Case-control": partial(simulate, fit_case_control, accurate_s),
        "Validation counts": partial(simulate, fit_validated, poor_s),
        "Error rate": partial(simulate, lambda draw, _: fit(draw(300), error_rate), error_rate),
    }


def list_designs(fit, names):
    """Return every design, for `fit_tests` or `fit_scores` and the `names` of its rows."""
    return list_cluster_designs(fit, names) | list_sampling_designs(fit, names)


def list_paired_designs():
    return list_designs(fit_tests, MEASURES)


def list_auc_designs():
    designs = list_designs(fit_scores, SCORE_TARGETS)
    names = (
        "10 clusters",
        "15 real villages",
        "Weights",
        "Partial verification",
        "Validation counts",
    )
    return {name: designs[name] for name in names}


def draw_population(rng, s, prevalence, step):
    """Return 100,000 rows of two scores rounded to `step`, their tests, and a reference."""
    truth, noise = rng.random(100_000) < prevalence, rng.normal(size=(3, 100_000))
    x, z = np.round((0.8 * noise[0] + 0.6 * noise[1:] + np.outer([1.8, 1.3], truth)) / step) * step
    r = rng.random(len(truth)) < np.where(truth, s[1], 1 - s[0])
    return pd.DataFrame({"x": x, "z": z, "a": x > 0.9, "b": z > 0.5, "r": r})


def list_other_measure_designs():
    """Return designs for differences in OTHER_MEASURES, and for average precision."""

    def simulate(fit, names, n, s, prevalence, step, sample_count, rng):
        population = draw_population(rng, s, prevalence, step)
        return compute_rates(
            lambda: fit(population.take(rng.integers(len(population), size=n)), s),
            fit(population, s, get_bounds),
            names,
            sample_count,
        )

    tests = partial(fit_tests, measures=OTHER_MEASURES), OTHER_MEASURES
    scores = partial(fit_scores, measure="average_precision"), SCORE_TARGETS
    small, large = (200, (1, 1), 0.15, 0.001), (500, (0.97, 0.95), 0.4, 1)
    return {
        "n=200": partial(simulate, *tests, *small),
        "n=500": partial(simulate, *tests, *large),
        "Average precision, n=200": partial(simulate, *scores, *small),
        "Average precision, n=500": partial(simulate, *scores, *large),
    }


def simulate_best_threshold(measure, n, s, sample_count, rng):
    """Return the coverage of the population's bounds at the threshold that a sample selects."""
    population, is_covered = draw_population(rng, s, 0.25, 0.05), []

    @cache
    def compute_true_bounds(threshold):
        result = DilationModel(t=population["x"] >= threshold, r=population["r"], s=s).fit()
        return get_bounds(result, measure)[0]

    for _ in range(sample_count):
        rows = population.take(rng.integers(len(population), size=n))
        best = ROCModel.from_formula("x ~ r", rows, s).fit().best_threshold(measure=measure)
        ends = compute_true_bounds(best.threshold)
        is_covered.append((best.interval[0] <= ends) & (ends <= best.interval[1]))
    return [compute_coverage(is_covered, "`best_threshold()`")]


def simulate_band(n, prevalence, auc, sample_count, rng):
    """Return how often a whole binormal curve is within its band, with a perfect reference."""
    shift, is_covered = norm.ppf(auc) * 2**0.5, []
    for _ in range(sample_count):
        r = rng.random(n) < prevalence
        score = (rng.normal(size=n) + shift * r).round(1)
        curve = ROCModel(score=score, r=r, s=(1, 1)).fit().curve()
        lower, upper = (
            curve[f"sensitivity_band_{end}"]
            - norm.cdf(shift - norm.ppf(curve[f"specificity_band_{end}"]))
            for end in ("lower", "upper")
        )
        is_covered.append(lower.max() <= TOLERANCE and upper.min() >= -TOLERANCE)
    return [compute_coverage(is_covered, "Band")]


def list_curve_designs():
    return {
        "n=100, AUC 0.75": partial(simulate_band, 100, 0.35, 0.75),
        "n=1,000, AUC 0.85": partial(simulate_band, 1000, 0.1, 0.85),
        "F1, n=300": partial(simulate_best_threshold, "f1", 300, (1, 1)),
        "MCC, n=1,000": partial(simulate_best_threshold, "mcc", 1000, (0.98, 0.9)),
    }


def simulate_useless_score(n, s, prevalence, level_count, sample_count, rng):
    """Return how often any threshold of a score that is independent of the truth is informative.

    The reference errs at the score's extremes, which puts every threshold that could be informative
    on the boundary of the null hypothesis.
    """
    cuts, outcomes = np.unique(np.linspace(1, level_count - 1, 20).round()), []
    for _ in range(sample_count):
        truth, score = rng.random(n) < prevalence, rng.random(n)
        r = np.where(truth, score > 1 - s[1], score > s[0])
        score = np.floor(score * level_count)
        if 0 < r.sum() < n:
            model = DilationModel.from_scores(score, r, s, thresholds=cuts)
            outcomes.append(
                [
                    ROCModel(score=score, r=r, s=s).fit().verdict == "informative",
                    model.fit("lr").to_frame()["reject_adjusted"].any(),
                ]
            )
    pairs = zip(np.transpose(outcomes), ("`ROCModel`", "`from_scores`"), strict=True)
    return [compute_size(is_rejected, measure=name) for is_rejected, name in pairs]


def simulate_village_scores(is_varied, min_accuracy, sample_count, rng):
    """Return the size on 15 of Mbita's villages, with the best threshold on the null's boundary."""
    rows = load_villages()
    villages = [village for _, village in rows.groupby("unit")]

    def compute_best_lower_bound(accuracy):
        result = ROCModel(rows, tuple(np.power(accuracy, is_varied)), score="x").fit()
        return result.best_threshold().youden[0] - 1e-9

    s = tuple(np.power(brentq(compute_best_lower_bound, min_accuracy, 0.999), is_varied))
    samples = (resample_clusters(rng, villages, 15) for _ in range(sample_count))
    pvalues = np.array([ROCModel(x, s, score="x", cluster="unit").fit().pvalue for x in samples])
    return [compute_size(pvalues <= ALPHA)]


def list_threshold_nulls():
    designs = {
        "n=100": partial(simulate_useless_score, 100, (1, 1), 0.4, 100),
        "n=1,000, 5 levels": partial(simulate_useless_score, 1000, (1, 1), 0.1, 5),
        "n=1,000, s=(0.95, 0.9)": partial(simulate_useless_score, 1000, (0.95, 0.9), 0.3, 100),
    }
    accuracies = {
        "sensitivity": ((0, 1), 0.4),
        "specificity": ((1, 0), 0.76),
        "both": ((1, 1), 0.76),
    }
    for name, accuracy in accuracies.items():
        designs[f"15 real villages, {name} lowered"] = partial(simulate_village_scores, *accuracy)
    return designs
