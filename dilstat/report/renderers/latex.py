r"""LaTeX tables that fit themselves to the page at compile time.

The page size and fonts are unknown until then. So the rows are stored in macros with optional line
breaks, and the generated code measures them under successively tighter settings until they fit. A
setting is a font size and a break level: level 1 breaks headings, 2 also other text, and 3 also
intervals. If the tightest setting is still too wide, each cell is scaled.

No macro has a parameter: beamer stores a frame's body in a macro, where # is an error.
"""

import re
from collections.abc import Iterable, Iterator, Sequence
from itertools import accumulate, chain, groupby, repeat

from dilstat.report.numbers import MISSING, Number
from dilstat.report.panel import TableContent
from dilstat.report.renderers.grid import Cell, Grid, Row, build_grids
from dilstat.report.renderers.latex_escape import (
    Word,
    escape_paragraph,
    escape_text,
    split_words,
    to_math_mode,
)

PACKAGES = ("array", "booktabs", "graphicx", "longtable", "threeparttable")

_LINES_PER_PAGE = 54  # at the smallest font size; a float cannot break across pages
# Line lengths in characters. A cell always breaks at _MAX_LINE_LENGTH, and may at the shorter ones.
_NOTE_LINE_LENGTH, _MAX_LINE_LENGTH = 95, 44
_BODY_LINE_LENGTH, _HEADER_LINE_LENGTH, _RESULT_LINE_LENGTH = 20, 14, 12
_LINE_BREAK = re.compile(r"\\dsBreak|\\\\")  # optional or forced
# (font size, break level), in the order tried. A longtable reduces the font size before it adds
# breaks, and uses the smallest size if it would otherwise run onto a third page.
_FLOAT_SETTINGS = (("small", 0), ("small", 1), ("footnotesize", 1), ("footnotesize", 2))
_LONGTABLE_SETTINGS = (("footnotesize", 0), ("footnotesize", 1), ("scriptsize", 1))
_PAGE_SAVING_SETTINGS = (("scriptsize", 0), ("scriptsize", 1))

_BREAK_MACROS = r"""\def\dsBreakA{\ifnum\dsLevel<1 \space\else\expandafter\tabularnewline\fi}
\def\dsBreakB{\ifnum\dsLevel<2 \space\else\expandafter\tabularnewline\fi}
\def\dsBreakC{\ifnum\dsLevel<3 \space\else\expandafter\tabularnewline\fi}
\def\dsOpen{}\def\dsClose{}\edef\dsWidth{\the\linewidth}\tabcolsep=3pt"""
# Break intervals only if scaling would reduce the font size below 6.5 points.
_BREAK_INTERVALS = r"""\ifdim6.5\wd0>\csname f@size\endcsname\linewidth
\def\dsNext{\scriptsize\def\dsLevel{3}}\dsSet\fi"""
# A slide cannot grow or break, so in beamer a table that is too tall is scaled as a whole.
_OPEN_SLIDE_BOX = r"\ifdefined\frametitle\setbox2\hbox\bgroup\fi"
_CLOSE_SLIDE_BOX = r"""\ifdefined\frametitle\unskip\egroup\ifdim\dimexpr\ht2+\dp2>.8\textheight
\resizebox*{!}{.8\textheight}{\box2}\else\leavevmode\box2 \fi\fi"""
# beamer lacks the label of longtable's caption, and a page foot there overflows \pagegoal.
_BEAMER_LONGTABLE_FIX = r"""\def\dsFoot{\bottomrule\endfoot}
\ifdefined\frametitle\def\dsFoot{}\expandafter\def\csname fnum@table\endcsname{\tablename}\fi"""
# Replaces \bottomrule, which allows a page break after it.
_BOTTOM_RULE = (
    r"\noalign{\nobreak\vskip\aboverulesep\hrule height\heavyrulewidth\nobreak\smallskip}"
)
_SCALE_CELLS = r"""\ifdim\wd0>\linewidth
\csname Gscale@div\endcsname\dsScale{.99\linewidth}{\wd0}\tabcolsep=\dsScale\tabcolsep
\def\dsOpen{\setbox0\hbox\bgroup}\def\dsClose{\egroup\scalebox{\dsScale}{\box0}}
\fi"""
_REDUCE_WIDTH = r"""\ifdim\wd0<.8\linewidth
\edef\dsWidth{\the\dimexpr\ifdim\wd0<.5\linewidth.6\else.85\fi\linewidth}
\fi"""


def render_latex(
    content: TableContent, *, label: str | None, tabular_only: bool, longtable: bool | None
) -> str:
    """Return the table as LaTeX code. The options are those of `Table.as_latex`."""
    if label is not None and not re.fullmatch(r"[\w:./+ -]+", label, re.ASCII):
        raise ValueError(f"label must be letters, digits and ':._/+-' only; got {label!r}.")
    if tabular_only:
        if label is not None:
            raise ValueError("A bare tabular has no caption to label. Put label in your own float.")
        if longtable:
            raise ValueError(
                "tabular_only and longtable cannot both be set. Leave out one of them."
            )
        grids = build_grids(content.panels, split_wide=False)
        return "\n\n".join(map(_render_bare_tabular, grids)) + "\n"

    grids = build_grids(content.panels, merge_pairs=True)
    caption = rf"\caption{{{escape_text(content.title)}}}" if content.title or label else ""
    caption += rf"\label{{{label}}}" if label else ""
    if longtable is None:
        longtable = _count_max_lines(grids, content.notes) > _LINES_PER_PAGE
    lines = (_render_longtable if longtable else _render_float)(grids, caption, content.notes)
    return "\n".join(filter(None, lines)) + "\n"


def _count_max_lines(grids: Sequence[Grid], notes: Sequence[str]) -> int:
    """Estimate the table's height in lines if every optional line break is taken."""
    body_lines = sum(
        1 + max(len(_LINE_BREAK.findall(code)) for code in _render_cells(grid, row))
        for grid in grids
        for row in grid.body
    )
    header_lines = sum(2 + len(grid.header) for grid in grids)
    return body_lines + header_lines + sum(map(_count_note_lines, notes))


def _count_note_lines(note: str) -> int:
    """Estimate the number of lines that `note` takes on the page."""
    return 1 + len(note) // _NOTE_LINE_LENGTH


def _render_float(grids: Sequence[Grid], caption: str, notes: Sequence[str]) -> Iterator[str]:
    """Yield the lines of a `table` float that contains a `tabular*` for each grid."""
    yield r"\begin{table}[htbp]"
    yield from _define_content_macros(grids, notes)
    can_shrink = len(grids) == 1 and bool(grids[0].header)
    settings = _render_settings(_FLOAT_SETTINGS)
    yield from _render_autofit(grids, notes, settings, is_float=True, can_shrink=can_shrink)
    yield _REDUCE_WIDTH if can_shrink else ""
    yield rf"\centering{_OPEN_SLIDE_BOX}\begin{{threeparttable}}"
    yield caption
    for i, grid in enumerate(grids):
        yield r"\par\medskip" if i else ""
        yield rf"\begin{{tabular*}}{{\dsWidth}}{{{_build_column_spec(grid, stretch=True)}}}"
        yield rf"{_get_macro_name('Head', i)}{_get_macro_name('Rows', i)}\bottomrule"
        yield r"\end{tabular*}"
    if notes:
        yield r"\begin{tablenotes}[flushleft]\raggedright\labelsep=0pt\dsNotes\end{tablenotes}"
    yield r"\end{threeparttable}"
    yield _CLOSE_SLIDE_BOX
    yield r"\end{table}"


def _render_longtable(grids: Sequence[Grid], caption: str, notes: Sequence[str]) -> Iterator[str]:
    """Yield the lines of a `longtable` for each grid. They share one table number."""
    yield r"\par\addvspace{\bigskipamount}\begingroup"
    # Up to half a page of notes goes in a final row, so that it stays with the last data rows.
    count = sum(end <= _LINES_PER_PAGE / 2 for end in accumulate(map(_count_note_lines, notes)))
    row_notes, trailing_notes = notes[:count], notes[count:]
    yield from _define_content_macros(grids, row_notes)
    settings = _render_settings(_LONGTABLE_SETTINGS)
    if _count_max_lines(grids, notes) <= 3 * _LINES_PER_PAGE:
        page_saving = _render_settings(_PAGE_SAVING_SETTINGS)
        settings += rf"\ifdim\dimexpr\ht0+\dp0>1.8\textheight{page_saving}\fi"
    yield from _render_autofit(grids, row_notes, settings, is_float=False)
    yield r"\LTpre=0pt \LTpost=\medskipamount \LTcapwidth=\linewidth"
    yield r"\def\theHtable{long.\arabic{LT@tables}}"  # makes hyperref's anchors unique
    yield _BEAMER_LONGTABLE_FIX
    continued = r"\tablename~\thetable{} (continued)" if caption else "(continued)"
    for i, grid in enumerate(grids):
        header, is_last = _get_macro_name("Head", i), i == len(grids) - 1
        full_width_cell = rf"\multicolumn{{{len(grid.alignments)}}}{{@{{}}l}}"
        # Every longtable increments the counter, with or without a caption.
        yield r"\addtocounter{table}{-1}" if i or not caption else ""
        yield r"\LTpost=0pt" if is_last else ""
        yield rf"\begin{{longtable}}{{{_build_column_spec(grid, stretch=True)}}}"
        yield rf"{caption}\\" if caption and not i else ""
        yield rf"{header}\endfirsthead"
        yield rf"{full_width_cell}{{\rlap{{{continued}}}}}\\{header}\endhead"
        yield r"\dsFoot\endlastfoot"
        yield _get_macro_name("Rows", i) + _BOTTOM_RULE
        if is_last and row_notes:
            notes_box = r"\parbox[t]{\dsWidth}{\let\item\par\raggedright\dsNotes\strut}"
            yield rf"{full_width_cell}{{\rlap{{{notes_box}}}}}\\"
        yield r"\end{longtable}"
    for note in trailing_notes:
        yield rf"{{\raggedright\parskip=0pt {escape_paragraph(note)}\par}}"
    yield r"\endgroup\addvspace{\bigskipamount}"


def _render_bare_tabular(grid: Grid) -> str:
    """Return `grid` as a plain `tabular`, with no macros or optional line breaks."""
    rows = [*_render_header(grid, is_bare=True), *_render_body(grid, is_bare=True)]
    begin = rf"\begin{{tabular}}{{{grid.alignments}}}"
    return "\n".join([begin, *rows, r"\bottomrule", r"\end{tabular}"])


def _get_macro_name(part: str, grid_index: int) -> str:
    """Return the macro for a grid's "Head" or "Rows". TeX names allow no digits, so 0 is A."""
    return rf"\ds{part}" + "".join("ABCDEFGHIJ"[int(digit)] for digit in str(grid_index))


def _define_content_macros(grids: Sequence[Grid], notes: Sequence[str]) -> Iterator[str]:
    """Yield the definitions of the macros that store each grid's header and body, and `notes`."""
    yield rf"% Needs \usepackage{{{','.join(PACKAGES)}}}"
    for i, grid in enumerate(grids):
        for part, lines in (("Head", _render_header(grid)), ("Rows", _render_body(grid))):
            yield "\n".join([rf"\def{_get_macro_name(part, i)}{{%", *lines]) + "}"
    if notes:
        items = (rf"\item {escape_paragraph(note)}" for note in notes)
        yield "\n".join([r"\def\dsNotes{%", *items]) + "}"


def _render_settings(settings: Iterable[tuple[str, int]], first_command: str = r"\dsSet") -> str:
    """Return code that applies each (font size, break level) in turn while the table overflows."""
    commands = chain([first_command], repeat(r"\dsElse"))
    return "%\n".join(
        rf"\def\dsNext{{\{size}\def\dsLevel{{{level}}}}}{command}"
        for (size, level), command in zip(settings, commands, strict=False)
    )


def _render_autofit(
    grids: Sequence[Grid],
    notes: Sequence[str],
    settings: str,
    *,
    is_float: bool,
    can_shrink: bool = False,
) -> Iterator[str]:
    r"""Yield code that selects the first of `settings` under which the table fits the page.

    \dsSet applies a setting and measures the table in box 0. \dsElse does so only if the previous
    measurement was too wide or, for a float, too tall. If the table `can_shrink`, its notes are
    measured at its minimum width, 60% of the line.
    """
    yield "% Try each type size and level of line breaks, until the table fits the page."
    yield _BREAK_MACROS
    yield r"\def\dsSet{\dsNext\setbox0\vbox{\hfuzz=\maxdimen\let\sloppy\relax"
    for i, grid in enumerate(grids):
        rows = rf"{_get_macro_name('Head', i)}{_get_macro_name('Rows', i)}\bottomrule"
        # A key-value grid fills any width, so it is measured at the minimum that its text needs.
        box = r"\hbox" if grid.header else r"\hbox to28em"
        spec = _build_column_spec(grid, stretch=False)
        yield rf"{box}{{\begin{{tabular}}{{{spec}}}{rows}\end{{tabular}}\hss}}\medskip"
    parbox = rf"\parbox{{{'.6' * can_shrink}\linewidth}}{{\let\item\par\raggedright\dsNotes}}"
    yield (rf"\hbox to0pt{{{parbox}\hss}}" if notes else "") + "}}"
    height_check = r"\else\ifdim\dimexpr\ht0+\dp0>.9\textheight\dsSet\fi" if is_float else ""
    yield rf"\def\dsElse{{\ifdim\wd0>\linewidth\dsSet{height_check}\fi}}"
    yield settings
    yield _render_settings([("scriptsize", 2)], first_command=r"\dsElse")
    if any(grid.results_as_columns or grid.longest_second_parts for grid in grids):
        yield _BREAK_INTERVALS
    yield _SCALE_CELLS


def _build_column_spec(grid: Grid, *, stretch: bool) -> str:
    """Return the column specification of a tabular. With `stretch`, its gaps fill the width."""
    if grid.header:
        columns = [
            f"*{{{len(list(run))}}}{{{_build_scalable_column(alignment)}}}"
            for alignment, run in groupby(grid.alignments)
        ]
    else:
        columns = list(map(_build_paragraph_column, grid.key_value_widths))
    # filll outranks the glue in a longtable's margins, which the caption package needs elastic.
    return (r"@{\extracolsep{0pt plus1filll}}" if stretch else "@{}") + "".join(columns) + "@{}"


def _build_scalable_column(alignment: str) -> str:
    """Return the specifier of an "l", "c" or "r" column whose cells `_SCALE_CELLS` can scale."""
    return rf">{{\dsOpen}}{alignment}<{{\dsClose}}"


def _build_paragraph_column(fraction: float) -> str:
    """Return the specifier of a ragged-right column that takes `fraction` of the line width."""
    return rf">{{\raggedright\arraybackslash}}p{{\dimexpr{fraction:g}\linewidth-2\tabcolsep}}"


def _render_header(grid: Grid, is_bare: bool = False) -> Iterator[str]:
    """Yield the header rows of `grid` with their booktabs rules."""
    yield r"\toprule"
    for row in grid.header:
        yield " & ".join(_render_cells(grid, row, is_bare, is_header=True)) + r" \\"
        end = 0
        for cell in row.cells:
            end += cell.span
            if cell.style == "spanner":
                trim = "l" if end == len(grid.alignments) else "lr"
                yield rf"\cmidrule({trim}){{{end - cell.span + 1}-{end}}}"
    if grid.header:
        yield r"\midrule"


def _render_body(grid: Grid, is_bare: bool = False) -> Iterator[str]:
    """Yield the body rows of `grid` with their booktabs rules."""
    for i, row in enumerate(grid.body):
        if row.has_rule_above:
            yield r"\addlinespace" if row.is_group_heading else r"\midrule"
        # \\* forbids a page break, so that no page starts with the last row or with the notes.
        keep_with_next = row.is_group_heading or row.is_continued or i >= len(grid.body) - 2
        terminator = r" \\*" if keep_with_next and not is_bare else r" \\"
        yield " & ".join(_render_cells(grid, row, is_bare)) + terminator


def _render_cells(
    grid: Grid, row: Row, is_bare: bool = False, is_header: bool = False
) -> Iterator[str]:
    """Yield the code of each cell in `row`. With `is_bare`, cells have no line breaks."""
    for j, cell in enumerate(row.cells):
        text = cell.text
        if is_bare:
            code, spec = _render_inline(text), cell.alignment
        elif not grid.header:
            code = _render_inline(text) if isinstance(text, Number) else escape_paragraph(text)
            if isinstance(text, Number):  # a range may be wider than its fixed-width column
                code = code.replace(", ", r",\allowbreak ")
            spec = _build_paragraph_column(1 - grid.key_value_widths[0]) + "@{}"
        else:
            code = _render_breakable_cell(cell, grid, j, is_header)
            spec = "@{}" * (j == 0) + _build_scalable_column(cell.alignment)
            spec += "@{}" * (j == len(row.cells) - 1)
        if command := {"bold": r"\textbf", "italic": r"\textit"}.get(cell.style):
            code = f"{command}{{{code}}}"
        is_multicolumn = cell.span > 1 or cell.style == "spanner"
        yield rf"\multicolumn{{{cell.span}}}{{{spec}}}{{{code}}}" if is_multicolumn else code


def _render_inline(text: str) -> str:
    """Return code for `text` with no line breaks: math mode for a `Number`, else escaped text."""
    return to_math_mode(text) if isinstance(text, Number) and text != MISSING else escape_text(text)


def _render_breakable_cell(cell: Cell, grid: Grid, column: int, is_header: bool) -> str:
    """Return the code of `cell` with optional line breaks, in a nested tabular if it has any."""
    if cell.span > 1 and not is_header:
        line_length = _MAX_LINE_LENGTH
    elif grid.results_as_columns:  # labels get two more characters, and headings two fewer
        line_length = _RESULT_LINE_LENGTH + 2 * (column < grid.label_count) - 2 * is_header
    else:
        line_length = _HEADER_LINE_LENGTH if is_header else _BODY_LINE_LENGTH

    first, *rest = cell.parts
    if isinstance(first, Number):
        can_break = grid.results_as_columns and len(first) > line_length
        endpoints = re.split("(?<=,) ", first) if can_break else [first]
        code = r"\dsBreakC ".join(_render_inline(Number(endpoint)) for endpoint in endpoints)
    else:
        optional_break = r"\dsBreakA{}" if is_header else r"\dsBreakB{}"
        code = r"\\".join(
            optional_break.join(
                " ".join(word.code for word in words) for words in _wrap_words(line, line_length)
            )
            for line in _wrap_words(split_words(first), _MAX_LINE_LENGTH)
        )
    for second in rest:
        second_code, longest = _render_inline(second), grid.longest_second_parts.get(column, "")
        if len(second) < len(longest):  # pad it, so that the first parts line up
            second_code = rf"\hphantom{{{_render_inline(longest)}}}\llap{{{second_code}}}"
        code = rf"{code}\dsBreakC\ {second_code}" if code else second_code
    if not _LINE_BREAK.search(code):
        return code
    position = "b" if is_header else "t"
    return rf"\begin{{tabular}}[{position}]{{@{{}}{cell.alignment}@{{}}}}{code}\end{{tabular}}"


def _wrap_words(words: Iterable[Word], max_length: int) -> list[list[Word]]:
    """Group `words` greedily into lines of at most `max_length` characters, counting spaces."""
    lines: list[list[Word]] = []
    for word in words:
        if not lines or sum(other.length + 1 for other in lines[-1]) + word.length > max_length:
            lines.append([])
        lines[-1].append(word)
    return lines
