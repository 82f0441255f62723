"""The cell layout that the LaTeX, HTML and Word renderers share: spans, alignment and rules."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import groupby, zip_longest
from typing import NamedTuple

import numpy as np

from dilstat.report.panel import Panel
from dilstat.report.rich_text import join_text

_MAX_RESULT_COLUMNS = 10  # a panel with more results as columns is split into several grids
_SPLIT_RESULT_COLUMNS = 6  # maximum number of results in each of those grids
# Key-value items are set two per row if at least this many are short.
_MIN_SHORT_ITEMS = 5
_SHORT_KEY_LENGTH, _SHORT_VALUE_LENGTH = 24, 14


class Cell(NamedTuple):
    """A cell that covers `span` columns."""

    parts: Sequence[str]  # one string, or a pair that may be stacked vertically
    span: int = 1
    alignment: str = "l"  # "l", "c" or "r"
    style: str = ""  # "bold", "italic", or "spanner" for a heading with a rule under it

    @property
    def text(self) -> str:
        return self.parts[0] if len(self.parts) == 1 else join_text(" ", self.parts)


class Row(NamedTuple):
    """A row of cells. No page break may follow a group heading or a continued row."""

    cells: Sequence[Cell]
    has_rule_above: bool = False
    is_group_heading: bool = False
    is_continued: bool = False


@dataclass(frozen=True)
class Grid:
    """The layout of a panel, or of some of its columns."""

    header: Sequence[Row]  # empty for a key-value panel
    body: Sequence[Row]
    alignments: str  # "l" or "r" for each column
    label_count: int = 1
    results_as_columns: bool = False

    @cached_property
    def longest_second_parts(self) -> dict[int, str]:
        """From the index of each column of paired cells to its longest second part."""
        pairs = [(j, c.parts[1]) for r in self.body for j, c in enumerate(r.cells) if c.parts[1:]]
        return dict(sorted(pairs, key=lambda pair: len(pair[1])))

    @property
    def key_value_widths(self) -> tuple[float, ...]:
        """The column widths of a key-value grid, as fractions of the line width."""
        return (0.28, 0.22) * 2 if len(self.alignments) > 2 else (0.34, 0.66)


def build_grids(
    panels: Iterable[Panel], *, split_wide: bool = True, merge_pairs: bool = False
) -> list[Grid]:
    """Lay out `panels` without their hidden columns.

    With `split_wide`, a panel with many results as columns becomes several grids that repeat the
    labels. With `merge_pairs`, each paired column shares its left neighbour's cells.
    """
    grids = []
    for panel in panels:
        if not panel.header:
            grids.append(_build_key_value_grid(panel.rows))
            continue
        labels = range(panel.label_count)
        values = [j for j in range(len(labels), len(panel.header)) if j not in panel.hidden_columns]
        is_split = split_wide and panel.results_as_columns and len(values) > _MAX_RESULT_COLUMNS
        block_count = math.ceil(len(values) / _SPLIT_RESULT_COLUMNS) if is_split else 1
        for block in np.array_split(np.array(values, int), block_count):
            grids.append(_build_grid(panel.select(columns=[*labels, *block.tolist()]), merge_pairs))
    return grids


def _build_key_value_grid(items: Sequence[Sequence[str]]) -> Grid:
    """Lay out (key, value) `items`: the short ones two per row, then the long ones one per row."""
    is_short = [_is_short_item(key, value) for key, value in items]
    short, long = [], []
    for (key, value), fits_half_row in zip(items, is_short, strict=True):
        if fits_half_row and sum(is_short) >= _MIN_SHORT_ITEMS:
            short.append([Cell([key]), Cell([value])])
        else:
            long.append((key, value))
    half, value_span = (len(short) + 1) // 2, 3 if short else 1
    pairs = zip_longest(short[:half], short[half:], fillvalue=[Cell([""])] * 2)
    body = [Row(left + right) for left, right in pairs]
    body += [Row([Cell([key]), Cell([value], value_span)]) for key, value in long]
    return Grid([], body, "l" * (1 + value_span))


def _is_short_item(key: str, value: str) -> bool:
    """Whether the item fits half a row. A capital in `value`, which may not wrap, counts as 1.5."""
    value_length = len(value) + sum(map(str.isupper, value)) / 2
    return len(key) <= _SHORT_KEY_LENGTH and value_length <= _SHORT_VALUE_LENGTH


def _build_grid(panel: Panel, merge_pairs: bool) -> Grid:
    """Lay out a panel that has a header, adding rows for its spanners and group headings."""
    panel, headings = panel.split_group_headings()
    paired = panel.paired_columns if merge_pairs else frozenset()
    columns = [j for j in range(len(panel.header)) if j not in paired]
    alignments = "".join("r" if panel.is_right_aligned[j] else "l" for j in columns)

    def build_cells(texts: Sequence[str], is_bold: bool = False) -> list[Cell]:
        """Return a cell for each of `columns`. `is_bold` applies to the labels only."""
        return [
            Cell(
                texts[j : j + 2] if j + 1 in paired else [texts[j]],
                alignment=alignment,
                style="bold" if is_bold and j < panel.label_count else "",
            )
            for j, alignment in zip(columns, alignments, strict=True)
        ]

    header = [Row(build_cells(panel.subheadings))]
    if any(spanner for spanner, _ in panel.spanners.values()):
        spanners = [
            Cell([name], len(list(run)), "c", "spanner" if name else "")
            for name, run in groupby(columns, panel.get_spanner)
        ]
        header.insert(0, Row(spanners))
    body = []
    for i, texts in enumerate(panel.rows):
        has_rule = i > 0 and (i in panel.rules or i in headings)
        if headings.get(i):
            heading = Cell([headings[i]], len(columns), style="italic")
            body.append(Row([heading], has_rule, is_group_heading=True))
            has_rule = False
        if i in panel.continuation_rows:
            texts = ["", *texts[1:]]
        cells = build_cells(texts, i in panel.bold_rows)
        body.append(Row(cells, has_rule, is_continued=i + 1 in panel.continuation_rows))
    return Grid(header, body, alignments, panel.label_count, panel.results_as_columns)
