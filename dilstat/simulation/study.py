"""A simulation study: its validated options, its sources of tables, and its parallel execution."""

import math
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator
from dataclasses import dataclass, replace
from itertools import accumulate, islice
from typing import Any, NamedTuple

import numpy as np

from dilstat.assumptions.dependence import as_restriction
from dilstat.assumptions.reference import Reference
from dilstat.inference.dilation.batch import Batch
from dilstat.inference.dilation.procedure import Detail
from dilstat.inference.dilation.registry import METHODS, Method
from dilstat.inference.dilation.verdicts import TestOutcome, run_dilation_tests
from dilstat.inference.options import FitOptions, Seed, to_generator
from dilstat.messages.errors import check_alpha, check_integer, get_by_name, is_number
from dilstat.messages.progress import create_progress_bar
from dilstat.numerics.arrays import Array
from dilstat.numerics.distributions import compute_clopper_pearson
from dilstat.numerics.tolerances import EQUALITY_TOLERANCE
from dilstat.simulation.designs import Design, Designs, label_designs

DEFAULT_TOLERANCE = 1e-6
MAX_N = 10**12
MAX_REPLICATIONS = 1_000_000
MAX_SCENARIOS = 10_000  # designs times sample sizes
MAX_ENUMERATED_TABLES = 3_000_000  # for one scenario
MAX_TOTAL_TABLES = 500_000_000  # drawn or enumerated, over all scenarios
MAX_DISTINCT_TABLES = 5_000_000
_MAX_BUFFERED_KEYS = 2_000_000
_MAX_INT64_N = 2_000_000  # above this, (n + 1)^3 needs Python's integers


class WeightedTables(NamedTuple):
    """Distinct 2x2 tables of one sample size. Both fields have shape (tables,)."""

    keys: Array  # from `encode_tables`
    weights: Array  # the probability of each table, or its share of the replications


def encode_tables(tp: Array, fp: Array, fn: Array, n: int) -> Array:
    """Return each table of total `n` as one base-(n + 1) integer, which sorts faster than a row."""
    leading_digit = tp.astype(np.int64 if n <= _MAX_INT64_N else object)
    return np.asarray((leading_digit * (n + 1) + fp) * (n + 1) + fn)


def decode_tables(keys: Array, n: int) -> Array:
    """Return the counts (tp, fp, fn, tn) of encoded tables, with shape (tables, 4)."""
    tp, fp, fn = keys // (n + 1) // (n + 1), keys // (n + 1) % (n + 1), keys % (n + 1)
    return np.column_stack([tp, fp, fn, n - tp - fp - fn]).astype(np.int64)


@dataclass(frozen=True)
class MonteCarloSource:
    """Draws multinomial tables. Each design and size has its own independent random stream."""

    replications: int
    seed: int

    def count_tables(self, design: Design, n: int) -> int:
        return self.replications

    def generate_tables(self, design: Design, n: int) -> WeightedTables:
        design_entropy = [round(share * 10**12) for share in design.shares]
        rng = np.random.default_rng([self.seed, n, *design_entropy])
        tp, fp, fn, _ = rng.multinomial(n, design.shares, self.replications).T
        keys, frequencies = np.unique(encode_tables(tp, fp, fn, n), return_counts=True)
        return WeightedTables(keys, frequencies / self.replications)

    def sum_weights(self, weights: Array) -> float:
        """Return the sum of `weights`, rounded to a multiple of 1 / `replications`."""
        return round(float(weights.sum()) * self.replications) / self.replications

    def compute_uncertainty(self, rate: float, weights: Array) -> dict[str, float]:
        """Return the binomial standard error of `rate`, and its 95% Clopper-Pearson limits."""
        count = self.replications
        lower, upper = compute_clopper_pearson(round(rate * count), count, 0.05)
        return {"std_error": (rate * (1 - rate) / count) ** 0.5, "lower": lower, "upper": upper}


@dataclass(frozen=True)
class EnumerationSource:
    """Enumerates every table, except the least likely ones up to total probability `tolerance`."""

    tolerance: float

    def count_tables(self, design: Design, n: int) -> int:
        """Return the number of candidate tables. Raise if it exceeds `MAX_ENUMERATED_TABLES`."""
        count = math.prod(map(len, self._compute_cell_ranges(design, n)))
        if count > MAX_ENUMERATED_TABLES:
            raise ValueError(
                f"Summing over all tables of n = {n:,} would list about {count:,}, and the limit "
                f"is {MAX_ENUMERATED_TABLES:,}. Give a number of replications, or a larger "
                "tolerance."
            )
        return count

    def generate_tables(self, design: Design, n: int) -> WeightedTables:
        from scipy.stats import binom

        # Factor the multinomial into conditional binomials, from the rarest cell up. Unlike log
        # factorials, this loses no precision at large n.
        order = np.argsort(design.shares, kind="stable")
        shares = np.array(design.shares)[order]
        conditional_shares = shares / shares[::-1].cumsum()[::-1]
        first, second, third = map(np.array, self._compute_cell_ranges(design, n))
        pair_sums = first[:, None] + second
        distinct_sums = np.arange(pair_sums.min(), pair_sums.max() + 1)[:, None]
        first_pmf = binom.pmf(first, n, conditional_shares[0])[:, None]
        pair_pmf = first_pmf * binom.pmf(second, n - first[:, None], conditional_shares[1])
        third_pmf = binom.pmf(third, np.maximum(n - distinct_sums, 0), conditional_shares[2])
        weights = pair_pmf[..., None] * third_pmf[pair_sums - pair_sums.min()]

        # Drop the least likely tables within the ranges, up to the rest of the tolerance.
        sorted_weights = np.sort(weights[weights > 0])
        remaining_tolerance = self.tolerance - max(1 - sorted_weights.sum(), 0)
        cutoff = sorted_weights[np.searchsorted(sorted_weights.cumsum(), remaining_tolerance)]
        i, j, k = np.nonzero(weights >= cutoff)
        cells = first[i], second[j], third[k], n - pair_sums[i, j] - third[k]
        tp, fp, fn, _ = (cells[index] for index in np.argsort(order))
        return WeightedTables(encode_tables(tp, fp, fn, n), weights[i, j, k])

    def sum_weights(self, weights: Array) -> float:
        return min(float(weights.sum()), 1.0)

    def compute_uncertainty(self, rate: float, weights: Array) -> dict[str, float]:
        """Return sure limits on `rate`, given the `weights` of all the enumerated tables."""
        skipped_probability = 1 - self.sum_weights(weights)
        return {"std_error": 0.0, "lower": rate, "upper": min(rate + skipped_probability, 1.0)}

    def _compute_cell_ranges(self, design: Design, n: int) -> list[range]:
        """Return count ranges for the three rarest cells, which omit at most `tolerance` / 2."""
        from scipy.stats import binom

        shares, tail = np.sort(design.shares)[:3], self.tolerance / 12
        limits = zip(binom.ppf(tail, n, shares), binom.isf(tail, n, shares), strict=True)
        return [range(max(int(low), 0), int(high) + 1) for low, high in limits]


type TableSource = MonteCarloSource | EnumerationSource


def create_table_source(replications: int | str, tolerance: float, rng: Seed) -> TableSource:
    """Validate these options of `rejection_rates`, and return the source that they select."""
    if not (is_number(tolerance) and EQUALITY_TOLERANCE <= tolerance <= 0.1):
        raise ValueError(f"tolerance must be a number from 1e-12 to 0.1, got {tolerance!r}.")
    seed_generator = to_generator(0 if rng is None else rng)
    assert seed_generator is not None
    if isinstance(replications, str) and replications.strip().lower() == "all":
        return EnumerationSource(float(tolerance))
    if tolerance != DEFAULT_TOLERANCE:
        raise ValueError('tolerance applies only with replications="all". Leave it out.')
    count = check_integer("replications", replications, 1, MAX_REPLICATIONS, ' or "all"')
    return MonteCarloSource(count, int(seed_generator.integers(2**63)))


class Analysis(NamedTuple):
    """The inputs of a fit besides its table. Scenarios with equal ones share their fits."""

    n: int
    assumed: Reference
    dependence: str | None

    def run_tests(self, counts: Array, method: Method, alpha: float) -> list[TestOutcome]:
        """Return the decision of `DilationModel.fit` on each row of `counts`, shape (tables, 4).

        A p-value is computed only as precisely as the decision needs.
        """
        options = FitOptions(as_restriction(self.dependence), method, alpha)
        batch = replace(Batch.from_counts(counts), restriction=options.restriction)
        references = [options.resolve_reference(self.assumed)] * len(counts)
        return run_dilation_tests(batch, references, options, detail=Detail.DECISION)


class Scenario(NamedTuple):
    """One design at one sample size."""

    label: Hashable
    design: Design
    n: int

    @property
    def analysis(self) -> Analysis:
        return Analysis(self.n, self.design.assumed, self.design.dependence)


@dataclass(frozen=True)
class Study:
    """The options that all simulation functions share, validated before any long computation."""

    designs: dict[Hashable, Design]
    methods: list[Method]
    alpha: float
    source: TableSource
    n_jobs: int | None
    progress: bool | None

    @classmethod
    def from_options(
        cls,
        designs: Designs,
        method: str | Iterable[str],
        alpha: float,
        source: TableSource,
        *,
        n_jobs: int | None,
        progress: bool | None,
    ) -> Study:
        designs, alpha = label_designs(designs), check_alpha(alpha)
        methods = [
            get_by_name("method", name, METHODS) for name in _to_nonempty_list("method", method)
        ]
        if not all(each.uses_validation_likelihood for each in methods):
            for design in designs.values():
                design.assumed._check_confidence_box(
                    alpha
                )  # raises if its confidence box is unusable
        if n_jobs is not None:
            if not (is_number(n_jobs) and n_jobs and float(n_jobs).is_integer()):
                raise ValueError(
                    f"n_jobs must be a number of workers, or -1 for all cores, got {n_jobs!r}."
                )
            n_jobs = int(n_jobs)
        return cls(designs, list(dict.fromkeys(methods)), alpha, source, n_jobs, progress)

    def build_scenarios(
        self, n: int | Iterable[int], max_tables: int = MAX_TOTAL_TABLES
    ) -> list[Scenario]:
        """Return every design at every size in `n`. Raise if they need over `max_tables` tables."""
        sizes = _to_nonempty_list("n", n)
        if len(self.designs) * len(sizes) > MAX_SCENARIOS:
            raise ValueError(
                f"{len(self.designs):,} designs at {len(sizes):,} sample sizes exceed the limit of "
                f"{MAX_SCENARIOS:,} pairs. Use fewer, or split the study."
            )
        sizes = list(dict.fromkeys(check_integer("n", size, 1, MAX_N) for size in sizes))
        scenarios = [Scenario(*item, size) for item in self.designs.items() for size in sizes]
        table_counts = (self.source.count_tables(x.design, x.n) for x in scenarios)
        if any(total > max_tables for total in accumulate(table_counts)):
            raise ValueError(
                f"The study exceeds the limit of {max_tables:,} tables over all its designs and "
                "sample sizes. Use fewer of those or fewer replications, or split it."
            )
        return scenarios

    def get_key_columns(self, scenario: Scenario, method: Method) -> dict[str, object]:
        """Return the columns that identify a row of results."""
        label, _, n = scenario
        return {"design": label, "n": n, "method": method.name, "alpha": self.alpha}

    def collect_distinct_tables(self, scenarios: list[Scenario]) -> dict[Analysis, Array]:
        """Return, for each analysis, the sorted keys of the tables that its scenarios generate."""
        groups: dict[Analysis, list[Scenario]] = defaultdict(list)
        for scenario in scenarios:
            groups[scenario.analysis].append(scenario)
        distinct_keys, total = {}, 0
        for analysis, group in groups.items():
            merged, buffer = np.empty(0, dtype=np.int64), []
            for scenario in group:
                buffer.append(self.source.generate_tables(scenario.design, scenario.n).keys)
                if scenario is group[-1] or sum(map(len, buffer)) > _MAX_BUFFERED_KEYS:
                    keys = np.sort(np.concatenate([merged, *buffer]))  # faster than np.unique
                    merged, buffer = keys[np.append(True, keys[1:] != keys[:-1])], []
                    if total + len(merged) > MAX_DISTINCT_TABLES:
                        raise ValueError(
                            f"The study exceeds the limit of {MAX_DISTINCT_TABLES:,} distinct "
                            "tables to fit. Use fewer designs, sample sizes or replications, or "
                            "split it."
                        )
            distinct_keys[analysis] = merged
            total += len(merged)
        return distinct_keys

    def run_tasks(
        self,
        function: Callable[..., Array],
        tasks: Iterable[tuple[object, ...]],
        table_counts: list[int],
    ) -> Iterator[Array]:
        """Yield ``function(*task)`` for each of `tasks`, in order, computed in parallel.

        `table_counts` holds the number of tables in each task, for the progress bar.
        """
        from joblib import Parallel, delayed
        from joblib.parallel import get_active_backend

        can_stream = get_active_backend()[0].supports_return_generator
        parallel = Parallel(n_jobs=self.n_jobs, return_as="generator" if can_stream else "list")
        with create_progress_bar("Simulating", sum(table_counts), self.progress) as bar:
            results = parallel(delayed(function)(*task) for task in tasks)
            for result, table_count in zip(results, table_counts, strict=True):
                bar.update(table_count)
                yield result


def split_into_batches(
    distinct_keys: dict[Analysis, Array], batch_size: int
) -> list[tuple[Analysis, Array]]:
    """Return batches of at most `batch_size` tables, each as an analysis and indices of its keys.

    The batches do not depend on the number of workers. Tables are sorted by their margins, up to
    relabelling, because the exact test shares work between equal margins.
    """
    batches = []
    for analysis, keys in distinct_keys.items():
        tp, fp, fn, tn = decode_tables(keys, analysis.n).T
        order = np.lexsort([np.minimum(tp + fp, fn + tn), np.minimum(tp + fn, fp + tn)])
        batches += [(analysis, x) for x in np.array_split(order, math.ceil(len(keys) / batch_size))]
    return batches


def _to_nonempty_list(parameter: str, value: object) -> list[Any]:
    """Return a scalar or an iterable as a list, truncated to `MAX_SCENARIOS` + 1 items."""
    if isinstance(value, np.ndarray):
        value = value.ravel()
    if isinstance(value, str) or not isinstance(value, Iterable):
        return [value]
    if not (items := list(islice(value, MAX_SCENARIOS + 1))):
        raise ValueError(f"{parameter} is empty. Give at least one value.")
    return items
