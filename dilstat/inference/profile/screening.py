"""The scenarios of a union that can attain a confidence limit, by their first-order limits."""

from collections.abc import Sequence

import numpy as np

from dilstat.assumptions.constraints import Assumptions
from dilstat.identification.latent import Targets
from dilstat.inference.profile.design_effect import (
    compute_class_roots,
    compute_scalings,
    compute_unit_counts,
)
from dilstat.inference.profile.linearized import LinearizedLikelihood
from dilstat.inference.profile.outcomes import build_outcomes
from dilstat.numerics.arrays import Array, Numbers
from dilstat.sampling.estimate import TableEstimate

# In standard errors. Two more degrees of freedom at a kink move a 95% limit by 0.84.
_SLACK = 1.0
_MIN_CLASS_ROOT = 4.0  # nearer to a prevalence of 0 or 1, a bound is far from linear


class ScenarioScreen:
    """Each scenario's lower bound on each target, and its delta-method standard error.

    Arrays have the shape (tables, scenarios, targets). Where the approximation does not apply,
    they are NaN, and the scenario is always selected.
    """

    def __init__(
        self, tables: Sequence[TableEstimate], assumptions: Sequence[Assumptions], targets: Targets
    ) -> None:
        shape = len(tables), assumptions[0].scenario_count, len(targets)
        models, indices = np.divmod(np.arange(np.prod(shape)), len(targets))
        outcomes = build_outcomes(tables, assumptions, complete_only=True)
        likelihood = LinearizedLikelihood(outcomes, assumptions, targets)
        state, bounds = likelihood.initialize(models, np.empty(0), indices)
        unit_counts = compute_unit_counts(tables, assumptions, outcomes)
        counts = (outcomes.counts + unit_counts)[models // shape[1]]  # an empty outcome varies too
        effect = compute_scalings(tables, outcomes, state.slopes, counts, unit_counts).effect
        self._errors = np.sqrt(effect * np.vecdot(counts, state.slopes**2)).reshape(shape)
        roots = np.array(list(map(compute_class_roots, tables, assumptions, strict=True)))
        is_regular = (roots.min(1) > _MIN_CLASS_ROOT)[:, None, None]
        self._bounds = np.where(is_regular, bounds.reshape(shape), np.nan)

    def compute_limits(self, root: float) -> Array:
        """Return the union's first-order limits, `root` standard errors out: (tables, targets)."""
        return np.asarray((self._bounds - root * self._errors).min(1))

    def select_scenarios(self, limits: Array, root: Numbers) -> Array:
        """Return the mask of scenarios within `root` + _SLACK standard errors of `limits`.

        `limits` has the shape (tables, targets), and `root` broadcasts to it.
        """
        distances = np.broadcast_to(root + _SLACK, limits.shape)[:, None] * self._errors
        return np.asarray(~(self._bounds - distances > limits[:, None]))
