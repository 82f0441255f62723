"""Results of any models side by side, in a table for a paper."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import partial
from itertools import chain
from typing import NamedTuple

import numpy as np

from dilstat.identification.aliases import add_aliases, compute_with_aliases
from dilstat.identification.measures import ALL_MEASURES
from dilstat.inference.comparisons.fit import JointFit
from dilstat.inference.dilation.fit import Fit
from dilstat.inference.multiplicity import ADJUSTMENTS
from dilstat.inference.outcome import Outcome
from dilstat.numerics.arrays import Array
from dilstat.report import wording
from dilstat.report.description import ModelFit, describe_fit
from dilstat.report.rich_text import join_text
from dilstat.report.summaries.comparison import Column, build_comparison, select_rows
from dilstat.report.summaries.panels import DisplayNames
from dilstat.report.table import Table
from dilstat.results.accuracy import MAIN_MEASURES
from dilstat.results.base import BaseResults
from dilstat.results.collection import Key, ResultCollection
from dilstat.results.dilation_collection import DilationCollection
from dilstat.results.joint import JointResults
from dilstat.results.paired import PairResults
from dilstat.results.result import Results


class _Entry(NamedTuple):
    """One result, with what the argument of `compare` that holds it says about it."""

    result: Results[ModelFit]
    label: str  # its key or its number; "" for the only argument
    key: str = ""  # in the collection that has this label
    adjustment: str | None = None
    adjusted_outcome: Outcome | None = None


def compare(
    results: BaseResults | Mapping[Key, BaseResults] | Iterable[BaseResults],
    *,
    labels: Sequence[object] | None = None,
    rows: Sequence[str] | Mapping[str, str | None] | None = None,
    digits: int = 3,
    conf_int: bool = True,
    stars: bool = False,
    transpose: bool = False,
    caption: str = "",
    notes: bool | str | Sequence[str] = (),
    index_name: str | None = None,
    reference_name: str | None = None,
) -> Table:
    """Set results side by side, a column for each.

    The notes state the reference's accuracy, the method and the sample size, so the table
    stands alone whichever rows are chosen. A cell that a result does not have is blank.
    Any text of yours may be marked as `Latex`.

    Parameters
    ----------
    results : result, collection, or a mapping or list of them
        They may come from any models. A mapping's keys head the columns, and a list is headed
        (1), (2) and so on. Each member of a collection, each score and each pair of tests gets a
        column. Verdicts and stars follow a collection's adjusted p-values.
    labels : sequence, optional
        Other headings, one for each column.
    rows : sequence or mapping of str, optional
        Which rows to show, in order: any row of a result's ``bounds()``, and
        ``reference_sensitivity``, ``reference_specificity``, ``reference_error_rate``,
        ``dependence``, ``prevalence``, ``statistic``, ``critical_value``, ``pvalue``,
        ``pvalue_adjusted`` (for a collection), ``verdict``, ``method``, ``nobs``, ``n_clusters``
        and ``design_effect``. A mapping also gives each row its title, or None for the usual one.
    digits : int, default 3
        Decimals to show. A value gets more where rounding would hide its side of a cut-off.
    conf_int : bool, default True
        Show the confidence interval under each pair of bounds.
    stars : bool, default False
        Mark p-values of at most 0.1, 0.05 and 0.01. For a collection the stars go on the row
        ``pvalue_adjusted``, which is added if `rows` has only ``pvalue``.
    transpose : bool, default False
        Give each result a row, which suits many results.
    caption : str, optional
        The table's title.
    notes : str, sequence of str or False, optional
        Further notes. ``False`` turns all notes off.
    index_name, reference_name : str, optional
        What a note calls the two tests.

    Returns
    -------
    Table
        With ``as_text``, ``as_latex``, ``as_html``, ``as_csv``, ``as_markdown``, ``as_word``,
        ``to_frame``, ``edit`` and ``save``.

    Examples
    --------
    >>> from dilstat import DilationModel, Reference, compare, datasets
    >>> data = datasets.Ai2020.load_pandas()
    >>> fits = {
    ...     f"PCR {x:.0%}": DilationModel(data, s=Reference(sensitivity=x, specificity=1)).fit()
    ...     for x in (0.9, 0.99)
    ... }
    >>> compare(fits, rows=["verdict", "nobs"]).to_frame()
                       PCR 90%      PCR 99%
    Verdict       not rejected  informative
    Observations          1014         1014
    """
    entries = list(_iter_entries(results))
    if not entries:
        raise ValueError("results is empty: compare() needs at least one fitted result.")
    columns = [column for entry in entries for column in _build_columns(entry)]
    if labels is not None:
        headings = [labels] if isinstance(labels, str) else [str(label) for label in labels]
        if len(headings) != len(columns):
            raise ValueError(
                f"labels must name all {len(columns)} results, where each score, pair of tests or "
                f"member of a collection is one; got {labels!r}."
            )
        columns = [x._replace(heading=text) for x, text in zip(columns, headings, strict=True)]
    digits, names = wording.check_digits(digits), select_rows(rows, columns, stars=stars)
    members = [entry.result for entry in entries]
    table = build_comparison(
        columns,
        names,
        [bounds for result in members for bounds in _compute_bounds(result, names)],
        _compute_intervals(members, names) if conf_int else None,
        rows=rows,
        digits=digits,
        stars=stars,
        transpose=transpose,
        test_names=DisplayNames(index_name, reference_name),
    )
    return table._with_caption_and_notes(caption, notes)


def _iter_entries(results: object) -> Iterator[_Entry]:
    """Yield each single result in the argument of `compare`, in order, with its label."""
    items: Iterable[tuple[str, object]]
    if isinstance(results, BaseResults):
        items = [("", results)]
    elif isinstance(results, Mapping):
        items = ((wording.format_key(key), item) for key, item in results.items())
    else:
        sequence = results if isinstance(results, Iterable) else [results]
        items = ((f"({number})", item) for number, item in enumerate(sequence, 1))
    for label, item in items:
        if isinstance(item, Results):
            yield _Entry(item, label)
        elif isinstance(item, ResultCollection):
            adjustment = None
            outcomes: Sequence[Outcome | None] = [None] * len(item)
            if isinstance(item, DilationCollection) and (adjustment := ADJUSTMENTS[item.adjust]):
                frame = item._adjusted_frame[["verdict_adjusted", "pvalue_adjusted"]]
                outcomes = [Outcome(*row) for row in frame.itertuples(index=False)]
            for (key, result), outcome in zip(item.items(), outcomes, strict=True):
                text = wording.format_key(key)
                yield _Entry(result, label or text, text if label else "", adjustment, outcome)
        else:
            raise TypeError(
                f"compare() takes results and collections from fit(); column {label} is a "
                f"{type(item).__name__}. Fit a model first, and pass its result."
            )


def _build_columns(entry: _Entry) -> Iterator[Column]:
    """Yield a column for each subject of the entry's result: one, or each score or pair."""
    result, fit = entry.result, entry.result._fit
    measures = list(result._measures)
    default_measures = [
        name
        for name in measures
        if name in result._default_measures
        if name in (*MAIN_MEASURES, result._main_measure) or name not in ALL_MEASURES
    ]
    for subject, outcome in zip(result._subjects, result._get_outcomes(), strict=True):
        names, tests = [str(part) for part in subject], []
        if isinstance(result, JointResults) and isinstance(fit, JointFit):
            all_names = result._fit.joint.names
            tests = [all_names.index(x) for x in names or result.names if x in all_names]
        difference = None
        if isinstance(result, PairResults):
            names = [difference := " − ".join(names or result.names)]
        yield Column(
            heading=_format_heading(entry.label, [entry.key, *names] if entry.key else names),
            kind=result._kind,
            fit=fit,
            description=describe_fit(fit, tests),
            measures=list(dict.fromkeys([*add_aliases(measures), "prevalence"])),
            default_measures=default_measures,
            main_measure=result._main_measure,
            difference=difference,
            outcome=outcome,
            adjustment=entry.adjustment,
            adjusted_outcome=entry.adjusted_outcome or outcome,
            notes=list(filter(None, [result.reason, *result.notes])),
        )


def _format_heading(label: str, details: Sequence[str]) -> str:
    """Return `label` followed by the key and subject in `details`, as in "Sites (north, a − b)"."""
    text = join_text(", ", details)
    if not (label and text):
        return label or text or "(1)"
    return label + " " + text if label.endswith(")") else label + " (" + text + ")"


def _compute_bounds(result: Results[ModelFit], rows: Sequence[str]) -> list[dict[str, Array]]:
    """Return, for each subject, the (lower, upper) bounds of those `rows` that `result` has."""
    measures = [name for name in rows if name in add_aliases(result._measures)]
    bounds: list[dict[str, Array]] = [{} for _ in result._subjects]
    if measures:
        values = result._get_bounds(measures)[..., :2]
        bounds = [dict(zip(measures, own, strict=True)) for own in values]
    # The prevalence can be known where accuracy is not, and no joint model has it as a measure.
    if "prevalence" in rows and isinstance(result._fit, Fit | JointFit):
        prevalence = np.broadcast_to(result._fit.prevalence, 2)
        return [own | {"prevalence": prevalence} for own in bounds]
    return bounds


def _compute_intervals(
    results: Sequence[Results[ModelFit]], rows: Sequence[str]
) -> list[dict[str, Array]]:
    """Return, for each subject of each result, the confidence limits of those `rows` that it has.

    Results of one class with the same measures are solved in one batch, which is much faster.
    """
    batches = defaultdict(list)
    for index, result in enumerate(results):
        measures = tuple(dict.fromkeys(x for x in rows if x in add_aliases(result._measures)))
        batches[type(result), measures].append(index)
    intervals: list[list[dict[str, Array]]] = [[{} for _ in each._subjects] for each in results]
    for (result_class, measures), indices in batches.items():
        if measures:
            batch = [results[index] for index in indices]
            limits = compute_with_aliases(
                partial(result_class._compute_many_intervals, batch, alpha=None, progress=False),
                measures,
                is_difference=batch[0]._is_difference,
            )
            subjects = (own for index in indices for own in intervals[index])
            for own, values in zip(subjects, limits, strict=True):
                own.update(zip(measures, values, strict=True))
    return list(chain.from_iterable(intervals))
