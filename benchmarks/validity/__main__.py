"""Run the simulation studies of docs/validity.md, and print each one's full table."""

import argparse
import math
import sys
import time
import traceback
import warnings
from pathlib import Path

from joblib import Parallel, cpu_count, delayed

from benchmarks.validity.page import update_page
from benchmarks.validity.studies import STUDIES
from dilstat import DilstatWarning

PAGE = Path(__file__).parents[2] / "docs" / "validity.md"


def run_study(name, scale):
    """Return the study's name, its report or else the traceback of its error, and its CPU time."""
    start = time.process_time()
    try:
        with warnings.catch_warnings(action="ignore", category=DilstatWarning):
            outcome = STUDIES[name].run(name, scale)
    except Exception:  # the other studies continue
        outcome = traceback.format_exc()
    return name, outcome, time.process_time() - start


def parse_arguments(arguments):
    parser = argparse.ArgumentParser(prog="python -m benchmarks.validity", description=__doc__)
    parser.add_argument("studies", nargs="*", help=f"any of {', '.join(STUDIES)}; by default all")
    parser.add_argument(
        "--write", action="store_true", help="put each study's rows on the page when it finishes"
    )
    parser.add_argument(
        "--scale", type=float, default=1, help="multiply the samples: 0.02 is a smoke test"
    )
    parser.add_argument("--jobs", type=int, default=cpu_count(), help="the number of processes")
    options = parser.parse_args(arguments)
    if unknown := [name for name in options.studies if name not in STUDIES]:
        parser.error(f"no study {', '.join(unknown)}; choose from {', '.join(STUDIES)}")
    if not (0 < options.scale < math.inf and options.jobs > 0):
        parser.error("--scale and --jobs must be positive numbers")
    return options


def main(arguments=None, page_path=PAGE):
    """Run the studies, longest first. Return a message that names any that failed."""
    options = parse_arguments(arguments)
    names = sorted(dict.fromkeys(options.studies or STUDIES), key=lambda x: -STUDIES[x].cpu_seconds)
    parallel = Parallel(
        n_jobs=min(len(names), options.jobs), batch_size=1, return_as="generator_unordered"
    )
    failed_names, total_seconds = [], 0
    for name, report, seconds in parallel(delayed(run_study)(x, options.scale) for x in names):
        total_seconds += seconds
        print(f"\n{name} ({seconds:.1f} s of CPU)\n")
        if isinstance(report, str):
            failed_names.append(name)
            print(report, flush=True)
            continue
        print(report.full_table.round(2).to_string(), flush=True)
        if options.write:
            page = page_path.read_text(encoding="utf-8")
            page = update_page(page, STUDIES[name].table, name, report, STUDIES)
            page_path.write_text(page, encoding="utf-8")
    print(f"\nTotal: {total_seconds:.0f} s of CPU")
    return f"These studies failed: {' '.join(failed_names)}" if failed_names else None


if __name__ == "__main__":
    sys.exit(main())
