"""The likelihood of a latent table whose blocks of levels have their own assumptions."""

from collections.abc import Sequence
from typing import NamedTuple, cast

import numpy as np

from dilstat.assumptions.constraints import Assumptions, Constraints
from dilstat.assumptions.odds_ratio import LogOddsConstraints
from dilstat.assumptions.partition import PartitionedAssumptions
from dilstat.identification.latent import Targets, get_cell_coordinates
from dilstat.inference.profile.likelihood import CENTRAL_START, LatentLikelihood, StartingPoint
from dilstat.inference.profile.outcomes import Outcomes
from dilstat.numerics.arrays import Array, Numbers
from dilstat.numerics.tolerances import TINY


class _Block(NamedTuple):
    """One block of levels, as a table of its own."""

    likelihood: LatentLikelihood
    models: Array  # for each model of the whole table, the block's model
    outcome_mask: Array  # (outcomes of the whole table,)
    embedding: Array  # (the block's cells, the whole table's cells): 1 where they are the same


class PartitionedLikelihood(LatentLikelihood):
    """The `LatentLikelihood` of `PartitionedAssumptions`.

    Every constraint is invariant to the scale of x. So the whole table's constraints are those of
    its blocks, and any mixture of the blocks' feasible tables is feasible.
    """

    def __init__(
        self,
        outcomes: Outcomes,
        assumptions: Sequence[Assumptions],
        targets: Targets,
        start: StartingPoint,
    ) -> None:
        super().__init__(outcomes, assumptions, targets, start)
        partitions = cast(Sequence[PartitionedAssumptions], assumptions)
        shape = len(partitions), *(block.scenario_count for block in partitions[0].blocks)
        tables, *scenarios = np.indices(shape).reshape(len(shape), -1)
        cell_levels = get_cell_coordinates(outcomes.level_count).level
        self._blocks = []
        for index, levels in enumerate(partitions[0].level_slices):
            level_range = np.arange(levels.start, levels.stop)
            mask = np.isin(outcomes.coordinates[2], level_range)
            subset = Outcomes(*(field[..., mask] for field in outcomes))
            subset.coordinates[2] -= levels.start
            blocks = [partition.blocks[index] for partition in partitions]
            self._blocks.append(
                _Block(
                    LatentLikelihood(subset, blocks, targets, start),
                    tables * shape[1 + index] + scenarios[index],
                    mask,
                    np.eye(len(cell_levels))[np.isin(cell_levels, level_range)],
                )
            )
        self._constraints = constraints = self._join_constraints()
        self._forms = np.hstack([self._forms, constraints.inequalities, constraints.equalities])
        self._layout = self._layout._replace(
            inequality_count=constraints.inequalities.shape[1],
            log_equalities=constraints.log_equalities,
            log_odds=constraints.log_odds,
        )

    def _join_constraints(self) -> Constraints:
        """Return the constraints of all blocks, on the cells of the whole table."""
        equalities, inequalities, log_equalities, is_zero = [], [], [], []
        signs, limits = [], []
        for likelihood, models, _, embedding in self._blocks:
            constraints = likelihood._constraints
            equalities.append(constraints.equalities[models] @ embedding)
            inequalities.append(constraints.inequalities[models] @ embedding)
            log_equalities.append(constraints.log_equalities @ embedding)
            is_zero.append(constraints.is_zero[models] @ embedding)
            if constraints.log_odds:
                signs.append(constraints.log_odds.signs @ embedding)
                limits.append(constraints.log_odds.limits)
        return Constraints(
            np.hstack(equalities),
            np.hstack(inequalities),
            np.vstack(log_equalities),
            np.any(is_zero, axis=0),
            LogOddsConstraints(np.vstack(signs), np.hstack(limits)) if signs else None,
        )

    def _build_initial_table(
        self,
        models: Array,
        counts: Array,
        empty_count: Numbers,
        start: StartingPoint = CENTRAL_START,
    ) -> Array:
        """Return the blocks' initial tables, mixed in their observed shares: (rows, cells)."""
        outcomes, tables = self._outcomes, self._table_indices[models]
        shares = np.maximum(counts, empty_count) / (outcomes.exposures[tables] + TINY)
        shares *= outcomes.unit_counts[tables] > 0
        shares /= shares.sum(1, keepdims=True)
        x = np.zeros((len(models), self._cells.shape[1]))
        for likelihood, block_models, mask, embedding in self._blocks:
            table = likelihood._build_initial_table(
                block_models[models], counts[:, mask], empty_count, start
            )
            x += shares[:, mask].sum(1, keepdims=True) * table @ embedding
        return x
