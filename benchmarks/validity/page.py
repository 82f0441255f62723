"""Rewrite one study's rows between the markers of docs/validity.md."""

import re

END_MARKER = "<!-- end of table -->"
_STUDY_NAME = re.compile(r"\|`(\w+)`:")  # begins a study's first row in a shared table
_NUMBER = re.compile(r"[\d.,±*%/ ]*")


def format_start_marker(table):
    return f"<!-- table {table}: written by make validity -->"


def format_row(cells):
    return f"|{'|'.join(cells)}|"


def update_page(page, table, name, report, study_names):
    """Return the text `page`, with the rows of study `name` in `table` replaced by `report`'s.

    Other studies keep their rows, in the order of `study_names`. Any other row is deleted.
    """
    start_marker = format_start_marker(table)
    if start_marker not in page:
        raise ValueError(f"The page has no table {table!r}: add the marker {start_marker}")
    start = page.index(start_marker) + len(start_marker)
    end = page.index(END_MARKER, start)

    rows_by_study, owner = {}, None
    for line in page[start:end].strip().splitlines()[2:]:
        if match := _STUDY_NAME.match(line):
            owner = match[1]
        rows_by_study.setdefault(owner, []).append(line)
    rows_by_study[name] = list(map(format_row, report.rows))

    columns = zip(*report.rows, strict=True)
    alignments = ["--:" if all(map(_NUMBER.fullmatch, cells)) else "---" for cells in columns]
    lines = [format_row(report.columns), format_row(alignments)]
    lines += [line for each in study_names for line in rows_by_study.get(each, [])]
    return "\n\n".join([page[:start], "\n".join(lines), page[end:]])
