"""The table that summaries and comparisons return: formatted once, rendered in any format."""

__lazy_modules__ = [
    "dilstat.report.renderers.latex",
    "dilstat.report.renderers.markup",
    "dilstat.report.renderers.word",
]

import os
from collections.abc import Hashable, Iterable, Mapping, Sequence
from copy import copy
from difflib import get_close_matches
from pathlib import Path
from typing import TYPE_CHECKING

import pandas as pd

from dilstat.messages.language import format_literal
from dilstat.report import wording
from dilstat.report.numbers import Number
from dilstat.report.panel import Panel, TableContent
from dilstat.report.renderers.latex import render_latex
from dilstat.report.renderers.markup import render_csv, render_html, render_markdown
from dilstat.report.renderers.text import render_text
from dilstat.report.renderers.word import render_word
from dilstat.report.rich_text import to_single_line

if TYPE_CHECKING:
    from docx.document import Document

_HTML_PROLOGUE = '<!DOCTYPE html>\n<meta charset="utf-8">\n'


class Table:
    r"""A finished table with its title and notes, as ``summary()`` and ``compare()`` return.

    It prints as text and shows as HTML in a notebook. Labels are escaped in every format,
    except what is marked as `Latex`.

    Examples
    --------
    >>> from dilstat import DilationModel
    >>> s = {"sensitivity": 0.9, "specificity": 1.0}
    >>> table = DilationModel.from_counts(tp=113, fp=25, fn=21, tn=120, s=s).fit().summary()
    >>> "Verdict:" in table.as_text()
    True
    >>> print(table.as_latex().splitlines()[0])
    \begin{table}[htbp]
    >>> table.to_frame().loc["Sensitivity", "Apparent"]
    '0.843'
    >>> "<table" in table.as_html(), "0.843" in table.as_csv(), "|" in table.as_markdown()
    (True, True, True)
    >>> document = table.as_word()
    >>> import tempfile
    >>> with tempfile.TemporaryDirectory() as directory:
    ...     table.save(f"{directory}/summary.tex")
    """

    def __init__(
        self,
        panels: Iterable[Panel],
        *,
        title: str = "",
        notes: Iterable[str] = (),
        _default_caption: str = "",
    ) -> None:
        self._default_caption = title or _default_caption  # for a LaTeX label without a title
        notes = tuple(map(to_single_line, notes))
        self._content = TableContent(to_single_line(title), tuple(panels), notes)

    @property
    def title(self) -> str:
        """The title, or caption."""
        return self._content.title

    @property
    def notes(self) -> tuple[str, ...]:
        """The sentences under the table."""
        return tuple(self._content.notes)

    def edit[Key: Hashable](
        self,
        *,
        rows: str | Sequence[Hashable] | None = None,
        columns: str | Sequence[Hashable] | None = None,
        rename: Mapping[Key, str] | None = None,
        caption: str | None = None,
        notes: bool | str | Sequence[str] = True,
    ) -> "Table":
        """A copy with other rows, columns, names, caption or notes.

        Parameters
        ----------
        rows, columns : sequence of str, optional
            Those to keep, in order, by their printed names, as `to_frame` has them. A panel that
            has none of them is left out.
        rename : mapping, optional
            From any printed heading, label or other cell of words to its new text.
        caption : str, optional
            The new title, or ``""`` for none.
        notes : bool, str or sequence of str, default True
            ``False`` turns the notes off, and text replaces them. To add one, give
            ``[*table.notes, "Yours."]``.

        Examples
        --------
        >>> from dilstat import DilationModel, datasets
        >>> summary = DilationModel(datasets.Ai2020.load_pandas(), s=(1, 0.9)).fit().summary()
        >>> summary.edit(
        ...     rows=["Sensitivity", "Specificity"],
        ...     columns="Bounds",
        ...     rename={"Index test": "Chest CT"},
        ...     notes=False,
        ... ).to_frame()  # doctest: +NORMALIZE_WHITESPACE
                             Bounds
        Chest CT
        Sensitivity  [0.869, 0.969]
        Specificity  [0.110, 0.303]
        """
        panels = self._content.panels
        if rows is not None:
            panels = _select_rows(panels, _to_strings(rows))
        if columns is not None:
            panels = _select_columns(panels, _to_strings(columns))
        if rename:
            panels = _rename_cells(panels, rename)
        if notes is not True:
            panels = list(map(_reset_hidden_columns, panels))
        return Table(
            panels,
            title=self.title if caption is None else str(caption),
            notes=self.notes if notes is True else _to_strings(notes or ()),
            _default_caption=self._default_caption,
        )

    def _with_caption_and_notes(
        self, caption: str | None, notes: bool | str | Sequence[str]
    ) -> "Table":
        """Return a copy titled `caption`, with `notes` appended; ``False`` removes all notes."""
        if notes is False:
            return self.edit(caption=caption, notes=False)
        extra = [] if notes is True else _to_strings(notes or ())
        return Table(
            self._content.panels,
            title=str(caption or ""),
            notes=[*self.notes, *extra],
            _default_caption=self._default_caption,
        )

    def as_text(self) -> str:
        """Plain text, at most 80 columns wide."""
        return render_text(self._content)

    def as_latex(
        self, *, label: str | None = None, tabular_only: bool = False, longtable: bool | None = None
    ) -> str:
        r"""LaTeX that fits itself to the page.

        It needs ``\usepackage{array,booktabs,graphicx,longtable,threeparttable}``.

        Parameters
        ----------
        label : str, optional
            A key for ``\ref``. It needs a caption, so a table with no title gets a default one.
        tabular_only : bool, default False
            Give the bare ``tabular``, without float, caption or notes. It needs only ``booktabs``,
            and is never fitted to the page.
        longtable : bool, optional
            Whether the table runs on over pages, or is a float. By default it is a float unless
            it may be too long for a page.
        """
        content = self._content
        if label and not content.title:
            content = content._replace(title=self._default_caption)
        return render_latex(content, label=label, tabular_only=tabular_only, longtable=longtable)

    def as_html(self) -> str:
        """An HTML fragment."""
        return render_html(self._content)

    def as_csv(self) -> str:
        """CSV. Text that a spreadsheet would run as a formula gets a leading apostrophe."""
        return render_csv(self._content)

    def as_markdown(self) -> str:
        """Markdown with pipe tables."""
        return render_markdown(self._content)

    def as_word(self) -> "Document":
        """A python-docx document. It needs the ``word`` extra."""
        return render_word(self._content)

    def to_frame(self) -> pd.DataFrame:
        """The main part of the table, as a frame of the strings that are printed.

        For the numbers themselves, use the result's own ``to_frame()``.
        """
        panel = max(self._content.panels, key=lambda p: (bool(p.header), len(p.rows)))
        rows = [[str.__str__(cell) for cell in row] for row in panel.rows]
        header = [str.__str__(cell) for cell in panel.header] or ["", "value"]
        frame = pd.DataFrame(rows).set_index(list(range(panel.label_count)))
        frame.index.names = [name or None for name in header[: panel.label_count]]
        return frame.set_axis(header[panel.label_count :], axis=1)

    def save(
        self,
        path: str | os.PathLike[str],
        *,
        label: str | None = None,
        tabular_only: bool = False,
        longtable: bool | None = None,
    ) -> None:
        """Write the table to a .txt, .tex, .html, .csv, .md or .docx file.

        The options are those of `as_latex`. Other formats ignore them.
        """
        file = Path(path)
        suffix = file.suffix.lower()
        renderers = {
            ".txt": lambda: self.as_text() + "\n",
            ".tex": lambda: self.as_latex(
                label=label, tabular_only=tabular_only, longtable=longtable
            ),
            ".html": lambda: _HTML_PROLOGUE + self.as_html(),
            ".csv": self.as_csv,
            ".md": self.as_markdown,
        }
        if suffix == ".docx":
            self.as_word().save(str(file))
        elif suffix in renderers:
            file.write_text(renderers[suffix](), encoding="utf-8")
        else:
            raise ValueError(
                f"path must end in {', '.join(renderers)} or .docx; got {file.name!r}."
            )

    def __repr__(self) -> str:
        return self.as_text()

    def _repr_html_(self) -> str:
        return self.as_html()


def _to_strings(values: object) -> list[str]:
    """Convert one key, or an iterable of keys, to a list of labels as a table prints them."""
    keys = values if isinstance(values, Iterable) and not isinstance(values, str) else [values]
    return [to_single_line(wording.format_key(key)) for key in keys]


def _select_rows(panels: Sequence[Panel], names: Sequence[str]) -> list[Panel]:
    """Keep the rows that have any label in `names`, in that order, and drop empty panels."""
    labels_by_panel = [[row[: panel.label_count] for row in panel.rows] for panel in panels]
    _check_names("rows", names, [name for rows in labels_by_panel for row in rows for name in row])
    order, selected = {name: i for i, name in enumerate(names)}, []
    for panel, labels in zip(panels, labels_by_panel, strict=True):
        ranks = [[order[name] for name in row if name in order] for row in labels]
        rows = sorted(
            (i for i, matches in enumerate(ranks) if matches), key=lambda i: min(ranks[i])
        )
        if panel.grouped:  # keep each group's rows contiguous
            groups = list(dict.fromkeys(labels[i][0] for i in rows))
            rows.sort(key=lambda i: groups.index(labels[i][0]))
        if rows:
            selected.append(panel.select(rows=rows))
    return selected


def _select_columns(panels: Sequence[Panel], names: Sequence[str]) -> list[Panel]:
    """Keep the label columns and the columns in `names`, in that order.

    Key-value panels are kept whole. Any other panel that has none of `names` is dropped.
    """
    _check_names("columns", names, [name for panel in panels for name in panel.header if name])
    selected = []
    for panel in map(_reset_hidden_columns, panels):
        values = range(panel.label_count, len(panel.header))
        columns = [j for name in dict.fromkeys(names) for j in values if panel.header[j] == name]
        if not panel.header:
            selected.append(panel)
        elif columns:
            selected.append(panel.select(columns=[*range(panel.label_count), *columns]))
    if not any(panel.header for panel in selected):
        raise ValueError("columns must name at least one column besides the rows' labels.")
    return selected


def _rename_cells[Key](panels: Sequence[Panel], rename: Mapping[Key, str]) -> list[Panel]:
    """Return copies of `panels` with non-numeric cells and headings replaced as `rename` maps."""
    if not isinstance(rename, Mapping):
        raise TypeError("rename must map each printed name to its new one.")
    new_names = dict(zip(_to_strings(rename), _to_strings(rename.values()), strict=True))
    rows = (row for p in panels for row in (p.header, *p.spanners.values(), *p.rows))
    texts = [cell for row in rows for cell in row if not isinstance(cell, Number)]
    _check_names("rename", list(new_names), texts)

    def rename_cell(cell: str) -> str:
        return cell if isinstance(cell, Number) else new_names.get(cell, cell)

    copies = list(map(copy, panels))
    for panel in copies:
        panel.spanners = {
            j: (rename_cell(spanner), new_names.get(panel.header[j], rename_cell(subheading)))
            for j, (spanner, subheading) in panel.spanners.items()
        }
        panel.header = list(map(rename_cell, panel.header))
        panel.rows = [list(map(rename_cell, row)) for row in panel.rows]
    return copies


def _reset_hidden_columns(panel: Panel) -> Panel:
    """Return a copy of `panel` that shows the columns whose value only the notes stated."""
    panel = copy(panel)
    panel.hidden_columns = frozenset()
    return panel


def _check_names(parameter: str, names: Sequence[str], valid_names: Sequence[str]) -> None:
    """Raise ValueError, with suggestions, if `names` is empty or not within `valid_names`."""
    if not names:
        raise ValueError(f"{parameter} is empty. Give at least one name, or leave it out.")
    if unknown := set(names).difference(valid_names):
        name = min(unknown, key=names.index)
        nearest = get_close_matches(name, list(dict.fromkeys(valid_names)), n=8, cutoff=0)
        raise ValueError(
            f"{parameter} takes names as the table prints them, and it has no "
            f"{format_literal(name)}. The nearest are {', '.join(map(format_literal, nearest))}."
        )
