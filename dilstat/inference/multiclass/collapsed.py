"""Ratios on the binary latent tables to which a multiclass question collapses.

A question defines a binary reference r and a binary truth y that differ only if the class label is
wrong. So a limit on the labels' error rate is also one on P(r != y).
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from dilstat.assumptions.constraints import Assumptions
from dilstat.assumptions.reference import Reference
from dilstat.identification.latent import Targets
from dilstat.inference.profile.intervals import ProfileSolver, enclose_bounds
from dilstat.numerics.arrays import Array
from dilstat.numerics.tolerances import EQUALITY_TOLERANCE
from dilstat.sampling.estimate import TableEstimate

_ABOVE_MAXIMUM = 2.0  # every ratio here lies in [-1, 1]


@dataclass(frozen=True, eq=False)
class CollapsedRatios:
    """The bounds and limits of ratios of linear forms, on tables with equally many levels.

    `numerators` and `denominators` broadcast to (measures, 2, y, r, level). The second axis has
    the forms of the lower and of the upper limit. Results have the shape (tables, measures, 2).
    """

    tables: Sequence[TableEstimate]
    s: Reference | None
    numerators: Array
    denominators: Array

    @cached_property
    def _forms(self) -> Array:
        """The numerators and denominators to minimise, in shape (2, targets, y, cells)."""
        shape = len(self.numerators), 2, 2, *self.tables[0].shares.shape
        signed = self.numerators * np.array([1, -1])[:, None, None, None]
        forms = [np.broadcast_to(form, shape) for form in (signed, self.denominators)]
        return np.array(forms, float).reshape(2, 2 * shape[0], 2, -1)

    @cached_property
    def bounds(self) -> Array:
        """The exact range of each ratio, by Dinkelbach's iteration; NaN if it is always 0 / 0.

        An audited cell has its estimated rate of y = 1, and its errors count against the error
        rate. In the other cells, the rest of the error rate goes to the most effective flips first.
        """
        shares = np.array([table.shares.ravel() for table in self.tables])
        r = np.arange(2).repeat(size := shares.shape[1] // 2)
        rates, capacities = np.tile(1.0 * r, (len(shares), 1)), shares.copy()
        for index, table in enumerate(self.tables):
            if table.audited is not None and table.case_rates is not None:
                is_audited = table.audited[: 2 * size] > 0
                rates[index] = np.where(is_audited, table.case_rates[: 2 * size], r)
                capacities[index] *= ~is_audited
        error_rate = 1.0 if self.s is None else self.s.error_rate
        budget = np.maximum(error_rate - np.vecdot(shares, abs(rates - r)), 0)[:, None, None]
        latent = np.stack([1 - rates, rates], axis=1) * shares[:, None]
        base = np.einsum("fkyc,tyc->ftk", self._forms, latent)
        slopes = (self._forms[:, :, 1] - self._forms[:, :, 0]) * (1 - 2 * r)  # of a flip
        values = np.full(base.shape[1:], _ABOVE_MAXIMUM)
        while True:
            costs = slopes[0] - values[..., None] * slopes[1]
            order = costs.argsort(-1)
            sizes = np.take_along_axis(capacities[:, None] * (costs < 0), order, -1)
            flips = np.diff(np.minimum(sizes.cumsum(-1), budget), prepend=0)
            flips = np.take_along_axis(flips, order.argsort(-1), -1)
            numerators, denominators = base + np.einsum("fkc,tkc->ftk", slopes, flips)
            is_lower = numerators < values * denominators - EQUALITY_TOLERANCE
            if not (is_lower := is_lower & (denominators > EQUALITY_TOLERANCE)).any():
                break
            np.divide(numerators, denominators, out=values, where=is_lower)
        values = np.where(values == _ABOVE_MAXIMUM, np.nan, values.round(14).clip(-1, 1))
        return np.asarray(values.reshape(len(values), -1, 2) * [1, -1] + 0.0)

    def compute_intervals(self, alpha: float) -> Array:
        """Return the profile-likelihood limits at the level 1 - `alpha`."""
        intervals = enclose_bounds(self.solver.compute_intervals(alpha), self.bounds)
        return np.where(np.isnan(self.bounds), np.nan, intervals)

    @cached_property
    def solver(self) -> ProfileSolver:
        """The solver, with each ratio a / b written as (a total) / sqrt((b total)^2)."""
        forms = self._forms.reshape(*self._forms.shape[:2], -1)[[0, 1, 1]].swapaxes(0, 1)
        matrices = (forms[..., None] + forms[..., None, :]) / 2
        minimum, is_quasilinear = -1.0 * (forms[:, 0].min(1) < 0), np.ones(len(forms), bool)
        targets = Targets(minimum, ~is_quasilinear, is_quasilinear, matrices[:, None])
        assumptions = [Assumptions.from_reference(self.s)] * len(self.tables)
        return ProfileSolver(self.tables, assumptions, targets)
