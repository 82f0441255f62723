"""Size and coverage under sampling designs.

A design's `draw(sample_count, rng)` returns the rows of all its samples, with a column "sample",
and the model's options. The samples are fitted as the groups of one collection. Under a survey
design each is a stratum too, so that it has the variance that it would have alone.
"""

from functools import partial
from itertools import product

import numpy as np
import pandas as pd

from benchmarks.validity.coverage import compute_limits, compute_set_coverage
from benchmarks.validity.rates import compute_interval_coverage, compute_rejection_rate, get_bounds
from benchmarks.validity.sampling import compute_boundary_table, draw_counts, fit_population
from dilstat import DilationModel, Reference, datasets
from dilstat.identification.dilator import compute_breakdown_values
from dilstat.identification.measures import ALL_MEASURES

NULLS = {  # populations on the informative boundary of the dilations, and their s
    name: (compute_boundary_table(u, prevalence, s), s)
    for name, u, prevalence, s in [
        ("even", 0.5, 0.5, (0.9, 0.9)),
        ("sparse", 0.93, 0.2, (0.9, 0.9)),
        ("rare", 0.08, 0.15, (0.98, 0.9)),
        ("perfect reference", 0.3, 0.25, (1, 1)),
    ]
}
INDEX, REFERENCE = np.array([1, 1, 0, 0, 1, 0]), np.array([1, 0, 1, 0, np.nan, np.nan])
BATCH_SIZE = 50  # samples in one collection
# For each value of `s_by`, its relative counts (tn, fp, fn, tp) and its s; and the sample size.
DIFFERENTIAL_DESIGNS = {
    "By result": ([[1488, 0, 72, 0], [0, 165, 0, 275]], [(1, 0.6), (1, 0.98)], 300),
    "By result, ranges": (
        [[60, 0, 9, 0], [0, 11, 0, 20]],
        [((0.97, 1), (0.6, 0.8)), (0.95, (0.9, 1))],
        800,
    ),
    "Two sites": ([[40, 6, 5, 14], [15, 4, 6, 10]], [(0.98, 0.9), (0.9, 0.85)], 150),
    "Three sites": (
        [[40, 6, 5, 14], [15, 4, 6, 10], [8, 1, 1, 3]],
        [(1, (0.8, 0.9)), {"error_rate": 0.05}, (0.97, 0.97)],
        1000,
    ),
    "Clustered": ([[40, 6, 5, 14], [15, 4, 6, 10]], [(0.98, 0.9), (0.9, 0.85)], 600),
    # Youden's lower bound is 0 in these, so rejections measure the size.
    "Null, by result": ([[62, 0, 8, 0], [0, 24, 0, 6]], [(1, 4 / 7), (1, 1)], 500),
    "Null, two sites": ([[22, 8, 10, 10], [24, 6, 9, 11]], [(1, 0.8), (1, 4 / 7)], 500),
}


def build_rows(counts, **columns):
    """Return frequency rows from `counts`, of shape (samples, units, 4 cells or 6 with unverified).

    Each of `columns` is broadcast to that shape.
    """
    sample, unit, cell = np.indices(counts.shape).reshape(3, -1)
    columns = {name: np.broadcast_to(x, counts.shape).ravel() for name, x in columns.items()}
    rows = {"sample": sample, "unit": unit, "t": INDEX[cell], "r": REFERENCE[cell]}
    return pd.DataFrame(rows | columns | {"count": counts.ravel()})


def fit_samples(rows, s, **options):
    """Return one result for each sample in `rows`, as collections of at most BATCH_SIZE."""
    if {"cluster", "weights"} & set(options):
        stratum = rows[options["strata"]].rank(method="dense") if "strata" in options else 0
        rows = rows.assign(stratum=rows["sample"] + (rows["sample"].max() + 1) * stratum)
        options["strata"] = "stratum"
    options = {"by": "sample", "freq_weights": "count"} | options
    return [
        DilationModel(batch, s, **options).fit(adjust=None, progress=False)
        for _, batch in rows.groupby(rows["sample"] // BATCH_SIZE)
    ]


def compute_rates(collections, bounds, measures, is_null=True):
    limits = np.concatenate([compute_limits(results, measures) for results in collections])
    verdicts = [result.verdict for results in collections for result in results.values()]
    rates = compute_interval_coverage(limits, bounds, measures)
    return [compute_rejection_rate(verdicts, is_null), *rates]


def simulate_survey(draw, shares, s, sample_count, rng, is_null=True, joint_set=False):
    """Return the size and the intervals' coverage or, if `joint_set`, that of `conf_set()`."""
    rows, options = draw(sample_count, rng)
    collections = fit_samples(rows, s, **options)
    bounds = get_bounds(fit_population(shares, s), ALL_MEASURES)
    if joint_set:
        results = {key: result for each in collections for key, result in each.items()}
        return [compute_set_coverage(results, bounds)]
    return compute_rates(collections, bounds, ALL_MEASURES, is_null)


def cross_with_nulls(plans):
    """Return a design for each of NULLS and each plan, which is a `draw` and its parameter."""
    return {
        f"{plan}, {null}": partial(simulate_survey, partial(draw, shares, s, parameter), shares, s)
        for (plan, (draw, parameter)), (null, (shares, s)) in product(plans.items(), NULLS.items())
    }


def draw_villages(shares, s, cluster_count, sample_count, rng):
    """Clusters have lognormal sizes around 25, and Dirichlet shares: a design effect near 5."""
    shape = sample_count, cluster_count
    sizes = np.ceil(rng.lognormal(np.log(20), 0.65, shape)).astype(int)
    return build_rows(rng.multinomial(sizes, rng.dirichlet(8 * shares, shape))), {"cluster": "unit"}


def draw_patients(shares, s, cluster_count, sample_count, rng):
    """Each cluster has 20 rows, and one true state."""
    u, prevalence = (shares[0] + shares[[1, 2]] + s[0] - 1) / (sum(s) - 1)
    non_case_shares, case_shares = (compute_boundary_table(u, y, s) for y in (0, 1))
    truth = rng.random((sample_count, cluster_count, 1)) < prevalence
    counts = rng.multinomial(20, np.where(truth, case_shares, non_case_shares))
    return build_rows(counts), {"cluster": "unit"}


def list_cluster_designs():
    plans = {f"{count} villages": (draw_villages, count) for count in (8, 15, 50)}
    return cross_with_nulls(plans | {f"{x} patients": (draw_patients, x) for x in (15, 60)})


def list_real_cluster_designs():
    """Return resamples of Mbita's villages, with s at each of their breakdown values."""
    counts = datasets.Mbita.load_pandas().tables[["tp", "fp", "fn", "tn"]].to_numpy()
    shares = counts.sum(0) / counts.sum()
    sensitivity, specificity, both = compute_breakdown_values(shares, 1, 1)

    def draw(cluster_count, sample_count, rng):
        return build_rows(rng.choice(counts, (sample_count, cluster_count))), {"cluster": "unit"}

    return {
        f"{count} villages, s=({s[0]:.2f}, {s[1]:.2f})": partial(
            simulate_survey, partial(draw, count), shares, s
        )
        for s, count in product([(1, sensitivity), (specificity, 1), (both, both)], (15, 30))
    }


def draw_weighted_rows(shares, s, n, sample_count, rng):
    """Reference negatives are undersampled 3 to 1, and weights vary lognormally besides."""
    rates = np.array([3, 1, 3, 1])
    cell = rng.choice(4, sample_count * n, p=shares * rates / (shares @ rates))
    rows = {"sample": np.arange(sample_count).repeat(n), "t": INDEX[cell], "r": REFERENCE[cell]}
    weights = rng.lognormal(0, 0.7, len(cell)) / rates[cell]
    return pd.DataFrame(rows | {"w": weights, "count": 1}), {"weights": "w"}


def draw_domain(shares, sample_count, rng):
    """The domain is one site in ten of a sample that is stratified by the index test."""
    pairs = shares.reshape(2, 2)
    counts = np.hstack([rng.multinomial(1000, x / x.sum(), sample_count) for x in pairs])
    inside = rng.binomial(counts, 0.1)
    rows = build_rows(np.stack([inside, counts - inside], 1), w=[0.3, 0.3, 0.7, 0.7])
    return rows, {"weights": "w", "strata": "t", "subset": "unit == 0"}


def draw_high_weight_stratum(shares, options, sample_count, rng):
    """A fifth of the population has 90% of the false negatives, and 20 of the 1,020 rows."""
    stratum_shares = shares * [0.1, 0.1, 4.5, 0]
    stratum_shares[3] = 1 - stratum_shares.sum()
    strata = (1000, shares - 0.2 * stratum_shares), (20, stratum_shares)
    counts = np.stack([draw_counts(*stratum, sample_count, rng) for stratum in strata], 1)
    return build_rows(counts, w=[[1], [12.5]]), {"weights": "w", **options}


def list_weighted_designs():
    designs = cross_with_nulls({f"n={n:,}": (draw_weighted_rows, n) for n in (200, 2000)})
    shares = np.array([0.255, 0.045, 0.065, 0.635])
    designs["Domain"] = partial(simulate_survey, partial(draw_domain, shares), shares, (0.75, 0.95))
    for fn, (name, options) in product(
        (0.01, 0.02, 0.03, 0.06), [("stratum", {"strata": "w"}), ("rows", {})]
    ):
        shares = compute_boundary_table(1 - fn / 0.8 / 0.1, 0.1, (0.9, 0.9))
        draw = partial(draw_high_weight_stratum, shares, options)
        designs[f"High-weight {name}, fn={fn}"] = partial(simulate_survey, draw, shares, (0.9, 0.9))
    return designs


def draw_verified_rows(shares, s, plan, sample_count, rng):
    """`plan` is the number of rows, and the verified shares of index positives and negatives."""
    n, *rates = plan
    verified = shares * np.repeat(rates, 2)
    unverified = (shares - verified).reshape(2, 2).sum(1)
    return build_rows(draw_counts(n, [*verified, *unverified], sample_count, rng)[:, None]), {}


def list_verification_designs():
    plans = [(100, 0.9, 0.5), (200, 0.8, 1), (200, 1, 0.7), (300, 1, 0.05), (300, 0.97, 1)]
    plans += [(2000, 0.05, 0.3), (2000, 1, 0.05)]
    return cross_with_nulls(
        {"n={:,}, {:.0%}/{:.0%} verified".format(*x): (draw_verified_rows, x) for x in plans}
    )


def draw_case_control_rows(shares, s, sizes, sample_count, rng):
    """`sizes` is the numbers of reference positives and negatives."""
    classes = zip(sizes, shares.reshape(2, 2).T, strict=True)
    counts = np.stack([draw_counts(*each, sample_count, rng) for each in classes], 2)
    prevalence = (shares[0] + shares[2] + s[0] - 1) / (sum(s) - 1)
    return build_rows(counts.reshape(-1, 1, 4)), {"case_control_prevalence": prevalence}


def list_case_control_designs():
    sizes = (15, 30), (100, 50), (1000, 1000)
    return cross_with_nulls({"n={}+{}".format(*x): (draw_case_control_rows, x) for x in sizes})


def list_joint_set_designs():
    """Return some of the other studies' designs, for `conf_set()`."""
    selections = [
        (list_cluster_designs, "8 villages, even", "50 villages, sparse", "60 patients, rare"),
        (list_weighted_designs, "n=200, sparse", "n=2,000, even", "High-weight rows, fn=0.03"),
        (list_verification_designs, "n=100, 90%/50% verified, even"),
        (list_case_control_designs, "n=100+50, sparse"),
    ]
    return {
        name: partial(list_designs()[name], joint_set=True)
        for list_designs, *names in selections
        for name in names
    }


def simulate_differential(
    name, sample_count, rng, measures=("sensitivity", "specificity", "youden")
):
    population, references, n = DIFFERENTIAL_DESIGNS[name]
    population = np.array(population)[:, [3, 1, 2, 0]]
    shares, options = population.ravel() / population.sum(), {"s_by": "value"}
    s = {i: Reference(**x) if isinstance(x, dict) else x for i, x in enumerate(references)}

    def fit_counts(counts, **options):
        """`counts` has shape (samples, clusters, values * 4)."""
        cluster, value = np.indices((counts.shape[1], len(population))).reshape(2, -1, 1)
        rows = build_rows(counts.reshape(len(counts), -1, 4), cluster=cluster, value=value)
        return fit_samples(rows[rows["count"] > 0], s, **options)

    (truth,) = fit_counts(population.reshape(1, 1, -1), **options)
    if name == "Clustered":
        counts = rng.multinomial(n // 30, rng.dirichlet(30 * shares, (sample_count, 30)))
        options["cluster"] = "cluster"
    else:
        counts = draw_counts(n, shares, sample_count, rng)[:, None]
    collections = fit_counts(counts, **options)
    return compute_rates(collections, get_bounds(truth, measures), measures, "Null" in name)


def list_differential_designs():
    return {name: partial(simulate_differential, name) for name in DIFFERENTIAL_DESIGNS}
