import csv
import io
import sys
import unicodedata
from html.parser import HTMLParser

import numpy as np
import pytest

from dilstat.report.numbers import Number
from dilstat.report.panel import Panel
from dilstat.report.table import Table
from tests.report.labels import SPECIAL_LABELS

HEADER = ["Label", "Value", "Bounds"]
ROWS = [[label, Number("-0.250"), Number("[-0.100, 0.200]")] for label in SPECIAL_LABELS]
TABLE = Table([Panel(ROWS, HEADER)], title="<b>T&Cs</b>", notes=SPECIAL_LABELS)
ALL_TEXTS = ["<b>T&Cs</b>", *HEADER, *(cell for row in ROWS for cell in row), *SPECIAL_LABELS]


class ParsedHTML(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.tags, self.texts = set(), []
        self.feed(html)

    def handle_starttag(self, tag, attrs):
        self.tags.add(tag)

    def handle_data(self, data):
        if data.strip():
            self.texts.append(data)


def test_html_shows_labels_as_text():
    page = ParsedHTML(TABLE.as_html())
    assert page.texts == ALL_TEXTS
    assert page.tags == {"div", "p", "caption", "table", "thead", "tbody", "tr", "th", "td"}
    assert TABLE._repr_html_() == TABLE.as_html()


def test_markdown_shows_labels_as_text():
    parser = pytest.importorskip("markdown_it").MarkdownIt().enable("table")
    page = ParsedHTML(parser.render(TABLE.as_markdown()))
    assert page.texts == ALL_TEXTS
    assert page.tags == {"p", "strong", "table", "thead", "tbody", "tr", "th", "td"}


def test_csv_escapes_formulas_but_not_negative_numbers():
    rows = [row for row in csv.reader(io.StringIO(TABLE.as_csv())) if row]
    assert {len(row) for row in rows} == {3}
    body = rows[2 : 2 + len(SPECIAL_LABELS)]
    assert [row[0].removeprefix("'") for row in body] == SPECIAL_LABELS
    assert {float(row[1]) for row in body} == {-0.25}
    assert not any(row[0].startswith(("=", "+", "-", "@")) for row in rows)


def test_word_contains_every_cell(tmp_path):
    docx = pytest.importorskip("docx")
    TABLE.save(tmp_path / "table.docx")
    document = docx.Document(tmp_path / "table.docx")
    assert [[cell.text for cell in row.cells] for row in document.tables[0].rows] == [HEADER, *ROWS]
    assert [p.text for p in document.paragraphs if p.text] == [TABLE.title, *SPECIAL_LABELS]


def test_word_without_python_docx_raises_import_error(monkeypatch):
    monkeypatch.setitem(sys.modules, "docx", None)
    with pytest.raises(ImportError, match="pip install python-docx"):
        TABLE.as_word()


def test_to_frame():
    frame = TABLE.to_frame()
    assert (frame.index.name, list(frame.index), list(frame)) == (
        "Label",
        SPECIAL_LABELS,
        HEADER[1:],
    )
    assert frame.loc["[x]", "Value"] == "-0.250"


@pytest.mark.parametrize("suffix", [".txt", ".tex", ".html", ".csv", ".md"])
def test_save_writes_utf8(tmp_path, suffix):
    TABLE.save(tmp_path / f"table{suffix}")
    assert "Zürich" in (tmp_path / f"table{suffix}").read_text(encoding="utf-8")


def test_save_with_unknown_suffix_raises_value_error(tmp_path):
    with pytest.raises(ValueError, match="table.pdf"):
        TABLE.save(tmp_path / "table.pdf")


def test_line_breaks_in_labels_do_not_break_rows():
    table = Table([Panel([["a\nb\x1b", Number("1")]], ["x", "y"])])
    assert "| a b | 1 |" in table.as_markdown()


def test_text_fits_80_columns_without_truncation():
    rng = np.random.default_rng(0)

    def generate_label():
        return "".join(rng.choice(list("ab_ 東"), rng.choice([1, 5, 20, 120])))

    for _ in range(60):
        labels, values = rng.integers(1, 6), rng.integers(1, 9)
        header = [generate_label() for _ in range(labels + values)]
        numbers = [[Number(f"[{i}.{j}, 0.123]") for j in range(values)] for i in range(3)]
        rows = [[*(generate_label() for _ in range(labels)), *row] for row in numbers]
        key_values = [["Name", generate_label()] for _ in range(3)]
        panels = [Panel(key_values), Panel(rows, header, label_count=labels)]
        table = Table(panels, title=generate_label(), notes=[generate_label()])
        text = table.as_text()
        for line in text.splitlines():
            assert sum(1 + (unicodedata.east_asian_width(c) == "W") for c in line) <= 80
        assert all(text.count(number) == 1 for row in numbers for number in row)
        input_text = str([header, rows, key_values, table.title, table.notes])
        assert text.count("東") >= input_text.count("東")


@pytest.mark.parametrize("label", ["a;=1+1;b", 'a; "@x', "＝1+1", "a;＋1", "a,-1+1"])
@pytest.mark.parametrize("separator", [",", ";"])
def test_no_csv_cell_starts_a_formula(label, separator):
    text = Table([Panel([[label, label]], ["x", label])], notes=[label]).as_csv()
    cells = [cell for row in csv.reader(io.StringIO(text), delimiter=separator) for cell in row]
    assert not [cell for cell in cells if cell.lstrip(' "').startswith(tuple("=+-@＝＋"))]


def test_word_replaces_invalid_xml_characters():
    table = Table([Panel([["a\uffffb\ufffe", Number("1")]], ["x", "y"])])
    assert table.as_word().tables[0].cell(1, 0).text == "a b "
