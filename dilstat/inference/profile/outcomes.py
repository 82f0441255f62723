"""Observed tables as multinomial blocks of outcomes.

Outcome o has the count n[o], and a probability in proportion to k[o] P(o), where P(o) is a sum of
latent cells and k[o] is its exposure. The exposure is the sample size in a simple random sample,
and is less for rows that are undersampled.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from dilstat.assumptions.constraints import Assumptions
from dilstat.identification.latent import get_cell_coordinates
from dilstat.numerics.arrays import Array
from dilstat.numerics.tolerances import TINY
from dilstat.sampling.estimate import FIRST_AUDITED_ROWS, UNVERIFIED_ROWS, TableEstimate

MAX_EFFECTIVE_COUNT = 1e10  # of one outcome: beyond it, rounding error would swamp the deviance
UNKNOWN = -1  # the value of y, r or the level in an outcome that does not observe it
VALIDATION_ROWS = -1  # the row class of a validation study's outcomes


class Outcomes(NamedTuple):
    """The outcomes of a batch of tables. Any validation study's four come last."""

    coordinates: Array  # (3, outcomes): y, r and the level, or UNKNOWN
    patterns: Array  # (outcomes,): as in `TableEstimate`
    blocks: Array  # (outcomes,): the index of its multinomial, in ascending order
    row_classes: Array  # (outcomes,): as in `Design.cluster_overlap`
    counts: Array  # (tables, outcomes), as are the rest
    exposures: Array
    # The count that one more row would add. It is 0 for an outcome that only merges others, as
    # that of a row with a missing result does.
    unit_counts: Array
    thinning: Array  # the factor that keeps a count within MAX_EFFECTIVE_COUNT

    @property
    def level_count(self) -> int:
        return int(self.coordinates[2].max()) + 1

    @property
    def cell_mask(self) -> Array:
        """Whether each outcome includes each cell of the latent table: (outcomes, cells)."""
        coordinates, axes = (
            self.coordinates[:, :, None],
            np.array(get_cell_coordinates(self.level_count)),
        )
        return np.asarray(((coordinates == UNKNOWN) | (coordinates == axes[:, None])).all(0))

    def sum_by_block(self, values: Array) -> Array:
        """Return, for each outcome along the last axis, the total of `values` over its block."""
        starts = self.blocks.searchsorted(np.arange(self.blocks[-1] + 1))
        return np.asarray(np.add.reduceat(values, starts, axis=-1)[..., self.blocks])


def build_outcomes(
    tables: Sequence[TableEstimate], assumptions: Sequence[Assumptions], *, complete_only: bool
) -> Outcomes:
    """Return the outcomes that occur in any of the tables.

    These are the cells, the incomplete patterns, their audited parts, and a validation study's
    cells. With `complete_only`, rows that lack a result are represented only by the design's
    variance.
    """

    def stack_field(name: str) -> Array:
        """Return the field `name` of every table, along a new first axis."""
        return np.array([getattr(table, name) for table in tables])

    shares, level_count = stack_field("shares"), tables[0].shares.shape[1]
    r, level = np.indices((2, level_count)).reshape(2, -1)
    counts, row_shares = (
        stack_field(name).reshape(len(tables), -1) for name in ("counts", "row_shares")
    )
    exposures = np.where(counts > 0, counts / (shares.reshape(counts.shape) + TINY), 1 / row_shares)
    unit_counts, row_classes = np.maximum(exposures * row_shares, 1), r
    if not complete_only:
        incomplete = np.hstack([stack_field("unverified"), stack_field("unindexed")])
        margins = np.hstack([shares.sum(1), shares.sum(2)])
        incomplete = incomplete * (margins > 0)  # under a design, a level's share can be 0
        counts = np.hstack([counts, incomplete])
        exposures = np.hstack([exposures, incomplete / (margins + TINY)])
        unit_counts = np.hstack([unit_counts, 0 * incomplete])
        for index, table in enumerate(tables):
            if table.unresolved is not None:
                _add_unresolved_rows(table, counts[index], exposures[index], unit_counts[index])
        r = np.concatenate([r, np.full(level_count, UNKNOWN), [0, 1]])
        level = np.concatenate([level, np.arange(level_count), [UNKNOWN] * 2])
        row_classes = np.where(r == UNKNOWN, UNVERIFIED_ROWS, r)
    patterns = np.arange(len(r))
    y = np.full(len(r), UNKNOWN)

    if tables[0].audited is not None:
        # Each pattern splits in three: not audited, audited non-cases, and audited cases.
        audited, rates = np.minimum(stack_field("audited"), counts), stack_field("case_rates")
        fraction = audited / (counts + TINY)
        counts = np.hstack([counts - audited, audited * (1 - rates), audited * rates])
        exposures = np.tile(exposures, 3) * np.hstack([1 - fraction, fraction, fraction])
        unit_counts = np.tile(unit_counts, 3) * np.hstack([audited == 0, audited > 0, audited > 0])
        audit_classes = np.where(
            patterns < 2 * level_count, FIRST_AUDITED_ROWS + patterns, row_classes
        )
        row_classes = np.concatenate([row_classes, audit_classes, audit_classes])
        y = np.repeat([UNKNOWN, 0, 1], len(r))
        r, level, patterns = np.tile([r, level, patterns], 3)

    blocks = r if assumptions[0].prevalence else 0 * r
    by_outcome = np.array([y, r, level, patterns, blocks, row_classes])
    by_table = np.array([counts, exposures, unit_counts])
    if not (occurs := exposures.any(0)).all():
        by_outcome, by_table = by_outcome[:, occurs], by_table[..., occurs]
    if assumptions[0].validation_counts:
        study_y, study_r = np.indices((2, 2)).reshape(2, -1)
        unknown, study_blocks = np.full(4, UNKNOWN), by_outcome[4, -1] + 1 + study_y
        study = [study_y, study_r, unknown, unknown, study_blocks, np.full(4, VALIDATION_ROWS)]
        by_outcome = np.hstack([by_outcome, study])
        study_counts = np.array([each.validation_counts for each in assumptions], float)[
            :, [3, 1, 2, 0]
        ]
        ones = np.ones(study_counts.shape)
        by_table = np.concatenate([by_table, [study_counts, ones, ones]], axis=2)
    counts, exposures, unit_counts = by_table
    thinning = MAX_EFFECTIVE_COUNT / np.maximum(counts, MAX_EFFECTIVE_COUNT)
    patterns, blocks, row_classes = by_outcome[3:]
    counts, exposures = counts * thinning, exposures * thinning
    return Outcomes(
        by_outcome[:3], patterns, blocks, row_classes, counts, exposures, unit_counts, thinning
    )


def _add_unresolved_rows(
    table: TableEstimate, counts: Array, exposures: Array, unit_counts: Array
) -> None:
    """Update one table's outcome arrays in place, to include its unresolved rows.

    Those are incomplete rows with a level or a reference result that no complete row has. Their
    pattern becomes an outcome, and the cells that it merges get an exposure of 0.
    """
    assert table.unresolved is not None and table.unresolved_shares is not None
    is_unresolved, cell_count = table.unresolved > 0, table.shares.size
    exposures /= 1 - table.unresolved_shares.sum()
    unobserved_cells = np.flatnonzero(is_unresolved[:-2] | is_unresolved[-2:, None])
    exposures[unobserved_cells] = unit_counts[unobserved_cells] = 0
    indices = cell_count + np.flatnonzero(is_unresolved)
    counts[indices], unit_counts[indices] = table.unresolved[is_unresolved], 1
    exposures[indices] = counts[indices] / table.unresolved_shares[is_unresolved]
