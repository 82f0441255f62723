"""Array types, and operations that let one formula take floats (one table) or arrays (many).

Arithmetic on a float is over ten times faster than on an array of length 1.
"""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]
# A float, or a float array that broadcasts against the other arguments. It is not a union, because
# a result is an array exactly when an argument is, which a type checker cannot follow.
Numbers = Any


def unpack_columns(values: Array) -> Numbers:
    """Return `values.T`, or Python floats if `values` has one row. A 1-d array is one column."""
    return values[0].tolist() if len(values) == 1 else values.T


def select_where(condition: Numbers, if_true: Numbers, if_false: Numbers) -> Numbers:
    """Return `np.where(condition, if_true, if_false)`, without an array for a scalar condition."""
    if isinstance(condition, np.ndarray):
        return np.where(condition, if_true, if_false)
    return if_true if condition else if_false


def select_max(a: Numbers, b: Numbers) -> Numbers:
    """Return `np.maximum(a, b)`, with a fast path for floats."""
    return max(a, b) if isinstance(a + b, float) else np.maximum(a, b)


def select_min(a: Numbers, b: Numbers) -> Numbers:
    """Return `np.minimum(a, b)`, with a fast path for floats."""
    return min(a, b) if isinstance(a + b, float) else np.minimum(a, b)


def compute_exp(x: Numbers) -> Numbers:
    """Return `np.exp(x)`, or a Python float for one: NumPy's scalars are several times slower."""
    return math.exp(x) if type(x) is float else np.exp(x)


def compute_log(x: Numbers) -> Numbers:
    """Return `np.log(x)`, or a Python float for one. `x` must be positive."""
    return math.log(x) if type(x) is float else np.log(x)


def select_rows[T: tuple[Array, ...]](arrays: T, rows: Array | list[int] | slice) -> T:
    """Return the named tuple `arrays` with each field indexed by `rows` on its first axis."""
    return type(arrays)(*(array[rows] for array in arrays))


def reorder_levels(values: Array, order: Array) -> Array:
    """Return `np.take_along_axis(values, order, -1)`, several times faster on long rows."""
    starts = np.arange(0, values.size, values.shape[-1]).reshape(*values.shape[:-1], 1)
    return np.asarray(values.ravel().take(starts + order))
