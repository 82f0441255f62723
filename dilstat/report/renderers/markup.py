"""HTML, Markdown and CSV tables. Each escapes labels, so that none is interpreted as code."""

import csv
import io
import re
from collections.abc import Sequence
from html import escape

from dilstat.report.numbers import Number
from dilstat.report.panel import TableContent
from dilstat.report.renderers.grid import Grid, Row, build_grids

_CSS_RULE = "1px solid currentColor"
_CSS_ALIGNMENTS = {"l": "left", "c": "center", "r": "right"}
_CSS_STYLES = {
    "bold": ";font-weight:bold",
    "italic": ";font-weight:normal;font-style:italic",
    "spanner": f";border-bottom:{_CSS_RULE}",
}
_NEGATIVE_NUMBER = re.compile(r"-(\d+\.?\d*|\.\d+)(e[-+]?\d+)?", re.ASCII)
# A CSV reader that splits on semicolons ignores the quotes around all but a line's first cell.
_FORMULA_START = re.compile(r'(?:^|(?<=;))(?=[\s"]*[-=+@－＝＋＠])')
_MARKDOWN_SYNTAX = re.compile(r"[\\`*_\[\]<>|&~$#@^]|^[-+=:]|(?<=\d)[.)](?= )")


def render_html(content: TableContent) -> str:
    """Return a <div> with a <table> for each grid and a <p> for each note."""
    # The two "ignore" classes stop a notebook from typesetting $...$ in a label.
    lines = ['<div class="dilstat tex2jax_ignore mathjax_ignore" style="max-width:60em">']
    for i, grid in enumerate(build_grids(content.panels)):
        lines.append(_render_html_table(grid, "" if i else content.title))
    for note in content.notes:
        lines.append(f'<p style="font-size:90%;margin:0.3em 0">{escape(note)}</p>')
    return "\n".join([*lines, "</div>"]) + "\n"


def _render_html_table(grid: Grid, caption: str) -> str:
    """Return `grid` as a <table> element with inline styles."""

    def render_row(row: Row, is_header: bool = False, has_rule: bool = False) -> str:
        """Return `row` as a <tr> element. Headings and labels are <th> cells with a scope."""
        html = f'<tr style="border-top:{_CSS_RULE}">' if has_rule else "<tr>"
        for j, cell in enumerate(row.cells):
            is_label = j < grid.label_count if grid.header else j % 2 == 0
            scope = "col" if is_header else "rowgroup" if row.is_group_heading else "row" * is_label
            tag, attributes = ("th", f' scope="{scope}"') if scope else ("td", "")
            attributes += f' colspan="{cell.span}"' * (cell.span > 1)
            style = f"padding:0.15em 0.6em;text-align:{_CSS_ALIGNMENTS[cell.alignment]}"
            style += _CSS_STYLES.get(cell.style, ";font-weight:normal" * (scope == "row"))
            style += ";white-space:nowrap" * isinstance(cell.text, Number)
            html += f'<{tag}{attributes} style="{style}">{escape(cell.text)}</{tag}>'
        return html + "</tr>"

    borders = f"border-collapse:collapse;border-top:{_CSS_RULE};border-bottom:{_CSS_RULE}"
    lines = [f'<table style="{borders};margin:0.8em 0">']
    if caption:
        lines.append(f"<caption>{escape(caption)}</caption>")
    if grid.header:
        lines += ["<thead>", *(render_row(row, is_header=True) for row in grid.header), "</thead>"]
    body = [
        render_row(row, has_rule=not i or row.has_rule_above) for i, row in enumerate(grid.body)
    ]
    return "\n".join([*lines, "<tbody>", *body, "</tbody></table>"])


def render_markdown(content: TableContent) -> str:
    """Return a bold title, a pipe table for each panel, and a paragraph for each note."""
    blocks = [f"**{_escape_markdown(content.title)}**"] if content.title else []
    for panel in content.panels:
        rows = [list(map(_escape_markdown, row)) for row in (panel.header or ["", ""], *panel.rows)]
        rows.insert(1, ["---:" if is_right else ":---" for is_right in panel.is_right_aligned])
        blocks.append("\n".join(f"| {' | '.join(row)} |" for row in rows))
    return "\n\n".join([*blocks, *map(_escape_markdown, content.notes)]) + "\n"


def _escape_markdown(text: str) -> str:
    """Backslash-escape Markdown syntax. In a `Number`, escape only the significance stars."""
    if isinstance(text, Number):
        return text.replace("*", r"\*")
    return _MARKDOWN_SYNTAX.sub(r"\\\g<0>", text.strip())


def render_csv(content: TableContent) -> str:
    """Return the title, panels and notes, separated by blank lines and padded to equal width."""
    sections: list[Sequence[Sequence[str]]] = [[[content.title]]] if content.title else []
    sections += [[p.header, *p.rows] if p.header else p.rows for p in content.panels]
    sections += [[[note] for note in content.notes]] if content.notes else []
    width = max(len(section[0]) for section in sections)
    output = io.StringIO()
    writer = csv.writer(output, lineterminator="\n", quoting=csv.QUOTE_ALL)
    for i, rows in enumerate(sections):
        output.write("\n" if i else "")
        writer.writerows([*map(_escape_formula, row), *[""] * (width - len(row))] for row in rows)
    return output.getvalue()


def _escape_formula(text: str) -> str:
    """Insert an apostrophe wherever a spreadsheet could read the start of a formula."""
    return text if _NEGATIVE_NUMBER.fullmatch(text) else _FORMULA_START.sub("'", text)
