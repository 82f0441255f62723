"""Rejection rates of the tests of dilation, and coverage rates of confidence sets and intervals."""

import warnings
from collections.abc import Iterable
from itertools import product

import numpy as np
import pandas as pd

from dilstat.identification.bounds import compute_index_accuracy
from dilstat.identification.measures import DEFAULT_MEASURES, evaluate_measures
from dilstat.inference.dilation.confidence_set import get_region_class
from dilstat.inference.dilation.registry import Method
from dilstat.inference.options import Seed
from dilstat.messages.errors import DilstatWarning
from dilstat.models.dilation import DilationModel
from dilstat.numerics.arrays import Array
from dilstat.simulation.designs import Designs, compute_population_set
from dilstat.simulation.study import (
    DEFAULT_TOLERANCE,
    Analysis,
    Scenario,
    Study,
    create_table_source,
    decode_tables,
    split_into_batches,
)
from dilstat.tables.axes import CELL_NAMES, REFERENCE_INDICATOR

_REJECTION_BATCH_SIZE = 1024
_NOT_REJECTED, _INFORMATIVE, _INVERTED, _UNTESTED = range(4)
_VERDICT_CODES = {"informative": _INFORMATIVE, "inverted": _INVERTED, "incompatible": _UNTESTED}

_COVERAGE_BATCH_SIZE = 64
_MAX_COVERAGE_TABLES = 2_000_000  # drawn or enumerated, over all scenarios
_COVERAGE_TOLERANCE = 1e-9  # so that rounding does not exclude an accuracy of exactly 0 or 1
_TARGETS = ("joint", *DEFAULT_MEASURES)
_POINTS = ("lower", "middle", "upper")
# The statistics of one table and target: an indicator of coverage at each point, and then these.
_STATISTIC_COUNT = len(_POINTS) + 3
_WIDTH, _HAS_WIDTH, _IS_UNTESTED = range(len(_POINTS), _STATISTIC_COUNT)


def rejection_rates(
    designs: Designs,
    n: int | Iterable[int],
    *,
    method: str | Iterable[str] = "auto",
    alpha: float = 0.05,
    replications: int | str = 1000,
    tolerance: float = DEFAULT_TOLERANCE,
    rng: Seed = None,
    n_jobs: int | None = None,
    progress: bool | None = None,
) -> pd.DataFrame:
    """The share of studies that reject dilation: the size under the null, or else the power.

    Every method sees the same tables, and decides each as `DilationModel.fit` would. A table that
    cannot be tested counts as not rejected.

    Parameters
    ----------
    designs : Design, or a list or dict of them
        The populations. They are labelled by their keys, or by their positions from 0.
    n : int or sequence of int
        The sizes of a study.
    method : str or sequence of str, default "auto"
        The tests, as in `DilationModel.fit`.
    alpha : float, default 0.05
        The significance level.
    replications : int or "all", default 1000
        How many studies to draw for each design and size. ``"all"`` draws none, and sums over all
        tables with their probabilities.
    tolerance : float, default 1e-6
        With ``"all"``, the least likely tables are skipped up to this total probability.
    rng : int or numpy.random.Generator, optional
        The seed of the draws. The default is fixed, so every run gives the same result.
    n_jobs : int, optional
        The number of workers, or -1 for all cores. It does not change the result. By default
        ``joblib.parallel_config`` decides, and without that there is one.
    progress : bool, optional
        Whether to show a progress bar. By default long runs do.

    Returns
    -------
    pandas.DataFrame
        A row for each ``design``, ``n`` and ``method``, with ``alpha``, the design's ``truth``,
        the ``rate`` and its Monte Carlo ``std_error``. ``lower`` and ``upper`` are a 95% interval
        for the rate or, with ``"all"``, sure bounds that allow for the skipped tables.
        ``inverted`` is the part of the rate with that verdict, and ``untested`` the share of
        studies that were incompatible or not estimable.

    Examples
    --------
    >>> from dilstat.simulation import paper_designs, rejection_rates
    >>> design = paper_designs()["Design 4"]
    >>> rates = rejection_rates(design, 20, method=["bcs", "goodman"], replications="all")
    >>> rates[["n", "method", "truth", "rate"]].round(2)
        n   method        truth  rate
    0  20      bcs  informative  0.11
    1  20  goodman  informative  0.00
    """
    source = create_table_source(replications, tolerance, rng)
    study = Study.from_options(designs, method, alpha, source, n_jobs=n_jobs, progress=progress)
    return compute_rejection_rates(study, study.build_scenarios(n))


def compute_rejection_rates(study: Study, scenarios: list[Scenario]) -> pd.DataFrame:
    """Return the frame of `rejection_rates`, testing each distinct table once."""
    distinct_keys = study.collect_distinct_tables(scenarios)
    batches = split_into_batches(distinct_keys, _REJECTION_BATCH_SIZE)
    methods, alpha = study.methods, study.alpha
    tasks = (
        (decode_tables(distinct_keys[analysis][rows], analysis.n), analysis, methods, alpha)
        for analysis, rows in batches
    )
    verdicts = {
        analysis: np.empty((len(study.methods), len(keys)), dtype=np.int8)
        for analysis, keys in distinct_keys.items()
    }
    results = study.run_tasks(_compute_verdict_codes, tasks, [len(rows) for _, rows in batches])
    for (analysis, rows), codes in zip(batches, results, strict=True):
        verdicts[analysis][:, rows] = codes

    records, source = [], study.source
    for scenario in scenarios:
        # Regenerating the tables is cheaper than storing those of hundreds of designs.
        keys, weights = source.generate_tables(scenario.design, scenario.n)
        rows, truth = np.searchsorted(distinct_keys[scenario.analysis], keys), scenario.design.truth
        for method, codes in zip(study.methods, verdicts[scenario.analysis][:, rows], strict=True):
            rate = source.sum_weights(weights[(codes == _INFORMATIVE) | (codes == _INVERTED)])
            records.append(
                {
                    **study.get_key_columns(scenario, method),
                    "truth": truth,
                    "rate": rate,
                    **source.compute_uncertainty(rate, weights),
                    "inverted": source.sum_weights(weights[codes == _INVERTED]),
                    "untested": source.sum_weights(weights[codes == _UNTESTED]),
                }
            )
    return pd.DataFrame(records)


def _compute_verdict_codes(
    counts: Array, analysis: Analysis, methods: list[Method], alpha: float
) -> Array:
    """Return each method's verdict code on `counts` (tables, 4), with shape (methods, tables).

    A table with only one reference class is `_UNTESTED`.
    """
    codes = {method: np.full(len(counts), _UNTESTED, dtype=np.int8) for method in methods}
    positive_counts = counts @ REFERENCE_INDICATOR
    testable = np.flatnonzero((positive_counts > 0) & (positive_counts < analysis.n))
    # A method that selects among other tests runs first, so that they can reuse its verdicts.
    pending = dict.fromkeys(sorted(methods, key=lambda method: -len(method.candidates)), testable)
    for method, rows in pending.items():
        if not len(rows):
            continue
        outcomes = analysis.run_tests(counts[rows], method, alpha)
        codes[method][rows] = [_VERDICT_CODES.get(x.verdict, _NOT_REJECTED) for x in outcomes]
        if analysis.assumed.is_point:
            for other in (pending.keys() - {method}).intersection(method.candidates):
                was_selected = np.array([outcome.procedure == other for outcome in outcomes])
                codes[other][rows[was_selected]] = codes[method][rows[was_selected]]
                pending[other] = rows[~was_selected]
    return np.array(list(codes.values()))


def coverage(
    designs: Designs,
    n: int | Iterable[int],
    *,
    method: str | Iterable[str] = "auto",
    set_method: str = "auto",
    alpha: float = 0.05,
    replications: int | str = 1000,
    tolerance: float = DEFAULT_TOLERANCE,
    rng: Seed = None,
    n_jobs: int | None = None,
    progress: bool | None = None,
) -> pd.DataFrame:
    """The share of studies whose ``conf_set()`` and ``conf_int()`` cover the true accuracy.

    The points of the identified set are observationally equivalent, so coverage is evaluated at
    its lower end, its middle and its upper end, under the reference's true accuracy. A study
    that gives no set or interval counts as not covering.

    Parameters
    ----------
    set_method : {"auto", "lr", "rsw"}
        The method of ``conf_set()``.
    designs, n, method, alpha, replications, tolerance, rng, n_jobs, progress
        As in `rejection_rates`.

    Returns
    -------
    pandas.DataFrame
        A row for each ``design``, ``n``, ``method``, ``target`` and ``point``. The target is
        ``"joint"`` for the set, or a measure with its true ``value`` and its interval's mean
        ``width``. The coverage is ``rate``, with the other columns as in `rejection_rates`.

    Examples
    --------
    >>> from dilstat.simulation import coverage, paper_designs
    >>> rates = coverage(paper_designs()["Design 5"], 500, replications=20)
    >>> rates.query("target == 'sensitivity'")[["point", "value"]]
        point  value
    3   lower    0.7
    4  middle    0.8
    5   upper    0.9
    """
    source = create_table_source(replications, tolerance, rng)
    study = Study.from_options(designs, method, alpha, source, n_jobs=n_jobs, progress=progress)
    set_method = get_region_class("set_method", set_method).name
    scenarios = study.build_scenarios(n, _MAX_COVERAGE_TABLES)
    true_values = np.array([_compute_true_measures(scenario) for scenario in scenarios])
    distinct_keys = study.collect_distinct_tables(scenarios)

    # For each distinct table, its (scenario index, weight) in every scenario that generates it.
    occurrences: dict[Analysis, list[list[tuple[int, float]]]] = {
        analysis: [[] for _ in keys] for analysis, keys in distinct_keys.items()
    }
    scenario_weights = []
    for index, scenario in enumerate(scenarios):
        keys, weights = source.generate_tables(scenario.design, scenario.n)
        rows = np.searchsorted(distinct_keys[scenario.analysis], keys)
        for row, weight in zip(rows.tolist(), weights.tolist(), strict=True):
            occurrences[scenario.analysis][row].append((index, weight))
        scenario_weights.append(weights)

    batches = split_into_batches(distinct_keys, _COVERAGE_BATCH_SIZE)
    method_batches = list(product(range(len(study.methods)), batches))
    tasks = (
        (
            decode_tables(distinct_keys[analysis][rows], analysis.n),
            [true_values[[index for index, _ in occurrences[analysis][row]]] for row in rows],
            analysis,
            study.methods[method_index].name,
            set_method,
            study.alpha,
        )
        for method_index, (analysis, rows) in method_batches
    )
    table_counts = [len(rows) for _, (_, rows) in method_batches]
    results = study.run_tasks(_compute_coverage_statistics, tasks, table_counts)
    totals = np.zeros((len(scenarios), len(study.methods), len(_TARGETS), _STATISTIC_COUNT))
    for (method_index, (analysis, rows)), statistics in zip(method_batches, results, strict=True):
        pairs = (pair for row in rows for pair in occurrences[analysis][row])
        indices, weights = map(np.array, zip(*pairs, strict=True))
        np.add.at(totals[:, method_index], indices, statistics * weights[:, None, None])
    return _build_coverage_frame(study, scenarios, true_values, scenario_weights, totals)


def _compute_true_measures(scenario: Scenario) -> Array:
    """Return the measures at the ends and middle of the population's identified set.

    The shape is (measures, points).
    """
    identified_set = compute_population_set(scenario.design, scenario.design.s)
    if identified_set.is_empty:
        raise ValueError(
            f"Design {scenario.label!r} has no accuracy to cover: its shares and its true s "
            f"contradict dependence={scenario.design.dependence!r}. Drop that restriction."
        )
    youden = np.linspace(identified_set.youden.min(), identified_set.youden.max(), len(_POINTS))
    prevalence = identified_set.prevalence[0]
    specificity, sensitivity = compute_index_accuracy(
        identified_set.index_positive_rate, prevalence, youden
    )
    return evaluate_measures(specificity, sensitivity, prevalence)[: len(DEFAULT_MEASURES)]


def _compute_coverage_statistics(
    counts: Array,
    true_values: list[Array],
    analysis: Analysis,
    method: str,
    set_method: str,
    alpha: float,
) -> Array:
    """Fit each row of `counts`, and return its coverage indicators and interval widths.

    `true_values` has an array (scenarios, measures, points) for each table. The result has shape
    (table and scenario pairs, targets, `_STATISTIC_COUNT`).
    """
    frame = pd.DataFrame(counts, columns=list(CELL_NAMES))
    model = DilationModel.from_studies(
        frame, analysis.assumed, totals="keep", dependence=analysis.dependence
    )
    with warnings.catch_warnings(action="ignore", category=DilstatWarning):  # on sparse tables
        results = model.fit(method, alpha, progress=False)
    blocks = []
    for result, values in zip(results.values(), true_values, strict=True):
        block = np.zeros((len(values), len(_TARGETS), _STATISTIC_COUNT))
        blocks.append(block)
        if not result.method:
            block[..., _IS_UNTESTED] = 1
            continue
        region = result.conf_set(method=set_method)
        block[:, 0, :_WIDTH] = [
            [region.contains(sensitivity=se, specificity=sp) for se, sp in scenario_values[:2].T]
            for scenario_values in values
        ]
        lower, upper = result.conf_int().to_numpy().T
        is_above_lower = lower[:, None] - _COVERAGE_TOLERANCE <= values
        block[:, 1:, :_WIDTH] = is_above_lower & (values <= upper[:, None] + _COVERAGE_TOLERANCE)
        has_width = (lower <= upper) & np.isfinite(lower)
        block[:, 1:, _WIDTH] = np.subtract(upper, lower, out=np.zeros(len(lower)), where=has_width)
        block[:, 1:, _HAS_WIDTH] = has_width
    return np.concatenate(blocks)


def _build_coverage_frame(
    study: Study, scenarios: list[Scenario], true_values: Array, weights: list[Array], totals: Array
) -> pd.DataFrame:
    """Return the frame of `coverage`.

    `totals` holds the weighted sums of the statistics, with shape (scenarios, methods, targets,
    statistics), and `weights` the table weights of each scenario.
    """
    records, source = [], study.source
    for index, method_index, target, point in np.ndindex(*totals.shape[:3], len(_POINTS)):
        sums = totals[index, method_index, target]
        value = true_values[index, target - 1, point] if target else np.nan
        rate = source.sum_weights(sums[point])
        estimates = {"rate": rate, **source.compute_uncertainty(rate, weights[index])}
        if target and np.isnan(value):  # such as a likelihood ratio of 0 / 0
            estimates = dict.fromkeys(estimates, np.nan)
        records.append(
            {
                **study.get_key_columns(scenarios[index], study.methods[method_index]),
                "target": _TARGETS[target],
                "point": _POINTS[point],
                "value": value,
                **estimates,
                "width": sums[_WIDTH] / sums[_HAS_WIDTH] if sums[_HAS_WIDTH] else np.nan,
                "untested": source.sum_weights(sums[_IS_UNTESTED]),
            }
        )
    return pd.DataFrame(records)
