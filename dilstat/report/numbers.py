"""Number formatting that preserves comparisons.

A `boundaries` argument lists values, such as a null value or a significance level, that rounding
must not move a number onto or across. Decimals are added to `digits` until that holds.
"""

import math
from collections.abc import Sequence

from dilstat.messages.language import choose_by_language
from dilstat.numerics.tolerances import EQUALITY_TOLERANCE

MAX_DIGITS = 12
PVALUE_FLOOR = 1e-6
_SOLVER_RESOLUTION = 1e-8  # estimates closer than this are equal within the solvers' error
_MIN_SCIENTIFIC = 1e7  # magnitude from which scientific notation is used


class Number(str):
    """A formatted numeric cell. Renderers right-align it, and LaTeX sets it in math mode."""

    __slots__ = ()


MISSING = Number("n/a")


def format_count(value: float) -> Number:
    """Format `value` with no decimals."""
    return Number(f"{value:.0f}")


def format_percent(proportion: float) -> str:
    """Format 0.95 as "95%", with up to 10 significant digits."""
    return f"{100 * proportion:.10g}%"


def format_number(value: float, digits: int = 3, boundaries: Sequence[float] = ()) -> Number:
    """Format `value` with `digits` decimals, or more if needed to keep its side of `boundaries`."""
    if math.isnan(value):
        return MISSING
    if math.isinf(value):
        return Number(f"{value}".replace("inf", choose_by_language("inf", r="Inf")))
    if abs(value) >= _MIN_SCIENTIFIC:
        return Number(f"{value:.{digits}e}")
    for decimals in range(digits, MAX_DIGITS + 1):
        text = f"{value:z.{decimals}f}"
        if _is_order_preserved(float(text), value, boundaries, EQUALITY_TOLERANCE):
            break
    return Number(text)


def format_estimate(value: float, digits: int = 3, boundaries: Sequence[float] = ()) -> Number:
    """Format as `format_number`, with more decimals if `value` is within 10^-`digits` of 0 or 1.

    Otherwise a specificity of 0.9999 would print as 1.000.
    """
    return format_number(value, _count_decimals(value, digits), boundaries)


def _count_decimals(value: float, digits: int) -> int:
    """Return `digits`, or the decimals that show min(value, 1 - value) if it is < 10^-`digits`."""
    distance = round(min(value, 1 - value), MAX_DIGITS)  # 1 - 0.9999 is below 1e-4 in binary
    if not _SOLVER_RESOLUTION < distance < 10.0**-digits:
        return digits
    significant_digits = 2 if digits > 2 else 1
    return significant_digits - 1 - math.floor(math.log10(distance))


def format_endpoints(
    lower: float, upper: float, digits: int = 3, boundaries: Sequence[float] = ()
) -> tuple[Number, Number]:
    """Format both endpoints, with more than `digits` decimals if they would print as equal."""
    low, high = (format_estimate(end, digits, boundaries) for end in (lower, upper))
    width = 0 if lower == upper else abs(upper - lower)  # both may be infinite
    if not _SOLVER_RESOLUTION * max(1, abs(lower)) < width < 10.0**-digits:
        return low, high
    # The endpoints differ only in their last decimals, so both get the same number of decimals.
    min_decimals = max(_count_decimals(end, digits) for end in (lower, upper))
    for decimals in range(min_decimals, MAX_DIGITS + 1):
        low, high = (format_number(end, decimals, boundaries) for end in (lower, upper))
        if low != high:
            break
    return low, high


def _format_range_endpoints(
    lower: float, upper: float, digits: int, boundaries: Sequence[float]
) -> tuple[Number, Number]:
    """Format as `format_endpoints`, but with "<0.001" or ">0.999" in place of extra decimals.

    The decimals stay if the other endpoint, or one of `boundaries`, is also near that 0 or 1.
    """
    low, high = format_endpoints(lower, upper, digits, boundaries)
    unit = 10.0**-digits
    if upper - lower < 2 * unit:
        return low, high

    def can_abbreviate(value: float, limit: int) -> bool:
        is_near = abs(value - limit) < unit and _count_decimals(value, digits) > digits
        return is_near and all(abs(boundary - limit) >= unit for boundary in boundaries)

    return (
        Number(f"<{unit:.{digits}f}") if can_abbreviate(lower, 0) else low,
        Number(f">{1 - unit:.{digits}f}") if can_abbreviate(upper, 1) else high,
    )


def format_bounds(
    lower: float, upper: float, digits: int = 3, boundaries: Sequence[float] = ()
) -> Number:
    """Format as "[lower, upper]", or as one number if the endpoints are equal."""
    low, high = _format_range_endpoints(lower, upper, digits, boundaries)
    return low if low == high else Number(f"[{low}, {high}]")


def format_conf_int(
    lower: float, upper: float, digits: int = 3, boundaries: Sequence[float] = ()
) -> Number:
    """Format as "(lower, upper)" even if they are equal: "(x)" would read as a standard error."""
    low, high = _format_range_endpoints(lower, upper, digits, boundaries)
    return MISSING if low == high == MISSING else Number(f"({low}, {high})")


def format_estimate_or_bounds(
    value: float | tuple[float, float], digits: int = 3, boundaries: Sequence[float] = ()
) -> Number:
    """Format a float with `format_estimate`, and a (lower, upper) pair with `format_bounds`."""
    if isinstance(value, tuple):
        return format_bounds(*value, digits, boundaries)
    return format_estimate(value, digits, boundaries)


def format_distinct(first: float, second: float, digits: int = 3) -> tuple[Number, Number]:
    """Format two numbers with at least `digits` decimals, and enough to show which is larger."""
    while first != second and digits < MAX_DIGITS and round(first, digits) == round(second, digits):
        digits += 1
    return format_number(first, digits), format_number(second, digits)


def format_thresholds(thresholds: Sequence[float | str]) -> list[str]:
    """Format with four significant digits, or as many more as keep the thresholds distinct."""
    for digits in range(4, 18):
        labels = [x if isinstance(x, str) else f"{x:.{digits}g}" for x in thresholds]
        if len(set(labels)) == len(labels):
            break
    return labels


def format_pvalue(
    value: float, boundaries: Sequence[float], digits: int = 3, floor: float = PVALUE_FLOOR
) -> Number:
    """Format a p-value so that it keeps its side of each significance level in `boundaries`.

    A value below 10^-`digits` is in scientific notation. One below both `floor` and every level
    prints as an upper bound, such as "<1e-06".
    """
    if math.isnan(value):
        return MISSING
    floor = min([floor, *boundaries])
    if value < floor:
        return Number(f"<{floor:g}")
    notation, min_decimals = ("f", digits) if value >= 10.0**-digits else ("e", 1)
    for decimals in range(min_decimals, 18):
        text = f"{value:.{decimals}{notation}}"
        if _is_order_preserved(float(text), value, boundaries, 0.0):
            break
    return Number(text)


def _is_order_preserved(
    rounded: float, value: float, boundaries: Sequence[float], tolerance: float
) -> bool:
    """Whether `rounded` and `value` are on the same side of, or both equal to, every boundary."""
    return all(
        (rounded - boundary) * (value - boundary) > 0
        or max(abs(rounded - boundary), abs(value - boundary)) <= tolerance
        for boundary in boundaries
    )
