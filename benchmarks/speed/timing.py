"""Measure the time and memory of a call, and compare them with a baseline and a target."""

import os
import subprocess
import sys
import time
import tracemalloc
from typing import NamedTuple

MAX_REPEATS = 30


class Cost(NamedTuple):
    seconds: float
    megabytes: float


class Measurement(NamedTuple):
    """One row of the report. Each target is (description, whether it is met)."""

    task: str
    cost: Cost
    comparison: str = ""
    targets: tuple[tuple[str, bool], ...] = ()
    headline: str = ""  # the task's name in docs/performance.md, if it is listed there

    def with_headline(self, headline=None):
        """Return a copy that is listed in docs/performance.md, as `headline` or its task."""
        return self._replace(headline=headline or self.task)

    def with_memory_target(self, megabytes):
        target = f"under {megabytes:,} MB", self.cost.megabytes < megabytes
        return self._replace(targets=(*self.targets, target))


def time_call(call, *arguments, cpu=time.process_time):
    """Return the smaller of the wall time and the CPU time of one call, in seconds."""
    start = time.perf_counter(), cpu()
    call(*arguments)
    return min(time.perf_counter() - start[0], cpu() - start[1])


def measure_seconds(call, budget=0.3):
    """Return the best time of call(1), call(2), ...; the argument varies to defeat caches."""
    times = []
    while sum(times) < (budget if len(times) > 1 else 1) and len(times) < MAX_REPEATS:
        times.append(time_call(call, len(times) + 1))
    return min(times)


def measure_peak_megabytes(call):
    """Return the peak memory that Python and NumPy allocate during call(0)."""
    tracemalloc.start()
    call(0)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return peak / 1e6


def measure_cost(call, budget=0.3):
    """Return the best time of `call`, repeated for `budget` seconds, and its peak memory."""
    return Cost(measure_seconds(call, budget), measure_peak_megabytes(call))


def measure_process(code, repeats=3):
    """Return the best time and the peak resident memory of a new process that runs `code`."""
    # A child's ru_maxrss starts from its parent's peak, so the child reads VmHWM (Linux only).
    memory_probe = "\nprint(open('/proc/self/status').read().split('VmHWM:')[1].split()[0])"
    code += memory_probe if os.path.exists("/proc/self/status") else "\nprint('nan')"
    # Without cached bytecode, every baseline would be timed compiling itself.
    environment, outputs = {**os.environ, "PYTHONDONTWRITEBYTECODE": ""}, []

    def run_process():
        outputs.append(subprocess.check_output([sys.executable, "-c", code], env=environment))

    seconds = min(time_call(run_process, cpu=lambda: sum(os.times()[2:4])) for _ in range(repeats))
    return Cost(seconds, float(outputs[-1].split()[-1]) * 1024 / 1e6)


def format_value(value):
    """Format `value` with two significant digits, or as an integer from 100."""
    if 99.5 <= value < 100:  # must not round up to a target
        return f"{int(10 * value) / 10}"
    return f"{value:,.0f}" if value >= 100 else f"{value:#.2g}".rstrip(".")


def report_speedup(task, cost, baseline_seconds, baseline_name, min_speedup=None):
    """Return a measurement that states baseline time / task time, with an optional minimum."""
    ratio = baseline_seconds / cost.seconds
    targets = ((f"at least {min_speedup:,}×", ratio >= min_speedup),) if min_speedup else ()
    return Measurement(task, cost, f"{format_value(ratio)}× the speed of {baseline_name}", targets)


def report_time_ratio(task, cost, baseline_seconds, baseline_name, max_ratio=None):
    """Return a measurement that states task time / baseline time, with an optional maximum."""
    ratio = cost.seconds / baseline_seconds
    targets = ((f"at most {max_ratio:,}×", ratio <= max_ratio),) if max_ratio else ()
    return Measurement(task, cost, f"{format_value(ratio)}× the time of {baseline_name}", targets)
