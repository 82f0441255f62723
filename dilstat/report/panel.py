"""The format-independent content of a table: panels of formatted cells, a title and notes."""

from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

from dilstat.report.numbers import Number
from dilstat.report.rich_text import to_single_line


class Panel:
    """One block of a table: rows of formatted cells under a header.

    The options from `grouped` on affect only page layout. Frames and CSV files ignore them.

    Parameters
    ----------
    rows : iterable of sequence of str
        The cells. A column that contains a `Number` is right-aligned.
    header : sequence of str
        The column names. Without them this is a key-value panel: each row is (name, value).
    label_count : int
        The number of leading columns that label the row.
    rules : iterable of int
        Indices of the rows that have a horizontal rule above them.
    results_as_columns : bool
        Whether each value column is one result. All are then right-aligned, and set narrow.
    grouped : bool
        Whether the first column becomes a heading above each run of rows with the same value.
    bold_rows : iterable of int
        Indices of the rows whose labels are bold.
    spanners : mapping
        From a column index to (spanner, subheading). A spanner is a heading shared by adjacent
        columns, and the subheading replaces the column's name under it.
    paired_columns : iterable of int
        Indices of the columns that may be stacked under their left neighbour on a narrow page.
    continuation_rows : iterable of int
        Indices of the rows that continue the previous row, and whose label is omitted.
    hidden_columns : iterable of int
        Indices of the constant columns that are omitted because the notes state their value.
    """

    def __init__(
        self,
        rows: Iterable[Sequence[str]],
        header: Sequence[str] = (),
        *,
        label_count: int = 1,
        rules: Iterable[int] = (),
        results_as_columns: bool = False,
        grouped: bool = False,
        bold_rows: Iterable[int] = (),
        spanners: Mapping[int, tuple[str, str]] | None = None,
        paired_columns: Iterable[int] = (),
        continuation_rows: Iterable[int] = (),
        hidden_columns: Iterable[int] = (),
    ) -> None:
        self.rows = [[to_single_line(cell) for cell in row] for row in rows]
        self.header = [to_single_line(cell) for cell in header]
        self.label_count = label_count
        self.rules = frozenset(rules)
        self.results_as_columns = results_as_columns
        self.is_right_aligned = [
            bool(header)
            and j >= label_count
            and (results_as_columns or any(isinstance(row[j], Number) for row in self.rows))
            for j in range(len(self.rows[0]))
        ]
        self.grouped = grouped
        self.bold_rows = frozenset(bold_rows)
        self.spanners = {
            j: (to_single_line(spanner), to_single_line(subheading))
            for j, (spanner, subheading) in (spanners or {}).items()
        }
        self.paired_columns = frozenset(paired_columns)
        self.continuation_rows = frozenset(continuation_rows)
        self.hidden_columns = frozenset(hidden_columns)

    def get_spanner(self, column: int) -> str:
        """Return the heading that `column` shares with adjacent columns, or "" if it has none."""
        return self.spanners.get(column, ("", ""))[0]

    @property
    def subheadings(self) -> list[str]:
        """The bottom header row: each column's subheading if it has a spanner, else its name."""
        return [self.spanners.get(j, ("", name))[1] for j, name in enumerate(self.header)]

    def select(
        self, rows: Sequence[int] | None = None, columns: Sequence[int] | None = None
    ) -> Panel:
        """Return a panel of the `rows` and `columns` with these indices, in the order given."""
        rows = range(len(self.rows)) if rows is None else rows
        columns = range(len(self.rows[0])) if columns is None else columns
        sections = [sum(rule <= i for rule in self.rules) for i in rows]
        return Panel(
            ([self.rows[i][j] for j in columns] for i in rows),
            [self.header[j] for j in columns] if self.header else (),
            label_count=sum(j < self.label_count for j in columns),
            rules=[k for k in range(1, len(rows)) if sections[k] != sections[k - 1]],
            results_as_columns=self.results_as_columns,
            grouped=self.grouped and 0 in columns,
            bold_rows=[k for k, i in enumerate(rows) if i in self.bold_rows],
            spanners={k: self.spanners[j] for k, j in enumerate(columns) if j in self.spanners},
            paired_columns=_find_still_adjacent(self.paired_columns, columns),
            continuation_rows=_find_still_adjacent(self.continuation_rows, rows),
            hidden_columns=[k for k, j in enumerate(columns) if j in self.hidden_columns],
        )

    def split_group_headings(self) -> tuple[Panel, dict[int, str]]:
        """Return the panel without its group column, and {first row index: group heading}."""
        if not self.grouped:
            return self, {}
        groups = [row[0] for row in self.rows]
        headings = {i: name for i, name in enumerate(groups) if not i or name != groups[i - 1]}
        return self.select(columns=range(1, len(self.header))), headings


def _find_still_adjacent(indices: frozenset[int], selection: Sequence[int]) -> list[int]:
    """Return the position in `selection` of each i in `indices` that directly follows i - 1."""
    return [
        k
        for k in range(1, len(selection))
        if selection[k] in indices and selection[k - 1] == selection[k] - 1
    ]


class TableContent(NamedTuple):
    """The input of every table renderer."""

    title: str
    panels: Sequence[Panel]
    notes: Sequence[str]
