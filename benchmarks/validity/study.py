"""The two kinds of study, and their rows on the page."""

import math
import zlib
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import pandas as pd

from benchmarks.validity.rates import NOMINAL_COVERAGE, NOMINAL_SIZE

MIN_MEAN_COVERAGE, MIN_COVERAGE, MAX_SIZE = 94.5, 93, 6  # the targets, in percent
MIN_SAMPLE_COUNT = 2
RATE_COLUMNS = "Study", "Rate", "Designs", "Samples", "Nominal", "Mean", "Worst", "Worst design"


class Report(NamedTuple):
    full_table: pd.DataFrame
    columns: tuple[str, ...]  # of its table on the page
    rows: list[list[str]]


def create_rng(name):
    """Return a generator seeded by `name`, so that no design's samples depend on another's."""
    return np.random.default_rng(zlib.crc32(name.encode()))


def scale_count(sample_count, scale):
    return max(math.ceil(sample_count * scale), MIN_SAMPLE_COUNT)


class RateStudy(NamedTuple):
    """A study whose designs are summarized by their mean and their worst rate."""

    table: str  # the name of its marker on the page
    description: str
    # Returns each design's `simulate(sample_count, rng)` by name. That returns a list of `Rate`.
    list_designs: Callable[[], dict[str, Callable]]
    sample_count: int
    cpu_seconds: float  # an estimate, which sets the order of the run

    def run(self, name, scale):
        sample_count = scale_count(self.sample_count, scale)
        rates = pd.DataFrame(
            {"design": design, **rate._asdict()}
            for design, simulate in self.list_designs().items()
            for rate in simulate(sample_count, create_rng(f"{name}: {design}"))
        )
        listed = rates.dropna(subset=["nominal", "percent"]).groupby("statistic", sort=False)
        rows = [["", statistic, *summarize_rates(group)] for statistic, group in listed]
        rows[0][0] = f"`{name}`: {self.description}"
        return Report(rates.set_index(["statistic", "design", "measure"]), RATE_COLUMNS, rows)


class TableStudy(NamedTuple):
    """A study whose table is printed in full."""

    table: str
    build_table: Callable[[float], pd.DataFrame]  # from the scale; its cells are text
    cpu_seconds: float

    def run(self, name, scale):
        frame = self.build_table(scale)
        cells = frame.reset_index().fillna("").astype(str)
        return Report(frame, tuple(cells.columns), cells.to_numpy().tolist())


def summarize_rates(rates):
    """Return the cells from "Designs" on, for one statistic. A missed target is in bold."""
    nominal, percents = rates["nominal"].iloc[0], rates["percent"]
    is_coverage, mean = nominal == NOMINAL_COVERAGE, percents.mean()
    worst = rates.loc[percents.idxmin() if is_coverage else percents.idxmax()]
    # The floor keeps a rate of 0 or 100 from having a standard error of 0.
    count = worst["sample_count"]
    probability = np.clip(worst["percent"] / 100, 1 / (count + 1), count / (count + 1))
    std_error = 100 * math.sqrt(probability * (1 - probability) / count)

    def format_percent(value, min_coverage):
        value = round(value, 1)
        is_missed = value < min_coverage if is_coverage else value > MAX_SIZE
        return f"**{value:.1f}**" if is_missed else f"{value:.1f}"

    return [
        str(rates["design"].nunique()),
        f"{rates['sample_count'].max():,}",
        str(NOMINAL_COVERAGE if is_coverage else NOMINAL_SIZE),
        format_percent(mean, MIN_MEAN_COVERAGE),
        f"{format_percent(worst['percent'], MIN_COVERAGE)}±{std_error:.1f}",
        ": ".join(filter(None, [worst["design"], worst["measure"]])),
    ]
