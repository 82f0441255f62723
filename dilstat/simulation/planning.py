"""Power as a function of sample size, and the sample size that gives a target power."""

from collections.abc import Callable, Hashable, Iterable
from dataclasses import replace
from functools import cache
from itertools import count
from math import ceil
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from dilstat.inference.dilation.registry import Method
from dilstat.inference.options import Seed
from dilstat.messages.errors import check_probability
from dilstat.numerics.distributions import to_z_score
from dilstat.numerics.tolerances import EQUALITY_TOLERANCE
from dilstat.report.plots.probabilities import build_power_plot
from dilstat.report.renderers.axes import draw_plot
from dilstat.simulation.designs import Design, Designs
from dilstat.simulation.rates import compute_rejection_rates
from dilstat.simulation.study import (
    DEFAULT_TOLERANCE,
    MAX_N,
    Analysis,
    MonteCarloSource,
    Study,
    create_table_source,
)

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.typing import ColorType

_SIZE_RESOLUTION = 0.02  # relative to n: about its Monte Carlo error
_NO_POWER_REASONS = {
    "dilation": "it is a dilation",
    "independent": "its index test is independent of the condition",
    "incompatible": "its shares contradict the assumptions",
}


def power_curve(
    designs: Designs,
    n: int | Iterable[int] | None = None,
    *,
    method: str | Iterable[str] = "auto",
    alpha: float = 0.05,
    replications: int | str = 1000,
    tolerance: float = DEFAULT_TOLERANCE,
    rng: Seed = None,
    n_jobs: int | None = None,
    progress: bool | None = None,
) -> pd.DataFrame:
    """Rejection rates over a range of sample sizes, ready for `plot_power`.

    Parameters
    ----------
    n : sequence of int, optional
        By default about ten sizes for each design, which take it from low power to high.
    designs, method, alpha, replications, tolerance, rng, n_jobs, progress
        As in `rejection_rates`.

    Returns
    -------
    pandas.DataFrame
        As from `rejection_rates`.

    Examples
    --------
    >>> from dilstat.simulation import paper_designs, power_curve
    >>> curve = power_curve(paper_designs()["Design 4"], method="bcs", replications=100)
    >>> bool(curve["rate"].iloc[0] < 0.3 < 0.9 < curve["rate"].iloc[-1])
    True
    """
    source = create_table_source(replications, tolerance, rng)
    study = Study.from_options(designs, method, alpha, source, n_jobs=n_jobs, progress=progress)
    if n is not None:
        return compute_rejection_rates(study, study.build_scenarios(n))
    study.build_scenarios(range(1, 11))  # check the size limits before searching for ten sizes
    _check_designs_have_power(study)
    scenarios = []
    for label, design in study.designs.items():
        midpoints = [
            _estimate_half_power_size(label, design, x, study.alpha) for x in study.methods
        ]
        smallest, largest = min(midpoints), max(midpoints)
        sizes = np.geomspace(max(smallest / 4, 4), max(5 * smallest, 3 * largest), 10)
        rounded = [min(round(float(f"{size:.2g}")), MAX_N) for size in sizes]
        scenarios += replace(study, designs={label: design}).build_scenarios(rounded)
    return compute_rejection_rates(study, scenarios)


def sample_size(
    designs: Designs,
    power: float = 0.8,
    *,
    method: str | Iterable[str] = "auto",
    alpha: float = 0.05,
    replications: int | str = 1000,
    tolerance: float = DEFAULT_TOLERANCE,
    rng: Seed = None,
    n_jobs: int | None = None,
    progress: bool | None = None,
) -> pd.DataFrame:
    """The sample size at which the test rejects dilation with probability `power`.

    The search ends at a size that reaches the power, next to one that does not: at most 2% smaller
    or, with ``replications="all"``, smaller by one. Power need not rise at every step: counts
    are discrete. See `power_curve`.

    Parameters
    ----------
    power : float, default 0.8
        The probability of rejection, above `alpha` and below 1.
    designs, method, alpha, replications, tolerance, rng, n_jobs, progress
        As in `rejection_rates`.

    Returns
    -------
    pandas.DataFrame
        For each design and method, the row of `rejection_rates` at the ``n`` found, with the
        target ``power`` and ``n_std_error``, the approximate Monte Carlo error of ``n``.

    Examples
    --------
    >>> from dilstat.simulation import paper_designs, sample_size
    >>> plan = sample_size(paper_designs()["Design 4"], 0.8, method="bcs", replications=300)
    >>> bool(180 < plan["n"].item() < 280)
    True
    """
    source = create_table_source(replications, tolerance, rng)
    study = Study.from_options(designs, method, alpha, source, n_jobs=n_jobs, progress=progress)
    power = check_probability("power", power, strict=True)
    rate_resolution = (
        5 / source.replications if isinstance(source, MonteCarloSource) else 2 * source.tolerance
    )
    if power <= study.alpha:
        raise ValueError(f"power must be above alpha ({study.alpha:g}), got {power:g}.")
    if min(power, 1 - power) < rate_resolution - EQUALITY_TOLERANCE:
        raise ValueError(
            f"A power of {power:g} is too near 0 or 1 to be measured with these settings. "
            'Use more replications or, with "all", a smaller tolerance.'
        )
    study.build_scenarios(range(1, 11))  # check the size limits: a search takes about ten sizes
    _check_designs_have_power(study)
    rows = [
        _search_sample_size(replace(study, designs={label: design}, methods=[each]), power)
        for label, design in study.designs.items()
        for each in study.methods
    ]
    return pd.concat(rows, ignore_index=True)


def plot_power(
    rates: pd.DataFrame,
    ax: "Axes | None" = None,
    *,
    power: float | None = 0.8,
    color: "ColorType | None" = None,
    label: str | None = None,
) -> "Axes":
    """Draw rejection rates against sample size, and return the axes.

    Parameters
    ----------
    rates : pandas.DataFrame
        From `power_curve` or `rejection_rates`. Each design and method gets a line, with bars
        from ``lower`` to ``upper``.
    ax : matplotlib.axes.Axes, optional
    power : float or None, default 0.8
        Where to draw a guide line.
    color, label : optional
        A matplotlib colour and a name in the legend, to tell apart plots that share axes.

    Examples
    --------
    >>> from dilstat.simulation import paper_designs, plot_power, power_curve
    >>> curve = power_curve(paper_designs()["Design 4"], [100, 200], method="bcs", replications=50)
    >>> plot_power(curve).get_xlabel()
    'Sample size'
    """
    return draw_plot(build_power_plot(rates, power), ax, color=color, label=label)


def _check_designs_have_power(study: Study) -> None:
    """Raise if a design satisfies the null hypothesis or contradicts its assumptions."""
    for label, design in study.designs.items():
        if reason := _NO_POWER_REASONS.get(design.truth):
            raise ValueError(
                f"No sample size gives power against design {label!r}: with a reference of "
                f"{design.assumed}, {reason}. Leave it out, or use rejection_rates()."
            )


def _estimate_half_power_size(label: Hashable, design: Design, method: Method, alpha: float) -> int:
    """Return the n, to 10%, at which the expected table is first rejected: power is about 1/2."""

    def is_rejected(n: int) -> bool:
        analysis = Analysis(n, design.assumed, design.dependence)
        expected_counts = np.array([design.shares]) * n
        (outcome,) = analysis.run_tests(expected_counts, method.approximation or method, alpha)
        return outcome.pvalue <= alpha

    return _find_threshold_size(is_rejected, label, start=64, step_ratio=2.0, resolution=0.1)


def _search_sample_size(study: Study, power: float) -> pd.DataFrame:
    """Return the row of `sample_size` for a study of one design and one method.

    The starting point and `n_std_error` (by the delta method) use the normal approximation
    z(power) + z(1 - alpha / 2) = c sqrt(n), where z is the standard normal quantile.
    """
    ((label, design),), (method,) = study.designs.items(), study.methods
    z_alpha, z_power = float(to_z_score(study.alpha / 2)), float(to_z_score(1 - power))

    @cache
    def compute_row(n: int) -> pd.DataFrame:
        return compute_rejection_rates(study, study.build_scenarios(n))

    def has_power(n: int) -> bool:
        return bool(compute_row(n)["rate"].item() >= power)

    def extrapolate_size(n: int, rate: float) -> int:
        """Return the size at which the approximation gives `power`, if it gives `rate` at `n`."""
        noncentrality = max(z_alpha + float(to_z_score(1 - min(rate, 0.999))), 0.5)
        return min(max(round(n * ((z_alpha + z_power) / noncentrality) ** 2), 2), MAX_N)

    if faster_method := method.approximation:
        pilot = _search_sample_size(replace(study, methods=[faster_method]), power)
        start, step_ratio = int(pilot["n"].item()), 1.02
    else:
        guess = extrapolate_size(_estimate_half_power_size(label, design, method, study.alpha), 0.5)
        start, step_ratio = extrapolate_size(guess, compute_row(guess)["rate"].item()), 1.03
    resolution = _SIZE_RESOLUTION if isinstance(study.source, MonteCarloSource) else 0.0
    n = _find_threshold_size(has_power, label, start, step_ratio, resolution)
    slope = np.exp(-(z_power**2) / 2) / np.sqrt(2 * np.pi) * (z_alpha + z_power) / (2 * n)
    row = compute_row(n).copy()
    row.insert(2, "n_std_error", row["std_error"] / slope)
    row.insert(1, "power", power)
    return row


def _find_threshold_size(
    predicate: Callable[[int], bool],
    label: Hashable,
    start: int,
    step_ratio: float,
    resolution: float,
) -> int:
    """Return an n where `predicate` holds, and fails within max(`resolution` * n, 1) below it.

    Geometric steps from `start` find a bracket, which is then bisected. `label` names the design
    in the error that is raised if `predicate` fails at `MAX_N`.
    """
    low = high = start
    # `start` is usually within the Monte Carlo error, so the first steps are short.
    exponents = (2 ** min(max(step - 3, 0), 9) for step in count())
    ratios = (min(step_ratio**exponent, 4) for exponent in exponents)
    while low > 1 and predicate(low):
        low, high = max(min(ceil(low / next(ratios)), low - 1), 1), low
    while not predicate(high):
        if high == MAX_N:
            raise ValueError(
                f"Design {label!r} is so near a dilation that it needs more than {MAX_N:,} "
                "observations. Assume a better reference, or a better index test."
            )
        low, high = high, min(max(int(high * next(ratios)), high + 1), MAX_N)
    while high - low > max(resolution * high, 1):
        middle = (low + high) // 2
        low, high = (low, middle) if predicate(middle) else (middle, high)
    return high
