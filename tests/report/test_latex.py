import pytest

from dilstat.report.numbers import Number
from dilstat.report.panel import Panel
from dilstat.report.rich_text import Latex
from dilstat.report.table import Table
from tests.report.labels import SPECIAL_LABELS
from tests.report.pdf import compile_latex, extract_pages

NUMBERS = ["-0.250", "<1e-06***", "2.3e-05", "[2.000, inf]", "[n/a, 1.200e+08]", "n/a"]
SMALL_TABLE = Table([Panel([["a", Number("-1.5")]], ["", "b"])], title="Title", notes=["Note"])


def test_special_characters_compile_and_appear_unchanged(tmp_path):
    rows = [[label, *map(Number, NUMBERS[i % 2 :: 2])] for i, label in enumerate(SPECIAL_LABELS)]
    panels = [
        Panel([[x, x] for x in SPECIAL_LABELS]),
        Panel(rows, SPECIAL_LABELS[3::-1], rules=range(12)),
    ]
    table = Table(panels, title=" ".join(SPECIAL_LABELS), notes=[*SPECIAL_LABELS, "x_" * 80])
    body = table.as_latex(label="tab:a_1") + r"\noindent" + table.as_latex(tabular_only=True)
    pdf = compile_latex(body.replace("\n\n", "\n\n\\noindent"), tmp_path)
    text = "".join(extract_pages(pdf))
    for label in ("A&E", "site 5%", "<script>", "=1+1", "[x]", '"north"', "input{none}", "--"):
        assert label in text


def test_long_and_wide_tables_do_not_overflow(tmp_path):
    bounds = Number("[-0.123, 0.456]")
    long = Panel([[f"a_long_name_{i} " * (1 + i % 7), bounds] for i in range(200)], ["a", "b"])
    tables = [Table([long], title="Long")]
    for columns in range(3, 9):
        wide = Panel([["Reference sensitivity", *[bounds] * columns]], ["", *"abcdefgh"[:columns]])
        tables.append(Table([wide]))
    pdf = compile_latex("".join(table.as_latex() for table in tables), tmp_path)
    assert "".join(extract_pages(pdf)).count("0.456") == 200 + sum(range(3, 9))
    assert tables[0].as_latex().count("0.456") == 200


def test_bare_tabular():
    assert SMALL_TABLE.as_latex(tabular_only=True).splitlines() == [
        r"\begin{tabular}{lr}",
        r"\toprule",
        r" & b \\",
        r"\midrule",
        r"a & $-1.5$ \\",
        r"\bottomrule",
        r"\end{tabular}",
    ]


def test_invalid_label_raises_value_error():
    with pytest.raises(ValueError, match="label"):
        SMALL_TABLE.as_latex(label="a}b")
    with pytest.raises(ValueError, match="no caption"):
        SMALL_TABLE.as_latex(label="a", tabular_only=True)


def test_accented_letters_and_subscripts_compile(tmp_path):
    names = ["Guðmundsson", "Wałęsa", "« Þór »", "CO₂", "HIV⁺", "Đorđević", "„Nguyễn“", "10⁻⁶ Α"]
    table = Table([Panel([[name, Number("1")] for name in names], ["", "n"])], title=names[1])
    pdf = compile_latex(table.as_latex(), tmp_path)
    text = "".join(extract_pages(pdf)).replace(" ", "")
    assert "CO2" in text and "HIV+" in text and "Guðmundsson" in text


def build_numbered_table(rows, notes=("First note. " * 20, *["Another."] * 4)):
    panel = Panel([[f"Row {i}", Number(f"{i}.5")] for i in range(rows)], ["Name", "Value"])
    return Table([Panel([["Fact", "its value"]]), panel], title="Title", notes=notes)


def test_every_longtable_page_has_header_and_data_rows(tmp_path):
    lengths = range(42, 54)  # around the end of the first page
    body = r"\clearpage".join(
        build_numbered_table(rows).as_latex(longtable=True) for rows in lengths
    )
    page_texts = extract_pages(compile_latex(body, tmp_path))
    assert len(lengths) < len(page_texts) < 2 * len(lengths)
    assert all("Row " in page and "Value" in page for page in page_texts)


def test_each_table_increments_counter_once_and_label_resolves(tmp_path):
    uncaptioned = build_numbered_table(70).edit(caption="").as_latex()
    labelled = build_numbered_table(70).as_latex(label="long"), SMALL_TABLE.as_latex(label="small")
    body = uncaptioned + "".join(labelled) + r"See \ref{long} and \ref{small}."
    text = "".join(
        extract_pages(compile_latex(body, tmp_path, preamble=r"\usepackage{caption,hyperref}"))
    )
    assert "See 1 and 2." in text and "Table 1 (continued)" in text


def test_raw_latex_is_typeset_and_adjacent_text_is_escaped(tmp_path):
    label = "50% & " + Latex(r"$\frac{7}{9}$ \cite{key}", "7/9") + r" \cite{key}"
    table = Table([Panel([[label, Number("1")]], ["", label])], title=label, notes=[label, label])
    references = r"\begin{thebibliography}{9}\bibitem[Mei20]{key}Mei\end{thebibliography}"
    body = table.as_latex() + table.as_latex(longtable=True) + references
    text = "".join(extract_pages(compile_latex(body, tmp_path)))
    assert (text.count("[Mei20]"), text.count("cite{key}"), text.count("50% &")) == (11, 10, 10)
    for other in (table.as_text(), table.as_html(), table.as_csv(), table.as_markdown()):
        assert "7/9" in other and "frac" not in other


def test_save_accepts_label(tmp_path):
    SMALL_TABLE.save(tmp_path / "t.tex", label="tab:x")
    assert r"\caption{Title}\label{tab:x}" in (tmp_path / "t.tex").read_text(encoding="utf-8")
