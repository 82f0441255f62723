"""Plain-text tables in the style of statsmodels' summaries.

statsmodels' SimpleTable is not used: it cannot wrap a cell, and importing it takes longer than a
fit. All widths are in terminal columns.
"""

import textwrap
import unicodedata
from bisect import bisect_left
from collections.abc import Iterable, Iterator, Sequence
from itertools import groupby
from typing import NamedTuple

from dilstat.report.numbers import Number
from dilstat.report.panel import Panel, TableContent

_MIN_TABLE_WIDTH = 78  # as in statsmodels
_MAX_TABLE_WIDTH = 80
_COLUMN_GAP = 2
_MIN_WRAP_WIDTH = 10
_MAX_WORD_WIDTH = 40  # only a longer word is split


class _ColumnLayout(NamedTuple):
    left_gap: int
    width: int


def render_text(content: TableContent) -> str:
    """Return the table as text, at most 80 columns wide."""
    panels = [panel.split_group_headings() for panel in content.panels]
    layouts = [_fit_columns(panel, _MAX_TABLE_WIDTH) if panel.header else [] for panel, _ in panels]
    block_widths = [_sum_widths(block.values()) for blocks in layouts for block in blocks]
    width = max([_MIN_TABLE_WIDTH, *block_widths])
    lines = [_pad_center(line, width) for line in _wrap_text(content.title, width)]
    for (panel, headings), blocks in zip(panels, layouts, strict=True):
        if not panel.header:
            lines += ["=" * width, *_render_key_values(panel.rows, width)]
        for block in blocks:
            columns = _expand_gaps(block, panel.label_count, width)
            lines += ["=" * width, *_render_block(panel, headings, columns, width)]
    lines.append("=" * width)
    for note in content.notes:
        first, *rest = _wrap_text(note, width - 2)
        lines += [first, *(f"  {line}" for line in rest)]
    return "\n".join(line.rstrip() for line in lines).lstrip("\n")


def measure_display_width(text: str) -> int:
    """Count terminal columns: 0 for a combining character, 2 for a wide East Asian one, else 1."""
    if text.isascii():
        return len(text)
    return sum(
        0 if unicodedata.combining(c) else 2 if unicodedata.east_asian_width(c) in "WF" else 1
        for c in text
    )


def _wrap_text(text: str, width: int) -> list[str]:
    """Split `text` into one or more lines whose display width is at most `width`."""
    if measure_display_width(text) <= width:
        return [text]
    # textwrap counts characters, and wide characters take two columns.
    for character_count in range(width, 0, -1):
        lines = textwrap.wrap(text, character_count, break_on_hyphens=False) or [""]
        if max(map(measure_display_width, lines)) <= width:
            break
    return lines


def _pad_text(text: str, width: int, align_right: bool = False) -> str:
    """Pad `text` with spaces to the display width `width`."""
    padding = " " * (width - measure_display_width(text))
    return padding + text if align_right else text + padding


def _pad_center(text: str, width: int, fill: str = " ") -> str:
    """Pad both sides of `text` with `fill` to the display width `width`."""
    return text.center(width - measure_display_width(text) + len(text), fill)


def _sum_widths(widths: Iterable[int]) -> int:
    """Return the total width of adjacent columns, including the gaps between them."""
    return sum(width + _COLUMN_GAP for width in widths) - _COLUMN_GAP


def _fit_columns(panel: Panel, max_width: int) -> list[dict[int, int]]:
    """Split `panel` into blocks of {column index: width}, each at most `max_width` wide.

    Text is wrapped before columns are moved to another block. Numbers are never wrapped.
    """
    full_widths, body_widths, min_widths = [], [], []
    for heading, cells in zip(panel.subheadings, zip(*panel.rows, strict=True), strict=True):
        texts = [cell for cell in cells if not isinstance(cell, Number)]
        number_width = max([1, *(len(cell) for cell in cells if isinstance(cell, Number))])
        text_width = max(map(measure_display_width, texts), default=0)
        words = " ".join([heading, *texts]).split()
        word_width = min(max(map(measure_display_width, words), default=0), _MAX_WORD_WIDTH)
        full_widths.append(max(number_width, text_width, measure_display_width(heading)))
        min_widths.append(max(number_width, min(text_width, _MIN_WRAP_WIDTH), word_width))
        body_widths.append(max(min_widths[-1], text_width))
    if _sum_widths(full_widths) <= max_width:
        return [dict(enumerate(full_widths))]

    blocks = [
        {j: max(min_widths[j], min(full_widths[j], max_width)) for j in columns}
        for columns in _partition_columns(min_widths, panel, max_width)
    ]
    for widths in blocks:
        # Wrap the headings first: that adds one line in total, not one per row.
        for lower_limits in (body_widths, min_widths):
            for _ in range(_sum_widths(widths.values()) - max_width):
                if shrinkable := [j for j in widths if widths[j] > lower_limits[j]]:
                    widths[max(shrinkable, key=widths.__getitem__)] -= 1
    return blocks


def _partition_columns(widths: list[int], panel: Panel, max_width: int) -> list[list[int]]:
    """Return the column indices of the fewest blocks that fit `max_width`, balanced in width.

    Every block repeats the label columns, unless they exceed two thirds of `max_width`.
    """

    def measure_columns(columns: Iterable[int]) -> int:
        return _sum_widths(widths[j] for j in columns)

    labels = list(range(panel.label_count))
    if measure_columns(labels) > max_width * 2 // 3:
        labels = []
    units: list[list[int]] = []  # the columns under one spanner stay together if they fit
    for _, run in groupby(range(len(labels), len(widths)), lambda j: panel.get_spanner(j) or j):
        unit = list(run)
        units += [unit] if measure_columns(labels + unit) <= max_width else [[j] for j in unit]

    def pack_units(limit: int) -> list[list[int]]:
        """Fill blocks greedily with `units`, starting a new block when one would exceed `limit`."""
        blocks = [labels.copy()]
        for unit in units:
            if len(blocks[-1]) > len(labels) and measure_columns(blocks[-1] + unit) > limit:
                blocks.append(labels.copy())
            blocks[-1] += unit
        return blocks

    min_count = len(pack_units(max_width))
    limit = bisect_left(range(max_width), True, key=lambda x: len(pack_units(x)) <= min_count)
    return pack_units(limit)


def _expand_gaps(widths: dict[int, int], label_count: int, total: int) -> dict[int, _ColumnLayout]:
    """Widen the gaps between columns, except between labels, so that the block is `total` wide."""
    fixed_count = sum(0 < j < label_count for j in list(widths)[1:])
    slack = total - _sum_widths(widths.values())
    extra, remainder = divmod(slack, max(1, len(widths) - 1 - fixed_count))
    gap = _COLUMN_GAP + extra
    gaps = [0, *[_COLUMN_GAP] * fixed_count, gap + remainder, *[gap] * len(widths)]
    return {j: _ColumnLayout(gap, widths[j]) for j, gap in zip(widths, gaps, strict=False)}


def _render_key_values(items: Sequence[Sequence[str]], width: int) -> Iterator[str]:
    """Yield lines of (key, value) `items`: the short ones two per line, then the long ones."""
    half_width = (width - 4) // 2
    short, long = [], []
    for key, value in items:
        value_width = half_width - measure_display_width(key) - 2
        if measure_display_width(value) <= value_width:
            short.append(f"{key}: {_pad_text(value, value_width, align_right=True)}")
        else:
            long.append((f"{key}:", value))
    line_count = (len(short) + 1) // 2
    for i in range(line_count):
        yield (" " * (width - 2 * half_width)).join(short[i::line_count])
    indent = max((len(key) for key, _ in long), default=0) + 1
    for key, value in long:
        for i, line in enumerate(_wrap_text(value, width - indent)):
            yield _pad_text("" if i else key, indent) + line


def _render_block(
    panel: Panel, headings: dict[int, str], columns: dict[int, _ColumnLayout], width: int
) -> Iterator[str]:
    """Yield the header and body lines of `columns`. `headings` maps rows to group headings."""

    def render_row(row: Sequence[str], align_bottom: bool = False) -> Iterator[str]:
        """Yield the lines of one row, with each cell wrapped to its column's width."""
        cells = [_wrap_text(row[j], column.width) for j, column in columns.items()]
        height = max(map(len, cells))
        for cell in cells:
            index = 0 if align_bottom else len(cell)
            cell[index:index] = [""] * (height - len(cell))
        for parts in zip(*cells, strict=True):
            yield "".join(
                " " * column.left_gap + _pad_text(part, column.width, panel.is_right_aligned[j])
                for part, (j, column) in zip(parts, columns.items(), strict=True)
            )

    if any(map(panel.get_spanner, columns)):
        yield from _render_spanners(panel, columns)
    yield from render_row(panel.subheadings, align_bottom=True)
    for i, row in enumerate(panel.rows):
        if i == 0 or i in panel.rules or i in headings:
            yield "-" * width
        if headings.get(i):
            yield from _wrap_text(headings[i], width)
        yield from render_row(row)


def _render_spanners(panel: Panel, columns: dict[int, _ColumnLayout]) -> Iterator[str]:
    """Yield the lines of the headings that span several `columns`, as in "--- Heading ---"."""
    spanners = []  # (left gap, width, lines from bottom to top)
    for heading, run in groupby(columns, panel.get_spanner):
        (gap, width), *rest = (columns[j] for j in run)
        width += sum(column.left_gap + column.width for column in rest)
        *above, last = _wrap_text(heading, width)
        if last and measure_display_width(last) + 4 <= width:
            last = _pad_center(f" {last} ", width, "-")
        spanners.append((gap, width, [_pad_center(line, width) for line in (last, *above[::-1])]))
    for level in reversed(range(max(len(lines) for *_, lines in spanners))):
        yield "".join(
            " " * gap + _pad_text(lines[level] if level < len(lines) else "", width)
            for gap, width, lines in spanners
        )
