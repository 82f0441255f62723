"""A systematic review: the rows that its table and its forest plot share, and the table."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import pairwise
from typing import Literal, NamedTuple

import numpy as np

from dilstat.identification.aliases import convert_base_values, get_base_measure
from dilstat.identification.measures import MEASURE_INDEX
from dilstat.inference.dilation.fit import Fit
from dilstat.inference.outcome import Verdict
from dilstat.inference.pooling.pool import Pool
from dilstat.numerics.arrays import Array
from dilstat.report import explanations, numbers, wording
from dilstat.report.description import describe_sampling
from dilstat.report.panel import Panel
from dilstat.report.summaries.panels import DisplayNames
from dilstat.report.table import Table
from dilstat.tables.axes import CELL_NAMES

_MEASURE_COLUMNS = ("apparent", "bounds", "conf_int")  # these are repeated for each measure
_EXTENT_KINDS = ("point", "ranges", "mixture")  # of an s that the reference columns describe
REVIEW_COLUMNS = ("counts", *_MEASURE_COLUMNS, "nobs", "reference", "pvalue", "verdict")


class ReviewRow(NamedTuple):
    """A study, a pool's typical study, or that pool's prediction for a new study."""

    kind: Literal["study", "pooled", "prediction"]
    label: str
    fit: Fit | Pool
    verdict: str  # for a study, after the adjustment for multiple testing
    pvalue: float

    @property
    def counts(self) -> list[str]:
        """The formatted tp, fp, fn and tn, and their sum. They are blank for a prediction."""
        if self.kind == "prediction":
            return [""] * (len(CELL_NAMES) + 1)
        cells = self.fit.counts.sum(0) if isinstance(self.fit, Pool) else self.fit.sample.counts
        total = sum(cells)
        return [
            numbers.format_count(value) if total else numbers.MISSING for value in (*cells, total)
        ]

    def get_values(self, measure: str) -> Array:
        """Return the two bounds, the two interval limits and the apparent value, in shape (5,)."""
        fit, row = self.fit, MEASURE_INDEX[get_base_measure(measure)]
        if isinstance(fit, Pool) and self.kind == "prediction":
            values = [np.nan, np.nan, *fit.compute_prediction_intervals()[row], np.nan]
        else:
            values = [*fit.bounds[row], *fit.compute_intervals()[row], fit.apparent[row]]
        return convert_base_values(measure, np.array(values))

    def format_cells(self, measure: str, digits: int) -> dict[str, str]:
        """Return the formatted cells "apparent", "bounds" and "conf_int" of `measure`."""
        lower, upper, conf_lower, conf_upper, apparent = self.get_values(measure).tolist()
        null_values, is_estimate = wording.get_null_values(measure), self.kind != "prediction"
        return {
            "apparent": numbers.format_estimate(apparent, digits) if is_estimate else "",
            "bounds": numbers.format_bounds(lower, upper, digits, null_values)
            if is_estimate
            else "",
            "conf_int": numbers.format_conf_int(conf_lower, conf_upper, digits, null_values),
        }


class Review(NamedTuple):
    """The rows of a review by subgroup, and what its headings and notes need."""

    sections: Sequence[tuple[str, Sequence[ReviewRow]]]  # (subgroup, rows); "" without subgroups
    heading: str  # of the column of study names
    subgroup_heading: str  # "" without subgroups
    alpha: float
    adjustment: str | None  # the title of the adjustment for multiple testing
    pooling_notes: Sequence[str] = ()
    differences: Sequence[tuple[str, float]] = ()  # (measure, p-value that the subgroups differ)

    def iter_rows(self, kind: str | None = None) -> Iterator[ReviewRow]:
        """Yield the rows of all sections, or only those of one `kind`."""
        return (row for _, rows in self.sections for row in rows if kind in (None, row.kind))


class _Column(NamedTuple):
    heading: str
    cells: list[str]
    spanner: tuple[str, str] | None = None  # the heading over several columns, and this one's own
    is_stackable: bool = False  # whether a narrow page may set it under the previous column


def build_review_table(
    review: Review,
    measures: Sequence[str],
    columns: Sequence[str] | None,
    digits: int,
    names: DisplayNames,
    study_columns: Mapping[str, Mapping[Fit, str]],
) -> Table:
    """Return the review as a table. `columns` are from REVIEW_COLUMNS; None gives the defaults.

    `study_columns` has each study's text in further columns, by heading.
    """
    if columns is None:
        has_mixed_s = any(len({row.fit.s for row in rows}) > 1 for _, rows in review.sections)
        columns = ["counts", *(["reference"] if has_mixed_s else []), *_MEASURE_COLUMNS]
    labelled_rows = [
        ([subgroup, row.label] if review.subgroup_heading else [row.label], row)
        for subgroup, rows in review.sections
        for row in rows
        if row.kind != "prediction" or "conf_int" in columns
    ]
    rows = [row for _, row in labelled_rows]
    measure_columns = [name for name in columns if name in _MEASURE_COLUMNS]
    body = [
        _Column(heading, [cells[row.fit] if isinstance(row.fit, Fit) else "" for row in rows])
        for heading, cells in study_columns.items()
    ]
    for name in columns:
        if name not in measure_columns:
            body += _build_study_columns(rows, name, review.alpha, digits)
        elif name == measure_columns[0]:
            for measure in measures:
                body += _build_measure_columns(rows, measure, measure_columns, review.alpha, digits)
    has_subgroups = bool(review.subgroup_heading)
    header = [review.subgroup_heading, review.heading] if has_subgroups else [review.heading]
    indexed_body = list(enumerate(body, len(header)))
    pooled_rows = [index for index, row in enumerate(rows) if row.kind == "pooled"]
    panel = Panel(
        (
            [*labels, *(column.cells[index] for column in body)]
            for index, (labels, _) in enumerate(labelled_rows)
        ),
        [*header, *(column.heading for column in body)],
        label_count=len(header),
        rules=() if has_subgroups else pooled_rows,
        grouped=has_subgroups,
        bold_rows=pooled_rows,
        spanners={index: column.spanner for index, column in indexed_body if column.spanner},
        paired_columns=[index for index, column in indexed_body if column.is_stackable],
    )
    notes = [*names.to_notes(), *_list_notes(review, measures, columns)]
    return Table([panel], notes=notes, _default_caption="Accuracy of the index test by study")


def _build_measure_columns(
    rows: Sequence[ReviewRow], measure: str, names: Sequence[str], alpha: float, digits: int
) -> Iterator[_Column]:
    """Yield one measure's columns, for `names` among "apparent", "bounds" and "conf_int"."""
    title, cells = (
        wording.get_measure_title(measure),
        [x.format_cells(measure, digits) for x in rows],
    )
    for previous, name in pairwise(["", *names]):
        is_interval = name == "conf_int"
        yield _Column(
            f"{title} {'CI' if is_interval else name}",
            [row[name] for row in cells],
            (
                title,
                f"{numbers.format_percent(1 - alpha)} CI" if is_interval else name.capitalize(),
            ),
            is_stackable=is_interval and previous == "bounds",
        )


def _build_study_columns(
    rows: Sequence[ReviewRow], name: str, alpha: float, digits: int
) -> list[_Column]:
    """Return the columns for a `name` in REVIEW_COLUMNS that does not depend on the measure."""

    def build_column(
        heading: str, cells: Iterable[str], spanner: tuple[str, str] | None = None
    ) -> _Column:
        pairs = zip(rows, cells, strict=True)
        return _Column(
            heading, ["" if row.kind == "prediction" else x for row, x in pairs], spanner
        )

    if name == "pvalue":
        cells = (
            numbers.format_pvalue(row.pvalue, [alpha], max(digits, 3), floor=0.001) for row in rows
        )
        return [build_column("P-value", cells)]
    if name == "verdict":
        return [build_column("Verdict", (wording.format_short_verdict(x.verdict) for x in rows))]
    if name == "reference":
        return [
            build_column(
                f"Reference {measure}",
                (wording.format_assumed_value(getattr(row.fit.s, measure)) for row in rows),
                ("Reference", abbreviation),
            )
            for measure, abbreviation in (("sensitivity", "Sens."), ("specificity", "Spec."))
        ]
    *counts, totals = zip(*(row.counts for row in rows), strict=True)
    if name == "nobs":
        return [build_column("N", totals)]
    return [
        build_column(cell.upper(), cells) for cell, cells in zip(CELL_NAMES, counts, strict=True)
    ]


def _list_notes(review: Review, measures: Sequence[str], columns: Sequence[str]) -> list[str]:
    """Return the notes that define the `columns`, state the assumptions and report any tests."""
    studies = [(row.label, row.fit) for row in review.iter_rows() if isinstance(row.fit, Fit)]
    errors = "those errors" if "bounds" in columns else "the reference's errors"
    definitions = {
        "counts": "TP, FP, FN and TN are counted against the reference.",
        "apparent": "Apparent values take the reference as the truth.",
        "bounds": "Bounds allow for the reference's errors.",
        "conf_int": f"Confidence intervals (CI) allow for {errors} and for sampling error.",
    }
    notes = [" ".join(text for name, text in definitions.items() if name in columns)]
    notes.append(_describe_references(review, has_columns="reference" in columns))
    if restriction := studies[0][1].restriction:
        notes.append(f"Dependence: {restriction.title}.")
    if any(fit.sample.design or fit.sample.prevalence for _, fit in studies):
        designs = ((label, describe_sampling(fit)) for label, fit in studies)
        notes.append(wording.describe_setting("Sampling", designs, list_labels=True))
    if any(review.iter_rows("pooled")):
        note = "Pooled rows give the typical study of a random-effects model"
        note += ", and total counts." if {"counts", "nobs"} & set(columns) else "."
        if "conf_int" in columns and any(review.iter_rows("prediction")):
            note += " A prediction interval is for the true value in a new study."
        notes.append(note)
    if tests := [
        f"{wording.get_measure_title(measure)} "
        f"{numbers.format_pvalue(p, [review.alpha], floor=0.001)}"
        for measure, p in review.differences
        if measure in measures
    ]:
        notes.append(f"P-values for equal true values in the subgroups: {', '.join(tests)}.")
    if {"pvalue", "verdict"} & set(columns):
        notes.append(wording.DILATION_NULL_NOTE)
        if review.adjustment:
            notes[-1] += f" The studies' tests are adjusted ({review.adjustment})."
    pairs = ((label, note) for label, fit in studies for note in _list_study_notes(fit))
    study_notes = wording.deduplicate_notes(pairs, len(studies))
    return [*filter(None, notes), *review.pooling_notes, *study_notes]


def _list_study_notes(fit: Fit) -> list[str]:
    """Return a study's notes, and a short reason if it has no test."""
    if fit.outcome.verdict == Verdict.INCOMPATIBLE:
        return [explanations.explain_verdict(fit)]
    reason = None if fit.outcome.procedure else fit.outcome.reason
    return [wording.add_period(x) for x in (*explanations.list_dilation_notes(fit), reason) if x]


def _describe_references(review: Review, *, has_columns: bool) -> str:
    """Return a note on the assumed accuracy: by subgroup if each has one, and otherwise by row.

    It is empty if the table `has_columns` for the accuracy, and those state all of it.
    """
    sections = [(subgroup, rows) for subgroup, rows in review.sections if rows]
    if all(len({str(row.fit.s) for row in rows}) == 1 for _, rows in sections):
        pairs = [(subgroup, str(rows[0].fit.s)) for subgroup, rows in sections]
    else:
        pairs = [
            (
                subgroup + ", pooled" if subgroup and row.kind == "pooled" else row.label,
                "as shown" if has_columns and row.fit.s.kind in _EXTENT_KINDS else str(row.fit.s),
            )
            for subgroup, rows in sections
            for row in rows
            if row.kind != "prediction"
        ]
    if all(text == "as shown" for _, text in pairs):
        return ""
    return wording.describe_setting("Reference", pairs, list_labels=True)
