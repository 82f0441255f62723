"""The summary of a result that was refitted over a grid of reference accuracies."""

from itertools import repeat

import pandas as pd

from dilstat.report import numbers, wording
from dilstat.report.panel import Panel
from dilstat.report.plots.sweep import SWEEP_AXES
from dilstat.report.summaries.panels import Columns, build_estimates_panel, format_interval_heading
from dilstat.report.table import Table

_NOTE = (
    "Each row assumes that {}. A row is n/a if the data contradict its assumptions. The p-values "
    "are not adjusted for the number of rows."
)


def summarize_sweep(
    frame: pd.DataFrame, alpha: float, digits: int, *, is_difference: bool
) -> Table:
    """Return a table with one row for each row of `frame`, which holds one measure.

    Its columns are some of SWEEP_AXES, any score or pair of tests, and
    then measure, lower, upper, apparent, conf_lower, conf_upper, pvalue and verdict.
    """
    wording.check_digits(digits)
    measure, keys = frame["measure"].iloc[0], frame.iloc[:, : list(frame).index("measure")]
    key_count, axes = keys.shape[1], [str(name) for name in keys if name in SWEEP_AXES]
    first, *others = (
        (SWEEP_AXES[name].heading, list(map(wording.format_assumed_value, keys.pop(name))))
        for name in axes
    )
    columns: Columns = {
        **dict(others),
        **{str(name).capitalize(): values.tolist() for name, values in keys.items()},
        "Bounds": frame[["lower", "upper"]].to_numpy(),
        format_interval_heading(alpha): frame[["conf_lower", "conf_upper"]].to_numpy(),
        "P-value": [
            numbers.format_pvalue(p, [alpha], digits, 10.0**-digits) for p in frame["pvalue"]
        ],
        "Verdict": list(map(wording.format_short_verdict, frame["verdict"])),
    }
    null_values = [0.0] if is_difference else wording.get_null_values(measure)
    panel = build_estimates_panel(*first, columns, repeat(null_values), digits)
    title = wording.get_measure_title(measure) + ", difference," * is_difference
    subject = "accuracy of the reference"
    condition = "the reference has that " + " and ".join(SWEEP_AXES[name].name for name in axes)
    condition += ", with the other assumptions unchanged"
    if "odds_ratio_limit" in axes:
        subject = "limit on the tests' odds ratio"
        condition = "the odds ratio shown is the upper limit or, if below 1, the lower limit"
    return Table(
        [Panel(panel.rows, panel.header, label_count=key_count)],
        title=f"{title} by {subject}",
        notes=[_NOTE.format(condition)],
    )
