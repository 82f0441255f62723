"""Size, power, coverage and sample size, by simulation or by summing over every table."""

from dilstat.simulation.designs import Design, paper_designs
from dilstat.simulation.planning import plot_power, power_curve, sample_size
from dilstat.simulation.rates import coverage, rejection_rates

__all__ = [
    "Design",
    "coverage",
    "paper_designs",
    "plot_power",
    "power_curve",
    "rejection_rates",
    "sample_size",
]
