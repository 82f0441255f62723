"""The axes of a count table: column roles, test states, and the order of a 2 x 2 table's cells."""

from enum import IntEnum
from itertools import product
from typing import NamedTuple

import numpy as np

from dilstat.numerics.arrays import Array
from dilstat.sampling.records import MISSING

MAX_COUNT = 10**15  # integers are exact in floating point up to 9e15

CELL_NAMES = ("tp", "fp", "fn", "tn")  # the order of a flattened 2 x 2 table
INDEX_INDICATOR = np.array([1.0, 1.0, 0.0, 0.0])  # t in each cell: shares @ this is P(t = 1)
REFERENCE_INDICATOR = np.array([1.0, 0.0, 1.0, 0.0])  # r in each cell
FLIPPED_CELL_ORDER = [2, 3, 0, 1]  # permutes the cells to replace t by 1 - t
AGREEMENT_DIRECTION = np.array([1.0, -1.0, -1.0, 1.0])  # raises P(t = r) and keeps both margins

# A pattern is what a row shows: a cell; t = 1 or t = 0 without r; or r = 1 or r = 0 without t.
UNVERIFIED_NAMES = ("unverified_positive", "unverified_negative")
PATTERN_NAMES = (*CELL_NAMES, *UNVERIFIED_NAMES, "unindexed_positive", "unindexed_negative")
PATTERN_COUNT = len(PATTERN_NAMES)
PATTERN_LEVELS = np.array([1, 1, 0, 0, 1, 0, MISSING, MISSING])  # t in each pattern
PATTERN_REFERENCE = np.array([1, 0, 1, 0, MISSING, MISSING, 1, 0])  # r in each pattern
# Permutes these patterns to the order of a `TableEstimate`. It is its own inverse.
ESTIMATE_ORDER = np.array([3, 1, 2, 0, 5, 4, 7, 6])

# An audit with no reference has this reference name, and r = 0 in every row. So it has two cells.
NO_REFERENCE = "(none)"
INDEX_PATTERN_NAMES = {1: "index_positive", 3: "index_negative", 7: "unindexed"}  # by pattern

# The axes that have no `Role`.
VERIFIED_BY = "verified_by"  # the covariates on which verification depended
VERIFICATION_CLASS = "verification_class"  # numbered from 1; 0 is for rows without a class
ROW_TYPE = "line"  # the sets of rows whose shares survey software has estimated


class Role(NamedTuple):
    """A use of a column other than as a test or a group. Rows that lack its value are dropped."""

    option: str  # the argument's name, in Python and in R
    title: str | None  # in a summary
    is_weight: bool = False  # whether its values are summed; otherwise they become an axis


FREQUENCY = Role("freq_weights", None, is_weight=True)
WEIGHT = Role("weights", "Weights", is_weight=True)
STRATUM = Role("strata", "Strata")
CLUSTER = Role("cluster", "Clusters")
S_BY = Role("s_by", "Reference differs by")  # not in `RowOptions`: only DilationModel takes it
# Every data frame engine, R and the summaries read this list. The axes are nested in its order.
ROLES = (FREQUENCY, WEIGHT, STRATUM, CLUSTER, S_BY)


class State(IntEnum):
    """The levels of a test's axis. Below ZERO_WEIGHT, `state % 2` is the binary result."""

    NEGATIVE = 0
    POSITIVE = 1
    RECODED_NEGATIVE = 2
    RECODED_POSITIVE = 3
    ZERO_WEIGHT = 4  # from here on the row has no result, and the highest state gives the reason
    INDETERMINATE = 5
    MISSING = 6
    MISSING_DESIGN = 7  # a design variable, such as the weight, is missing


STATES = tuple(State)
# Fields of `TableMetadata`: the rows in each state from ZERO_WEIGHT to MISSING, and recoded rows.
METADATA_COUNTERS = ("zero_weight_count", "indeterminate_count", "missing_count", "recoded_count")


def _build_state_tables() -> tuple[Array, Array]:
    """Return the pattern of each pair (t, r) of states, and what one such row adds to each counter.

    The shapes are (2, states, states) and (2, states, states, counters). The first index is 1 if
    rows with one missing result are used. An unused row has the pattern PATTERN_COUNT. The counters
    are the patterns, followed by METADATA_COUNTERS.
    """
    patterns = np.full((2, len(STATES), len(STATES)), PATTERN_COUNT)
    increments = np.zeros((*patterns.shape, len(METADATA_COUNTERS)))
    for t, r in product(State, State):
        lowest, highest = sorted((t, r))
        if highest < State.ZERO_WEIGHT:
            patterns[:, t, r] = 3 - 2 * (t % 2) - r % 2
            increments[:, t, r, -1] = highest > State.POSITIVE
            continue
        increments[:, t, r, min(highest, State.MISSING) - State.ZERO_WEIGHT] = 1
        if highest == State.MISSING and lowest < State.ZERO_WEIGHT:
            patterns[1, t, r] = (5 if r == State.MISSING else 7) - lowest % 2
    is_pattern = patterns[..., None] == np.arange(PATTERN_COUNT)
    return patterns, np.concatenate([is_pattern, increments], axis=-1)


PATTERN_BY_STATES, COUNTER_INCREMENTS = _build_state_tables()
