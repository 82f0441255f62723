"""Restrictions on how the errors of the index test and the reference depend on each other.

Each restriction gives the forms that other modules need: moment functions for bounds and moment
tests, and cell ranges and null boundaries for the likelihood. A function of (t, r) is stored as its
value in each of the four cells, so its mean is a dot product with the shares. The reference has the
specificity s0 and the sensitivity s1, and the error rates e0 = 1 - s0 and e1 = 1 - s1.
"""

import re
from dataclasses import dataclass, replace
from typing import ClassVar, NamedTuple

import numpy as np

from dilstat.assumptions.odds_ratio import OddsRatio, compute_max_joint
from dilstat.messages.errors import get_by_name
from dilstat.messages.language import choose_by_language
from dilstat.numerics.arrays import Array, Numbers
from dilstat.numerics.tolerances import FLOAT32_TOLERANCE
from dilstat.tables.axes import INDEX_INDICATOR, REFERENCE_INDICATOR

_TP, _FP, _FN, _TN = np.eye(4)
_ODDS_RATIO_NAME = re.compile(r"OddsRatio\((\S+), (\S+)\)")


class MomentFunctions(NamedTuple):
    """Functions of (t, r) whose means bound P(t = 1, y = 1). Leading axes are those of s."""

    prevalence: Array  # (..., 4): its mean is the prevalence
    lower: Array  # (..., pieces, 4): besides these, the bounds 0 and prevalence hold
    upper: Array  # (..., pieces, 4)
    testable: Array  # (..., pieces, 4): their means are nonnegative under the restriction


@dataclass(frozen=True)
class Restriction:
    """The index test repeats at least a given share of the reference's errors, perhaps none."""

    name: str | None
    short_name: str  # for a table's cell
    title: str
    min_repeated_fp_share: float = 0.0  # the minimum of P(t = 1 | r = 1, y = 0)
    min_repeated_fn_share: float = 0.0  # the minimum of P(t = 0 | r = 0, y = 1)
    odds_ratio: OddsRatio | None = None  # the limits, if it was given as limits
    identifies_point: ClassVar[bool] = False
    # If true, its moment functions and boundary offsets are only those of no restriction.
    is_nonlinear: ClassVar[bool] = False

    def __bool__(self) -> bool:
        """Return whether it restricts anything."""
        return self.identifies_point or self.is_nonlinear or self.shifts_null_boundary

    @property
    def shifts_null_boundary(self) -> bool:
        """Whether it shifts the null boundary for an inverted test, without identifying a point."""
        return bool(self.min_repeated_fp_share or self.min_repeated_fn_share)

    def compute_boundary_offsets(self, e0: Numbers, e1: Numbers) -> tuple[tuple[Numbers, ...], ...]:
        """Return the cell offsets (tp, fp, fn, tn) of the two boundaries of the dilation null.

        On a boundary, the shares minus the offsets form a table of rank one. The first boundary
        adjoins the informative tests. The second adjoins the inverted ones, and has t flipped.
        """
        shared_fp, shared_fn = self.min_repeated_fp_share * e0, self.min_repeated_fn_share * e1
        return (e0, 0 * e0, 0 * e1, e1), (e0 - shared_fp, shared_fn, shared_fp, e1 - shared_fn)

    def build_moment_functions(self, s0: Numbers, s1: Numbers) -> MomentFunctions:
        """Return the moment functions at each reference accuracy (s0, s1)."""
        s0, s1 = np.asarray(s0)[..., None], np.asarray(s1)[..., None]
        y = (REFERENCE_INDICATOR - (1 - s0)) / (s0 + s1 - 1)
        pieces = self._build_moment_pieces(s0, s1, y)
        return MomentFunctions(y, *(_stack_pieces(functions, y.shape) for functions in pieces))

    def compute_joint_positive_ranges(
        self, s0: Numbers, s1: Numbers, fpr: Array, sensitivity: Array
    ) -> tuple[tuple[Array, ...], ...]:
        """Return the (minimum, maximum) of P(t = 1, r = 1 | y), for y = 1 and then for y = 0.

        The index test has this `sensitivity` and the false-positive rate `fpr`. Without a
        restriction, these are the Fréchet bounds.
        """
        max_unshared_fn = (1 - self.min_repeated_fn_share) * (1 - s1)
        min_shared_fp = self.min_repeated_fp_share * (1 - s0)
        return (
            (np.maximum(sensitivity - max_unshared_fn, 0), np.minimum(sensitivity, s1)),
            (np.maximum(fpr - s0, min_shared_fp), np.minimum(fpr, 1 - s0)),
        )

    def compute_max_accuracy(self, s0: Numbers, s1: Numbers) -> Array:
        """Return the maximum (specificity, sensitivity) of a test that repeats these errors."""
        return np.array(
            [1 - (1 - s0) * self.min_repeated_fp_share, 1 - (1 - s1) * self.min_repeated_fn_share]
        )

    def _build_moment_pieces(self, s0: Array, s1: Array, y: Array) -> tuple[list[Array], ...]:
        """Return the lists of lower, upper and testable functions of `MomentFunctions`.

        `y` is the function whose mean is the prevalence. P(t = 1, y = 1) is the sum of its parts
        with r = 1 and with r = 0, and each piece adds a bound on the one to a bound on the other.
        """
        detected, missed = s1 * y, (1 - s1) * y  # the cases with r = 1 and with r = 0
        min_detected, min_missed = detected - _FN, missed - _TN  # bounds on those with t = 1
        max_detected = _TP - self.min_repeated_fp_share * (1 - s0) * (1 - y)
        max_missed = (1 - self.min_repeated_fn_share) * missed
        lower = [min_detected, min_missed, min_detected + min_missed]
        upper = [max_detected + _FP, detected + _FP, max_detected + max_missed]
        testable = [max_detected] if self.min_repeated_fp_share else []
        if self.min_repeated_fn_share:
            upper.append(detected + max_missed)
            testable.append(max_missed - min_missed)
        return lower, upper, testable


class Independence(Restriction):
    """Given the truth, the tests are independent (Gart and Buck 1966)."""

    identifies_point = True

    def compute_boundary_offsets(self, e0: Numbers, e1: Numbers) -> tuple[tuple[Numbers, ...], ...]:
        """Return zero offsets: Youden's index is 0 exactly when t and r are independent."""
        return ((0 * e0,) * 4,) * 2

    def compute_joint_positive_ranges(
        self, s0: Numbers, s1: Numbers, fpr: Array, sensitivity: Array
    ) -> tuple[tuple[Array, ...], ...]:
        """Return P(t = 1 | y) P(r = 1 | y) as both limits, for y = 1 and then for y = 0."""
        return (sensitivity * s1,) * 2, (fpr * (1 - s0),) * 2

    def _build_moment_pieces(self, s0: Array, s1: Array, y: Array) -> tuple[list[Array], ...]:
        """Return the function with mean P(t = 1, y = 1) as both bounds, and P(t, y) to test."""
        tp = (s0 * _TP - (1 - s0) * _FP) / (s0 + s1 - 1)
        return [tp], [tp], [tp, y - tp, INDEX_INDICATOR - tp, 1 - y - INDEX_INDICATOR + tp]


class OddsRatioRestriction(Restriction):
    """Limits on the odds ratio that are neither independence nor (0, inf)."""

    odds_ratio: OddsRatio
    is_nonlinear = True

    def compute_joint_positive_ranges(
        self, s0: Numbers, s1: Numbers, fpr: Array, sensitivity: Array
    ) -> tuple[tuple[Array, ...], ...]:
        """Return P(t = 1, r = 1 | y) at the two limits, for y = 1 and then for y = 0."""
        low, high = self.odds_ratio.low, self.odds_ratio.high
        return tuple(
            (v - compute_max_joint(1 - u, v, low)[0], compute_max_joint(u, v, 1 / high)[0])
            for u, v in ((sensitivity, s1), (fpr, 1 - s0))
        )


UNRESTRICTED = Restriction(None, "unrestricted", "unrestricted")
_AGREE = "tests wrongly agree on"
_INDEPENDENT = Independence("independent", "independent", "tests are independent given the truth")
RESTRICTIONS = (
    Restriction("wrongly_agree_y1", "agree, y = 1", f"{_AGREE} cases (y = 1)", 0.0, 0.5),
    Restriction("wrongly_agree_y0", "agree, y = 0", f"{_AGREE} non-cases (y = 0)", 0.5, 0.0),
    Restriction("wrongly_agree_both", "agree, both", f"{_AGREE} cases and non-cases", 0.5, 0.5),
    _INDEPENDENT,
)


def as_restriction(dependence: object) -> Restriction:
    """Return the restriction for the option `dependence`: None, a name, or an `OddsRatio`.

    The name of an `OddsRatio` is its repr, which is how it is stored, and how R passes it.
    """
    if isinstance(dependence, str) and (match := _ODDS_RATIO_NAME.fullmatch(dependence)):
        dependence = OddsRatio(*map(float, match.groups()))
    if isinstance(dependence, OddsRatio):
        return _build_odds_ratio_restriction(dependence)
    try:
        return (
            UNRESTRICTED
            if dependence is None
            else get_by_name("dependence", dependence, RESTRICTIONS)
        )
    except ValueError as error:
        constructor = choose_by_language("OddsRatio", r="odds_ratio_limits")
        raise ValueError(
            f"{error} Limits on the odds ratio are {constructor}(low, high)."
        ) from None


def get_odds_ratio_limits(restriction: Restriction) -> OddsRatio:
    """Return `restriction` as limits on the odds ratio. Raise ValueError if it has no such form."""
    if restriction.shifts_null_boundary:
        raise ValueError(
            f"The odds ratio cannot be varied under dependence={restriction.name!r}. Fit again "
            "without dependence, or with limits on the odds ratio."
        )
    implied = OddsRatio(1, 1) if restriction.identifies_point else OddsRatio(0, np.inf)
    return restriction.odds_ratio or implied


def _build_odds_ratio_restriction(limits: OddsRatio) -> Restriction:
    """Return the restriction for `limits`. The two extremes use their own closed forms."""
    name, low, high = repr(limits), limits.low, limits.high
    if high - low < FLOAT32_TOLERANCE:
        return replace(_INDEPENDENT, name=name, odds_ratio=limits)
    if (low, high) == (0, np.inf):
        return replace(UNRESTRICTED, name=name, odds_ratio=limits)
    text = f"{low:g} or more" if high == np.inf else f"{low:g} to {high:g}"
    title = f"tests' odds ratio is {text} given the truth"
    return OddsRatioRestriction(name, f"odds ratio {text}", title, odds_ratio=limits)


def _stack_pieces(pieces: list[Array], shape: tuple[int, ...]) -> Array:
    """Stack arrays of `shape` (..., 4) into one of shape (..., pieces, 4). There may be none."""
    stacked = np.array(pieces).reshape(len(pieces), *shape)
    return stacked.transpose(*range(1, len(shape)), 0, -1)
