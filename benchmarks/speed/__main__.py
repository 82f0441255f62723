"""Run the benchmark and print it as Markdown. The headline rows also go in the docs."""

import argparse
import math
import os
import platform
import re
import warnings
from importlib.metadata import version
from pathlib import Path

from benchmarks.speed import (
    audit,
    baselines,
    from_r,
    grid,
    many_tables,
    models,
    multiclass,
    one_table,
    pooling,
    rows,
)
from benchmarks.speed.timing import format_value
from dilstat import DilstatWarning

# Each function yields measurements, and its docstring is the section's title.
SECTIONS = {
    "startup": one_table.time_startup,
    "tests": one_table.time_tests,
    "results": one_table.time_results,
    "interfaces": one_table.time_interfaces,
    "collections": many_tables.time_collections,
    "simulations": many_tables.time_simulations,
    "comparisons": models.time_comparisons,
    "multiclass": multiclass.time_multiclass,
    "audits": audit.time_audits,
    "pooling": pooling.time_pooling,
    "meta_regression": pooling.time_meta_regression,
    "frames": models.time_frames,
    "in_memory": rows.time_in_memory,
    "growth": many_tables.time_growth,
    "r": from_r.time_r_package,
    "grid": grid.time_grid,
    "parquet": rows.time_parquet,
}
PERFORMANCE_PAGE = Path(__file__).parents[2] / "docs" / "performance.md"
START_MARKER, END_MARKER = "<!-- figures: written by make bench -->", "<!-- end of figures -->"


def format_duration(seconds):
    return f"{format_value(seconds)} s" if seconds >= 1 else f"{format_value(1000 * seconds)} ms"


def describe_environment():
    """Describe the hardware, the library versions and the times of the baselines."""
    cpuinfo = Path("/proc/cpuinfo")
    cpu_model = cpuinfo.exists() and re.search(r"model name\s*: (.*)", cpuinfo.read_text())
    libraries = ", ".join(f"{name} {version(name)}" for name in ("numpy", "scipy", "pandas"))
    if threads := os.environ.get("OMP_NUM_THREADS"):
        libraries += f" and `OMP_NUM_THREADS={threads}`"
    cpu = cpu_model[1] if cpu_model else platform.machine()
    return (
        f"Measured on {os.cpu_count()} cores of {cpu}, with "
        f"Python {platform.python_version()}, {libraries}.\nThe literal BCS took "
        f"{format_duration(baselines.time_literal_bcs())}, and the literal RSW "
        f"{format_duration(baselines.time_literal_rsw())}."
    )


def format_row(*cells):
    return f"| {' | '.join(cells)} |"


def format_memory(cost):
    return "" if math.isnan(cost.megabytes) else f"{cost.megabytes:,.1f}"


def run_section(section):
    """Yield the measurements of `section`, and print each as a row of a Markdown table."""
    print(f"\n### {section.__doc__}\n")
    print("| Task | Time | Peak MB | Ratio | Target |\n|---|--:|--:|---|---|")
    for measurement in section():
        verdicts = "; ".join(
            f"{text}: {'met' if met else '**missed**'}" for text, met in measurement.targets
        )
        cells = (
            measurement.task,
            format_duration(measurement.cost.seconds),
            format_memory(measurement.cost),
            measurement.comparison,
            verdicts,
        )
        print(format_row(*cells), flush=True)
        yield measurement


def write_docs(measurements):
    """Replace the table between the markers in docs/performance.md with the headline rows."""
    table = ["| Task | Time | Peak MB | Compared |", "|---|--:|--:|---|"] + [
        format_row(
            measurement.headline,
            format_duration(measurement.cost.seconds),
            format_memory(measurement.cost),
            measurement.comparison,
        )
        for measurement in measurements
        if measurement.headline
    ]
    page = PERFORMANCE_PAGE.read_text(encoding="utf-8")
    before, after = page[: page.index(START_MARKER)], page[page.index(END_MARKER) :]
    parts = [before + START_MARKER, "\n".join(table), describe_environment(), after]
    PERFORMANCE_PAGE.write_text("\n\n".join(parts), encoding="utf-8")


def main():
    parser = argparse.ArgumentParser(prog="python -m benchmarks.speed", description=__doc__)
    parser.add_argument("sections", nargs="*", help=f"any of {', '.join(SECTIONS)}")
    parser.add_argument(
        "--parquet", action="store_true", help="add 100 million rows (1.5 GB of disk)"
    )
    parser.add_argument(
        "--write", action="store_true", help="put the headline rows in docs/performance.md"
    )
    options = parser.parse_args()
    if unknown := set(options.sections) - set(SECTIONS):
        parser.error(f"no section {', '.join(unknown)}; choose from {', '.join(SECTIONS)}")
    if options.write and options.sections:
        parser.error("--write replaces every figure, so it takes no sections")
    names = options.sections or [name for name in SECTIONS if name != "parquet"]
    names += ["parquet"] * (options.parquet or options.write)

    warnings.simplefilter("ignore", DilstatWarning)
    print(describe_environment())
    measurements = [measurement for name in names for measurement in run_section(SECTIONS[name])]
    if options.write:
        write_docs(measurements)


if __name__ == "__main__":
    main()
