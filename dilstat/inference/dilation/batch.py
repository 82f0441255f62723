"""The input of every test of dilation: arrays of 2 x 2 tables, each at one reference accuracy."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial

import numpy as np

from dilstat.assumptions.dependence import UNRESTRICTED, Restriction
from dilstat.identification.bounds import (
    build_prevalence_grid,
    compute_implied_prevalence,
    compute_population_shares,
    has_both_classes,
)
from dilstat.inference.dilation.likelihood_root import LikelihoodRoots, compute_likelihood_roots
from dilstat.inference.dilation.sampling_design import (
    ESTIMATE_CELLS,
    BatchDesign,
    ProfileInputs,
    compute_design_roots,
    has_design,
)
from dilstat.numerics.arrays import Array, Numbers, select_rows, unpack_columns
from dilstat.numerics.distributions import to_normal_alpha
from dilstat.numerics.tolerances import FLOAT32_TOLERANCE, TINY
from dilstat.sampling.estimate import TableEstimate
from dilstat.tables.axes import REFERENCE_INDICATOR
from dilstat.tables.sample import Sample

_SIGNS = np.array([1.0, -1.0])
_COUNT_DECIMALS = 9


@dataclass(frozen=True, eq=False, kw_only=True)
class Batch:
    """Tables with the same kind of sampling design. Every array has one row per table."""

    shares: Array  # (tables, 4), of the population; for case-control, at the lowest prevalence
    complete_counts: Array  # (tables, 4), of the rows that have both results
    s0: Array
    s1: Array
    restriction: Restriction = UNRESTRICTED
    design: BatchDesign | None = None  # None for simple random samples
    prevalence_ranges: Array | None = None  # (tables, 2), for case-control samples

    @classmethod
    def from_counts(cls, counts: Array, s0: Numbers = 1.0, s1: Numbers = 1.0) -> Batch:
        """Return simple random samples with `counts`, of shape (tables, 4)."""
        counts, ones = np.asarray(counts, dtype=float), np.ones(len(counts))
        shares = counts / counts.sum(1)[:, None]
        return cls(shares=shares, complete_counts=counts, s0=ones * s0, s1=ones * s1)

    @classmethod
    def from_sample(cls, sample: Sample, restriction: Restriction = UNRESTRICTED) -> Batch:
        """Return a batch of one table, with a perfect reference until `with_accuracy` is called."""
        return cls.group_samples([sample], restriction)[0][1]

    @classmethod
    def group_samples(
        cls, samples: Sequence[Sample], restriction: Restriction
    ) -> list[tuple[list[int], Batch]]:
        """Return (indices into `samples`, batch) for each kind of sampling design among them."""
        groups: dict[tuple[bool, bool], list[int]] = {}
        for row, sample in enumerate(samples):
            groups.setdefault((has_design(sample), bool(sample.prevalence)), []).append(row)
        batches = []
        for (is_complex, is_case_control), rows in groups.items():
            members, ones = [samples[row] for row in rows], np.ones(len(rows))
            batch = cls(
                shares=np.array([sample.shares for sample in members]),
                complete_counts=np.array([sample.counts for sample in members], dtype=float),
                s0=ones,
                s1=ones,
                restriction=restriction,
                design=BatchDesign.from_samples(members) if is_complex else None,
            )
            if is_case_control:
                batch = batch.with_prevalence(np.array([sample.prevalence for sample in members]))
            batches.append((rows, batch))
        return batches

    def __len__(self) -> int:
        return len(self.shares)

    def select(self, rows: Array | list[int] | slice) -> Batch:
        """Return the batch of the tables at `rows`."""
        ranges = self.prevalence_ranges
        return Batch(
            shares=self.shares[rows],
            complete_counts=self.complete_counts[rows],
            s0=self.s0[rows],
            s1=self.s1[rows],
            restriction=self.restriction,
            design=self.design and select_rows(self.design, rows),
            prevalence_ranges=None if ranges is None else ranges[rows],
        )

    def with_accuracy(self, s: Array) -> Batch:
        """Return the batch with the rows (s0, s1) of `s`. A single table is repeated to match."""
        batch = self if len(self) == len(s) else self.select(np.zeros(len(s), dtype=int))
        shares, s0, s1 = batch.shares, s[:, 0], s[:, 1]
        if batch.prevalence_ranges is not None:
            shares = compute_population_shares(shares, s0, s1, batch.prevalence_ranges[:, 0])
        return Batch(  # several times faster than `replace`
            shares=shares,
            complete_counts=batch.complete_counts,
            s0=s0,
            s1=s1,
            restriction=batch.restriction,
            design=batch.design,
            prevalence_ranges=batch.prevalence_ranges,
        )

    def with_prevalence(self, ranges: Array) -> Batch:
        """Return case-control samples reweighted to the prevalence `ranges` (tables, 2)."""
        shares = compute_population_shares(self.shares, self.s0, self.s1, ranges[:, 0])
        return replace(self, shares=shares, prevalence_ranges=ranges)

    def expand_prevalence(self, count: int) -> list[Batch]:
        """Return one table at up to `count` prevalences in its range, or itself if it has none."""
        if self.prevalence_ranges is None:
            return [self]
        values = build_prevalence_grid(self.prevalence_ranges[0], count)
        return [self.with_prevalence(np.full((1, 2), value)) for value in values]

    def expand_grid(self, s: Array, count: int) -> Batch:
        """Return one table at each row of `s` and, within that, at up to `count` prevalences."""
        if self.prevalence_ranges is None:
            return self.with_accuracy(s)
        values = build_prevalence_grid(self.prevalence_ranges[0], count)
        ranges = np.tile(values[:, None], (len(s), 2))
        return self.with_accuracy(s.repeat(len(values), axis=0)).with_prevalence(ranges)

    def split_prevalence_ends(self) -> list[Batch]:
        """Return the batch at each distinct end of its prevalence ranges, or itself without any."""
        if (ranges := self.prevalence_ranges) is None:
            return [self]
        ends = (0, 1) if np.ptp(ranges, axis=1).any() else (0,)
        return [self.with_prevalence(ranges[:, [end, end]]) for end in ends]

    def drop_design(self) -> Batch:
        """Return the complete rows, as if they were simple random samples."""
        batch = Batch.from_counts(self.complete_counts, self.s0, self.s1)
        return replace(batch, restriction=self.restriction)

    @property
    def known_prevalence(self) -> tuple[float, ...] | None:
        """The first table's prevalence range, if it is a case-control sample."""
        ranges = self.prevalence_ranges
        return None if ranges is None else tuple(ranges[0].tolist())

    @cached_property
    def nobs(self) -> Array:
        return np.asarray(self.complete_counts.sum(1))

    @cached_property
    def effective_size(self) -> Array:
        """`nobs` divided by the largest design effect of any linear function of the shares."""
        if not self.design:
            return self.nobs
        scaled = self.compute_loadings() / np.sqrt(self.shares + TINY)[..., None]
        max_variance = np.linalg.eigvalsh(scaled.mT @ scaled)[:, -1]
        return np.asarray(1 / np.maximum(max_variance, FLOAT32_TOLERANCE / self.nobs))

    @cached_property
    def effective_counts(self) -> Array:
        """The shares times `effective_size`, which are the observed counts without a design."""
        if not self.design:
            return self.complete_counts
        return np.asarray((self.shares * self.effective_size[:, None]).round(_COUNT_DECIMALS))

    @property
    def min_count(self) -> Array:
        """Each table's smallest cell count, effective or observed."""
        return np.asarray(np.minimum(self.effective_counts, self.complete_counts).min(1))

    @cached_property
    def roots(self) -> LikelihoodRoots:
        """The signed likelihood roots against a dilation, minimised over a prevalence range."""
        if not (self.design or self.restriction.is_nonlinear):
            counts, s0, s1 = map(unpack_columns, (self.complete_counts, self.s0, self.s1))
            return compute_likelihood_roots(counts, s0, s1, self.restriction)
        # The constraint is concave in the prevalence, so its minimum is at an end of the range.
        df = self.design.df if self.design else self.df
        roots, *others = (
            compute_design_roots(end.profile_inputs, self.restriction, end.is_testable, df)
            for end in self.split_prevalence_ends()
        )
        for other in others:
            is_opposed = roots.is_inverted != other.is_inverted
            select_lower = partial(np.where, roots.root <= other.root)
            roots = LikelihoodRoots(*map(select_lower, roots, other, strict=True))
            roots = roots._replace(root=np.where(is_opposed, np.minimum(roots.root, 0), roots.root))
        return LikelihoodRoots(*map(unpack_columns, roots))

    @property
    def estimates(self) -> Array:
        """Each table's `TableEstimate`."""
        if self.design:
            return self.design.estimates
        counts = self.complete_counts[:, ESTIMATE_CELLS].reshape(-1, 2, 2)
        return np.fromiter(map(TableEstimate.from_counts, counts), object)

    @property
    def profile_inputs(self) -> ProfileInputs:
        ranges, loadings = self.prevalence_ranges, self.compute_loadings()
        prevalence = np.full((len(self), 2), np.nan) if ranges is None else ranges
        accuracy = np.column_stack([self.s0, self.s1])
        return ProfileInputs(self.estimates, self.shares, loadings, self.nobs, accuracy, prevalence)

    @property
    def df(self) -> Array:
        """The degrees of freedom of the test of dilation: infinite without a design."""
        return np.ravel(self.roots.df) if self.design else np.full(len(self), np.inf)

    @cached_property
    def positive_rate(self) -> Array:
        """P(r = 1)."""
        return np.asarray(self.shares @ REFERENCE_INDICATOR)

    @cached_property
    def prevalence(self) -> Array:
        """P(y = 1) as s implies it. It is outside [0, 1] where s contradicts P(r = 1)."""
        return compute_implied_prevalence(self.positive_rate, self.s0, self.s1)

    @cached_property
    def is_testable(self) -> Array:
        """Whether 0 < prevalence < 1, so that a rejection concerns the index test and not s.

        Under independence it always does, since with only one true class t and r are independent.
        """
        rate, s0, s1 = map(unpack_columns, (self.positive_rate, self.s0, self.s1))
        is_testable = has_both_classes(rate, s0, s1) | self.restriction.identifies_point
        return np.array(is_testable, ndmin=1)

    @property
    def max_index_accuracy(self) -> Array:
        """The highest (specificity, sensitivity) that the restriction allows: (2, tables)."""
        return self.restriction.compute_max_accuracy(self.s0, self.s1)

    def compute_loadings(self) -> Array:
        """Return a square root L of the shares' covariance L @ L.T, in shape (tables, 4, 3).

        Without a design, its columns are the errors of P(r = 1) and of P(t = 1 | r) for r = 1, 0.
        """
        if self.design and self.prevalence_ranges is not None:
            return self.design.compute_case_control_loadings(self.shares)
        if self.design:
            return self.design.loadings
        table = self.shares.reshape(-1, 2, 2)  # rows t = 1, 0; columns r = 1, 0
        class_shares = table[:, 0] + table[:, 1]
        loadings = np.zeros((len(self), 4, 3))
        root_odds = np.sqrt(class_shares[:, ::-1] / class_shares) * _SIGNS
        loadings[:, :, 0] = (table * root_odds[:, None]).reshape(-1, 4)
        within_class = np.sqrt(table[:, 0] * table[:, 1] / class_shares)
        loadings[:, 0::2, 1], loadings[:, 1::2, 2] = within_class.T[:, :, None] * _SIGNS
        return np.asarray(loadings / np.sqrt(self.nobs)[:, None, None])

    def adjust_alpha(self, alpha: Numbers) -> Array:
        """Return the normal-theory level that gives `alpha` at each design's degrees of freedom."""
        return to_normal_alpha(alpha, self.design.df if self.design else self.df)
