"""Floating-point tolerances for values of order 1. None is a statistical parameter."""

TINY = 1e-300  # keeps a divisor, or the argument of a logarithm, positive
TINY_PROBABILITY = 1e-30  # the same, for a probability that is squared or stored as float32
ROUNDING_ERROR = 1e-15  # of one operation: in floating point, 10 / 100 > 1 - 0.9
SUM_TOLERANCE = 1e-14  # the rounding error of a short sum of products
SUM_DECIMALS = 14  # the same, as a number of decimals
EQUALITY_TOLERANCE = 1e-12  # results of a longer calculation that are this close are equal
SAFETY_MARGIN = 1e-9  # an offset that moves a value strictly past a boundary or a tie
FLOAT32_TOLERANCE = 1e-6  # the rounding error of float32, or of a number typed to six digits
THRESHOLD_TOLERANCE = 1e-13  # the rounding error of np.arange, relative to its largest threshold
