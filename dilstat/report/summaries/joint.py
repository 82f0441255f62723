"""The summaries of models on a joint table: paired tests, scores, and any new model."""

from collections.abc import Mapping, Sequence
from decimal import ROUND_CEILING, ROUND_FLOOR, Context, Decimal
from itertools import repeat
from typing import Any

import numpy as np
import pandas as pd

from dilstat.inference.comparisons.fit import JointFit
from dilstat.inference.comparisons.pairs import JointAnalysis, Pair
from dilstat.inference.outcome import Verdict
from dilstat.numerics.arrays import Array
from dilstat.report import numbers, wording
from dilstat.report.description import describe_fit
from dilstat.report.explanations import list_joint_notes
from dilstat.report.numbers import format_count, format_percent
from dilstat.report.panel import Panel
from dilstat.report.summaries.panels import (
    Columns,
    Facts,
    build_estimates_panel,
    build_facts_panel,
    build_measures_panel,
    format_interval_heading,
    list_facts,
)
from dilstat.report.table import Table

type Record = Mapping[str, Any] | pd.Series  # one row of a frame, whose columns differ in type

NO_ORDER = Verdict.NO_ORDER_SHOWN.value
MAX_LISTED_PAIRS = 10
BREAKDOWN_NOTE = (
    "Breakdown: the bounds on a difference exclude 0 if the reference's accuracy is above this "
    "value. The first two columns hold its other accuracy as assumed. A cell is n/a if they "
    "exclude 0 at every accuracy that fits the sample. These values exclude sampling error."
)
ERROR_RATE_NOTE = (
    "Breakdown: the bounds on a difference exclude 0 if the reference's error rate is below this "
    "value, which excludes sampling error."
)
_THRESHOLD_NULL_NOTE = (
    "The null hypothesis is that no threshold is informative: at each, the true bounds on Youden's "
    "index reach 0. Its p-value is from the largest statistic, adjusted for the number of "
    "thresholds."
)
_ESTIMATES_NOTE = (
    "Apparent values take the reference as the truth. Bounds allow for its errors, under any "
    "dependence between the errors of the tests and the reference. Confidence intervals also allow "
    "for sampling error."
)
SHORT_TITLES = wording.MEASURE_TITLES | {"ppv": "PPV", "npv": "NPV"}  # for wide panels
_MAX_LISTED_UNBEATEN = 8
_THRESHOLD_DIGITS = 6


def summarize_estimates(fit: JointFit, title: str, rows: pd.DataFrame, digits: int) -> Table:
    """Return the default summary of a model on a joint table: its facts, estimates and notes.

    `rows` has the columns measure, lower, upper, apparent, conf_lower and conf_upper.
    """
    wording.check_digits(digits)
    columns = get_estimate_columns(rows, fit.alpha)
    named_tests = {"Index test": 0} if len(fit.joint.names) == 1 else {}
    panels = [
        build_facts_panel(list_joint_facts(fit, named_tests, digits)),
        build_measures_panel("Measure", rows["measure"].tolist(), columns, digits),
    ]
    return Table(panels, title=title, notes=[*list_joint_notes(fit), _get_estimates_note(fit)])


def list_joint_facts(fit: JointFit, named_tests: Mapping[str, int], digits: int) -> Facts:
    """Return the tests' names and labels, the shared facts and the prevalence.

    `named_tests` maps a title to the index of each test to describe. If empty, all are counted.
    """
    origins, tests = fit.joint.metadata, list(named_tests.values())
    facts: Facts = {title: origins[index].index_name for title, index in named_tests.items()}
    labels = [origins[index].index_positive or "none" for index in tests or range(len(origins))]
    label_title = "Direction" if fit.joint.score_values else "Index positive"
    return facts | {
        "No. compared": None if tests else format_count(len(origins)),
        label_title: wording.join_truncated(list(dict.fromkeys(labels))),
        "Reference": origins[0].reference_name,
        "Reference positive": origins[0].reference_positive,
        "Reference negative": origins[0].reference_negative,
        "Truth": truth.index_name if (truth := fit.joint.truth_metadata) else None,
        **list_facts(describe_fit(fit, tests)),
        "Prevalence": numbers.format_estimate_or_bounds(fit.prevalence, digits, [0, 1]),
    }


def _get_estimates_note(fit: JointFit) -> str:
    """Return the note that explains the columns of `get_estimate_columns`."""
    if fit.joint.truth is None:
        return _ESTIMATES_NOTE
    note = "The bounds are a point estimate, unless some cell or class has no audited row."
    has_reference = fit.joint.metadata[0].has_reference
    return "Apparent values take the reference as the truth. " * has_reference + note


def _drop_undefined_apparent(rows: pd.DataFrame, fit: JointFit) -> pd.DataFrame:
    """Return `rows`, without the column of apparent values if `fit` has no reference."""
    return rows if fit.joint.metadata[0].has_reference else rows.drop(columns="apparent")


def get_estimate_columns(rows: pd.DataFrame, alpha: float) -> Columns:
    """Return the apparent values, bounds and confidence limits in `rows`, by printed heading."""
    return {
        **({"Apparent": rows["apparent"].to_numpy()} if "apparent" in rows else {}),
        "Bounds": rows[["lower", "upper"]].to_numpy(),
        format_interval_heading(alpha): rows[["conf_lower", "conf_upper"]].to_numpy(),
    }


def _format_pvalues(pvalues: pd.Series, alpha: float, digits: int) -> list[str]:
    """Format p-values, showing any below 10^-`digits` as a bound."""
    return [numbers.format_pvalue(value, [alpha], digits, 10.0**-digits) for value in pvalues]


# Differences and ranks


def summarize_difference(
    analysis: JointAnalysis, pair: Pair, rows: pd.DataFrame, digits: int
) -> Table:
    """Return a pair's facts, counts, differences (`rows`, one per measure) and breakdown values."""
    wording.check_digits(digits)
    fit, counts = analysis.fit, analysis.count_rows(pair)
    facts = list_joint_facts(fit, {"First": pair[0], "Second": pair[1]}, digits)
    panels = [build_facts_panel(facts)]
    if counts.shape[1] > 1:  # scores have no table of agreement
        corner = "Unweighted counts" if "weights" in fit.joint.sums else "Counts"
        cells = (
            [title, *map(format_count, row[::-1])]
            for title, row in _get_count_rows(fit, pair, counts).items()
        )
        panels.append(
            Panel(cells, [corner, "Both positive", "Only first", "Only second", "Neither"])
        )
    titles = [SHORT_TITLES[measure] for measure in rows["measure"]]
    visible = _drop_undefined_apparent(rows, fit)
    panels.append(build_difference_panel(visible, titles, fit.alpha, digits))
    first, second = (analysis.names[index] for index in pair)
    notes = [
        f"Each difference is {first} minus {second}. The null hypothesis is that its true bounds "
        "include 0. Not rejecting it does not show that the two are equally good.",
        *list_joint_notes(fit, pair),
        _get_estimates_note(fit),
    ]
    if 0 < rows["apparent"].isna().sum() < len(rows):
        notes.append("A predictive value is n/a if one of the tests never gives that result.")
    ordered = rows["measure"][(rows["lower"] > 0) | (rows["upper"] < 0)].tolist()
    has_error_rate = fit.s and fit.s.error_set
    if has_error_rate:  # an order that the assumed error rate overturns has a breakdown value too
        ordered = rows["measure"][rows["apparent"].abs() > 0].tolist()
    if ordered and fit.joint.truth is None:
        values = {measure: analysis.find_breakdown_values(measure, pair) for measure in ordered}
        panels.append(build_breakdown_panel(values, digits))
        notes.append(ERROR_RATE_NOTE if has_error_rate else BREAKDOWN_NOTE)
        measure = "accuracy" if "accuracy" in values else ordered[0]
        if has_error_rate and values[measure][0] > 0:
            row = rows[rows["measure"] == measure].iloc[0]
            notes.insert(0, _describe_order(first, second, row, values[measure][0], fit.alpha))
    return Table(panels, title="Paired Comparison Results", notes=notes)


def _describe_order(first: str, second: str, row: Record, error_rate: float, alpha: float) -> str:
    """Return whether the difference in `row` is significant, and its breakdown `error_rate`.

    That rate is rounded down to 2 significant digits.
    """
    percent = Context(2, ROUND_FLOOR).create_decimal(f"{100 * error_rate:.6g}").normalize()
    title = "accuracy" if row["measure"] == "accuracy" else SHORT_TITLES[row["measure"]]
    significance = "is significant" if row["pvalue"] <= alpha else "is not significant"
    significance = "could not be tested" if np.isnan(row["pvalue"]) else significance
    return (
        f"Under the assumed error rate, the difference in {title} {significance} at the "
        f"{format_percent(alpha)} level. Ignoring sampling error, it favours "
        f"{first if row['apparent'] > 0 else second} unless more than {percent:f}% of the "
        "reference's labels are wrong."
    )


def _get_count_rows(fit: JointFit, pair: Pair, counts: Array) -> dict[str, Array]:
    """Return by title the rows of a pair's `counts`, (2, 4), and those of any true labels."""
    joint = fit.joint
    rows = {"Reference positive": counts[1], "Reference negative": counts[0]}
    rows = rows if joint.metadata[0].has_reference else {"Rows": counts[0]}
    if joint.truth is not None:
        first, second = (joint.results[test] for test in pair)
        is_complete = np.minimum.reduce([first, second, joint.reference]) >= 0
        levels = (2 * first + second) * is_complete
        for title, mask in ("Audited", joint.truth >= 0), ("True cases", joint.truth == 1):
            rows[title] = np.bincount(levels, joint.sums["count"] * (mask & is_complete), 4)
    return rows


def build_breakdown_panel(values: Mapping[str, Array], digits: int) -> Panel:
    """Return a panel with a row for each measure's breakdown `values`."""
    by_parameter = np.array(list(values.values())).T
    headings = ["Ref. sensitivity", "Ref. specificity", "Both, set equal"]
    headings = ["Ref. error rate"] if len(by_parameter) == 1 else headings
    columns = dict(zip(headings, by_parameter, strict=True))
    titles = [SHORT_TITLES[measure] for measure in values]
    return build_estimates_panel("Breakdown", titles, columns, repeat(()), digits)


def build_difference_panel(
    rows: pd.DataFrame, labels: Sequence[str], alpha: float, digits: int, order: str = "Better"
) -> Panel:
    """Return the differences in `rows` with their (adjusted) p-values and the better test."""
    suffix, heading = ("_adjusted", "Adj. p") if "pvalue_adjusted" in rows else ("", "P-value")
    columns = {
        **get_estimate_columns(rows, alpha),
        heading: _format_pvalues(rows[f"pvalue{suffix}"], alpha, digits),
        order: [_get_better_test(verdict) for verdict in rows[f"verdict{suffix}"]],
    }
    return build_estimates_panel("Difference", labels, columns, repeat([0]), digits)


def _get_better_test(verdict: str) -> str:
    """Return the test or group that a difference's `verdict` names, "not shown" or "n/a"."""
    if verdict.startswith("higher in "):
        return verdict.removeprefix("higher in ")
    if verdict.endswith(" is better"):
        return verdict.removesuffix(" is better")
    return "not shown" if verdict == NO_ORDER else "n/a"


def summarize_ranking(
    analysis: JointAnalysis, ranking: pd.DataFrame, measure: str, digits: int
) -> Table:
    """Return each test's bounds on `measure` and the limits on its rank, in `ranking`'s order."""
    wording.check_digits(digits)
    fit, names = analysis.fit, list(map(str, ranking.index))
    apparent = dict(
        zip(analysis.names, analysis.compute_single_test_bounds(measure)[1], strict=True)
    )
    columns: Columns = {
        "Apparent": np.array([apparent[name] for name in names]),
        "Bounds": ranking[["lower", "upper"]].to_numpy(),
        "Rank": format_ranks(ranking),
    }
    if not fit.joint.metadata[0].has_reference:
        columns = {title: values for title, values in columns.items() if title != "Apparent"}
    facts = {"Measure": wording.get_measure_title(measure), **list_joint_facts(fit, {}, digits)}
    null_values = repeat(wording.get_null_values(measure))
    panels = [
        build_facts_panel(facts),
        build_estimates_panel("Test", names, columns, null_values, digits),
    ]
    notes = [
        *list_joint_notes(fit),
        *list_rank_notes(ranking, fit),
        "Apparent values take the reference as the truth. Bounds allow for its errors, but not for "
        "sampling error."
        if fit.joint.truth is None
        else _get_estimates_note(fit),
    ]
    return Table(panels, title="Ranks of Tests", notes=notes)


def format_ranks(ranking: pd.DataFrame) -> list[str]:
    """Format each row's best and worst rank as an interval, or as one number if they are equal."""
    return [
        format_count(best) if best == worst else numbers.Number(f"({best}, {worst})")
        for best, worst in zip(ranking["best"], ranking["worst"], strict=True)
    ]


def list_rank_notes(ranking: pd.DataFrame, fit: JointFit) -> list[str]:
    """Return notes that name the tests whose rank may be 1, and state the limits' coverage."""
    if fit.failure:
        return ["No pair was tested, so every rank is possible."]
    unbeaten = ranking.index[ranking["unbeaten"]].tolist()
    names = wording.join_truncated(unbeaten)
    if len(unbeaten) > _MAX_LISTED_UNBEATEN:
        names = f"the {len(unbeaten)} whose rank may be 1"
    return [
        wording.add_period(f"Not shown to be beaten: {names}"),
        f"Rank 1 is the best. The limits on the ranks hold simultaneously with "
        f"{format_percent(1 - fit.alpha)} confidence. They come from the differences between "
        "pairs, with a step-down adjustment, so tests whose own bounds overlap may still be "
        "ordered.",
    ]


# Scores


def round_threshold[T](threshold: T, neighbour: T) -> T | float:
    """Round a float `threshold` to six or more significant digits, so that no row changes class.

    It moves toward `neighbour`, the nearest score in the other class. Other types are unchanged.
    """
    if not isinstance(threshold, float | np.floating) or not np.isfinite(threshold):
        return threshold
    assert isinstance(neighbour, float | np.floating)
    exact = Decimal(str(threshold))  # a float32 0.9 is 0.9
    rounding = ROUND_FLOOR if float(neighbour) < float(threshold) else ROUND_CEILING
    lower, upper = np.sort([threshold, neighbour])
    for digits in range(_THRESHOLD_DIGITS, 17):
        rounded = Context(digits, rounding).plus(exact)
        if rounded == exact or lower < type(threshold)(rounded) < upper:
            return float(rounded)
    return threshold


def format_threshold_rule(best: Record) -> str:
    """Format the rule of the `best` threshold, as in "score >= 0.5"."""
    threshold = best.get("short_threshold", best["threshold"])
    text = str(threshold).removesuffix(".0") if isinstance(threshold, float) else threshold
    return f"{best['score']} {best['direction']} {text}"


def describe_best_threshold(best: Record) -> str:
    """Return lines with the `best` threshold's rule, bounds, intervals and test."""
    sensitivity, specificity, youden = (
        numbers.format_bounds(best[f"{measure}_lower"], best[f"{measure}_upper"])
        for measure in ("sensitivity", "specificity", "youden")
    )
    limits = [
        numbers.format_conf_int(best[f"{measure}_conf_lower"], best[f"{measure}_conf_upper"])
        for measure in ("sensitivity", "specificity")
    ]
    pvalue = numbers.format_pvalue(best["pvalue"], [best["alpha"]])
    heading = f"Best threshold: {format_threshold_rule(best)}"
    if name := best.get("measure"):
        bounds = numbers.format_bounds(best[f"{name}_lower"], best[f"{name}_upper"])
        interval = numbers.format_conf_int(best[f"{name}_conf_lower"], best[f"{name}_conf_upper"])
        title = wording.get_measure_title(name)
        heading += f"\nSelected by {title}: bounds {bounds}, confidence interval {interval}"
    return (
        f"{heading}\n"
        f"Bounds: sensitivity {sensitivity}, specificity {specificity}, Youden's index {youden}\n"
        f"Confidence intervals: sensitivity {limits[0]}, specificity {limits[1]}\n"
        f"This threshold, allowing for the search: {best['verdict']} (p-value {pvalue}); Youden's "
        f"index is at least {numbers.format_number(best['youden_limit'], boundaries=[0])} with "
        f"{format_percent(1 - best['alpha'])} confidence\n"
        "The score's own p-value tests whether any threshold is informative, and can be smaller"
    )


def summarize_score(analysis: JointAnalysis, auc: Record, best: Record, digits: int) -> Table:
    """Return one score's AUC and test (the row `auc`), and its accuracy at the `best` threshold."""
    wording.check_digits(digits)
    fit = analysis.fit
    names = "apparent", "lower", "upper", "conf_lower", "conf_upper"
    rows = pd.DataFrame(
        {
            name: [auc[name], best[f"sensitivity_{name}"], best[f"specificity_{name}"]]
            for name in names
        }
    )
    titles = "AUC", "Sensitivity, best threshold", "Specificity, best threshold"
    columns = get_estimate_columns(_drop_undefined_apparent(rows, fit), fit.alpha)
    youden = numbers.format_bounds(best["youden_lower"], best["youden_upper"], digits, [0])
    youden_limit = numbers.format_number(best["youden_limit"], digits, [0])
    test: Facts = {
        "Best threshold": format_threshold_rule(best),
        "Youden's index there": youden,
        f"Its {format_percent(1 - fit.alpha)} lower limit": youden_limit,
        "P-value, best threshold": numbers.format_pvalue(best["pvalue"], [fit.alpha], digits + 1),
        "P-value, any threshold": numbers.format_pvalue(auc["pvalue"], [fit.alpha], digits + 1),
        "Verdict": auc["verdict"],
    }
    panels = [
        build_facts_panel(list_joint_facts(fit, {"Score": 0}, digits)),
        build_estimates_panel("Measure", titles, columns, [[0.5], [0], [0]], digits),
        build_facts_panel(test),
    ]
    notes = [
        *_list_direction_notes(fit, [auc["conf_upper"]]),
        *list_joint_notes(fit),
        _THRESHOLD_NULL_NOTE,
        "The best threshold has the highest lower bound on Youden's index. Its intervals, limit "
        "and p-value allow for that choice. That p-value tests this threshold only, and exceeds "
        "the p-value for any threshold if another one has a larger statistic.",
        _get_estimates_note(fit),
    ]
    return Table(panels, title="ROC Results", notes=notes)


def summarize_scores(
    analysis: JointAnalysis,
    aucs: pd.DataFrame,
    ranking: pd.DataFrame,
    pairs: pd.DataFrame | None,
    digits: int,
) -> Table:
    """Return several scores' AUCs, tests and ranks, and the differences in `pairs` if given."""
    wording.check_digits(digits)
    fit, ranked = analysis.fit, ranking[["best", "worst"]].join(aucs.set_index("score"))
    columns = {
        **get_estimate_columns(_drop_undefined_apparent(ranked, fit), fit.alpha),
        "P-value": _format_pvalues(ranked["pvalue"], fit.alpha, digits),
        "Rank": format_ranks(ranked),
    }
    panels = [
        build_facts_panel(list_joint_facts(fit, {}, digits)),
        build_estimates_panel("AUC", list(map(str, ranked.index)), columns, repeat([0.5]), digits),
    ]
    if pairs is not None:
        labels = (pairs["first"] + " − " + pairs["second"]).tolist()
        pairs = _drop_undefined_apparent(pairs, fit)
        panels.append(build_difference_panel(pairs, labels, fit.alpha, digits))
    notes = [
        *_list_direction_notes(fit, aucs["conf_upper"].tolist()),
        *list_joint_notes(fit),
        *list_rank_notes(ranking, fit),
        f"P-value of a score. {_THRESHOLD_NULL_NOTE}",
        _get_estimates_note(fit),
    ]
    return Table(panels, title="ROC Results", notes=notes)


def _list_direction_notes(fit: JointFit, upper_limits: Sequence[float]) -> list[str]:
    """Return a note that suggests the opposite direction for each score whose AUC is below 1/2.

    `upper_limits` has the upper confidence limit of each score's AUC.
    """
    notes = []
    for origin, limit in zip(fit.joint.metadata, upper_limits, strict=True):
        if limit < 0.5:
            name, opposite = origin.index_name, "<=" if ">" in str(origin.index_positive) else ">="
            notes.append(
                f"The AUC of {name} is below 1/2, which suggests that its direction is reversed, "
                f"and that a positive result is {name} {opposite} threshold."
            )
    return notes
