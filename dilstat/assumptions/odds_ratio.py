"""Limits on the odds ratio of the index test and the reference, given the truth."""

from dataclasses import dataclass
from numbers import Real
from typing import NamedTuple

import numpy as np

from dilstat.messages.language import format_literal
from dilstat.numerics.arrays import Array, Numbers
from dilstat.numerics.tolerances import TINY_PROBABILITY


@dataclass(frozen=True, repr=False)
class OddsRatio:
    """Limits on the odds ratio of the two tests' results, among cases and among non-cases.

    Pass it as `dependence`. A ratio above 1 means that the tests tend to err on the same rows.
    ``OddsRatio(1, 1)`` is independence, and ``OddsRatio(0, math.inf)`` is no restriction. See
    :doc:`/assumptions`.

    Parameters
    ----------
    low, high : float
        The limits, with ``0 <= low <= 1 <= high``. Each class has its own ratio between them.

    Examples
    --------
    >>> from dilstat import DilationModel, OddsRatio
    >>> counts = {"tp": 3075, "fp": 1619, "fn": 1619, "tn": 43687}
    >>> model = DilationModel.from_counts(**counts, s=(0.978, 0.743), dependence=OddsRatio(1, 10))
    >>> model.fit().bounds().loc["sensitivity", ["lower", "upper"]].round(3).tolist()
    [0.634, 0.827]
    >>> OddsRatio(1, 10).replace_limit(30)
    OddsRatio(1, 30)
    """

    low: float
    high: float

    def __post_init__(self) -> None:
        arguments = f"low={format_literal(self.low)} and high={format_literal(self.high)}"
        for name, value in (("low", self.low), ("high", self.high)):
            if not isinstance(value, Real) or isinstance(value, bool) or not value >= 0:
                raise ValueError(f"An odds ratio is a number of 0 or more, got {arguments}.")
            object.__setattr__(self, name, abs(float(value)))
        if not self.low <= 1 <= self.high:
            raise ValueError(
                f"The limits on the odds ratio must have low <= 1 <= high, got {arguments}. Limits "
                "that exclude independence can split the identified set in two. Extend them to 1."
            )

    def __repr__(self) -> str:
        low, high = (repr(value).removesuffix(".0") for value in (self.low, self.high))
        return f"OddsRatio({low}, {high})"

    def replace_limit(self, value: float) -> OddsRatio:
        """Return the limits with `value` as `low` if it is below 1, and otherwise as `high`."""
        is_low = isinstance(value, Real) and value < 1
        return OddsRatio(value, self.high) if is_low else OddsRatio(self.low, value)


def compute_max_joint(u: Numbers, v: Numbers, inverse_ratio: Numbers) -> tuple[Array, Array]:
    """Return the maximum of P(t = 1, r = 1), and its derivative in `u` (Plackett 1965).

    The margins are `u` = P(t = 1) and `v` = P(r = 1), and the odds ratio is at most 1 /
    `inverse_ratio`. The maximum is concave in `u`. It is u v at 1, and min(u, v) at 0.
    """
    k, discordance = inverse_ratio, u * (1 - v) + v * (1 - u)
    radical = np.sqrt(k**2 + 2 * k * (1 - k) * discordance + ((1 - k) * (u - v)) ** 2)
    joint = 2 * u * v / (k + (1 - k) * (u + v) + radical + TINY_PROBABILITY)
    return joint, np.clip((v - (1 - k) * joint) / (radical + TINY_PROBABILITY), 0, 1)


class LogOddsConstraints(NamedTuple):
    """Ranges for log odds ratios of latent tables x, of shape (tables, cells)."""

    signs: Array  # (ratios, cells): a ratio is signs @ log(x); its four signs are 1, -1, -1, 1
    limits: Array  # (2, ratios): the finite lower and upper limits

    @property
    def gradients(self) -> Array:
        """The gradients in log(x) of the slacks of the lower, and then the upper limits."""
        return np.vstack([self.signs, -self.signs])

    def compute_slacks(self, x: Array) -> Array:
        """Return the distances of the log odds ratios from their limits: (tables, 2 * ratios)."""
        return np.asarray(np.log(x) @ self.gradients.T + (self.limits * [[-1], [1]]).ravel())

    def move_inside(self, x: Array, min_slacks: Array) -> Array:
        """Return `x` with slacks of at least `min_slacks`, and the same P(y, r) and P(y, t)."""
        a, b, c, d = x[:, self.signs.nonzero()[1].reshape(-1, 4).T].swapaxes(0, 1)
        lower, upper = np.split(min_slacks, 2, axis=-1)
        ratio = np.exp(
            np.clip(np.log(x) @ self.signs.T, self.limits[0] + lower, self.limits[1] - upper)
        )
        # The shift solves (a + shift)(d + shift) = ratio (b - shift)(c - shift).
        slope, excess = a + d + ratio * (b + c), a * d - ratio * b * c
        shift = -2 * excess / (slope + np.sqrt(abs(slope**2 - 4 * (1 - ratio) * excess)))
        return np.asarray(x + shift @ self.signs)
