"""The interface of a test of dilation: a function from a batch to p-values, and its features."""

from collections.abc import Callable
from dataclasses import dataclass
from enum import IntEnum
from typing import NamedTuple

import numpy as np

from dilstat.inference.dilation.batch import Batch
from dilstat.numerics.arrays import Array

Rng = np.random.Generator | None


class Detail(IntEnum):
    """Which outputs the caller needs. A lower level is faster, and gives the same decision."""

    DECISION = 0  # the p-value need only be on the correct side of alpha
    PVALUE = 1
    ALL = 2


class ProcedureResult(NamedTuple):
    """A test's outputs, one per table. Critical values may be NaN below `Detail.ALL`."""

    statistic: Array
    critical_value: Array
    pvalue: Array


@dataclass(frozen=True, kw_only=True)
class Procedure:
    """A test of the null hypothesis that the index test is a dilation."""

    name: str  # the value of the `method` argument
    short_name: str  # for a cell of a summary
    title: str
    run: Callable[[Batch, Array, Rng, Detail], ProcedureResult]  # with one alpha per table

    statistic_name: str | None = None  # the statistic's name, if another procedure shares it
    title_under_design: str | None = None
    supports_design: bool = True
    supports_prevalence_range: bool = False  # of a case-control sample
    needs_dense_table: bool = False
    # Whether a validation study enters its likelihood. If not, it is run over a box of s.
    uses_validation_likelihood: bool = False
    # Whether it would mistake a chance violation of a restriction for an inverted test.
    needs_feasible_restriction: bool = True
    # When it does not reject, the confidence set's cutoff is raised to include a dilation, up to
    # this multiple of the chi-squared(2) quantile.
    max_cutoff_ratio: float = 0.0
    # For one table at several s: the row with the minimum statistic, and the test of that minimum.
    run_joint: Callable[[Batch, Array, Rng], tuple[int, ProcedureResult]] | None = None
    # Its own interval for Youden's index, from one table, the outline of s, and alpha.
    compute_youden_interval: Callable[[Batch, Array, float], tuple[float, float]] | None = None
    # Whether it gives a confidence set for the dilator set. That set inverts `run`, or, if there is
    # a `compute_dilator_margin` (of one table at several s, and alpha), is where that is at most 0.
    supports_dilator_set: bool = True
    compute_dilator_margin: Callable[[Batch, float], Array] | None = None
    # A much faster test with nearly the same power, which gives a search its starting value.
    approximation: Procedure | None = None
    # The signed likelihood root at which it starts to reject, roughly, over the normal quantile.
    critical_root_ratio: float = 1.3

    @property
    def candidates(self) -> tuple[Procedure, ...]:
        """The procedures that `choose` can return."""
        return (self,)

    def choose(self, batch: Batch) -> list[Procedure]:
        """Return the procedure to run on each table."""
        return [self] * len(batch)
