import copy
import pickle

import pytest

from dilstat.report.numbers import Number
from dilstat.report.panel import Panel
from dilstat.report.rich_text import Latex
from dilstat.report.table import Table

ROWS = [[g, name, Number(n), "yes"] for g, name, n in ("Aa1", "Ab2", "Bc3")]
PANEL = Panel(
    ROWS, ["Group", "Name", "x n", "Said"], label_count=2, grouped=True, spanners={2: ("x", "n")}
)
TABLE = Table([Panel([["Index test", "t"]]), PANEL], title="Title", notes=["Note."])


def test_selection_preserves_requested_order():
    frame = TABLE.edit(rows=["c", "b", "a"], columns=["Said", "x n"]).to_frame()
    assert frame.reset_index().to_numpy().tolist() == [
        ["B", "c", "yes", "3"],
        ["A", "b", "yes", "2"],
        ["A", "a", "yes", "1"],
    ]
    assert list(TABLE.edit(rows="A").to_frame()["x n"]) == ["1", "2"]
    assert list(TABLE.edit(rows=["a", "c", "b"]).to_frame()["x n"]) == ["1", "2", "3"]


def test_rename_applies_to_every_format_without_mutating():
    before = TABLE.as_text()
    edited = TABLE.edit(rename={"t": "CT", "x n": "Size", "a": Latex(r"$\alpha$", "alpha")})
    for text in (edited.as_text(), edited.as_html(), edited.as_csv(), edited.as_latex()):
        assert "CT" in text and "Size" in text and "alpha" in text
    assert r"{$\alpha$}" in edited.as_latex()
    assert TABLE.as_text() == before


def test_notes_and_caption():
    assert (TABLE.edit().title, TABLE.edit().notes) == ("Title", ("Note.",))
    assert TABLE.edit(notes="Mine.").notes == ("Mine.",)
    code = TABLE.edit(notes=False, caption="").as_latex()
    assert "tablenotes" not in code and "caption" not in code


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"columns": ["said"]}, "no 'said'. The nearest are 'Said'"),
        ({"columns": ["Name"]}, "besides the rows' labels"),
        ({"rows": []}, "rows is empty"),
        ({"rename": {"1": "9"}}, "no '1'"),  # numbers cannot be changed
    ],
)
def test_invalid_selection_raises_value_error(options, message):
    with pytest.raises(ValueError, match=message):
        TABLE.edit(**options)


def test_raw_latex_survives_copy_and_pickle_but_not_formatting():
    label = "a_b\n" + Latex("$c$", "c")
    for variant in (label, copy.deepcopy(label), pickle.loads(pickle.dumps(label))):
        assert r"a\_b {$c$}" in Table([PANEL], title=variant).as_latex()
    assert r"\$c\$" in Table([PANEL], title=f"see {Latex('$c$')}").as_latex()


def test_groups_render_as_headings():
    assert "\nA\na " in TABLE.as_text()
    cells = [[cell.text for cell in row.cells] for row in TABLE.as_word().tables[1].rows]
    assert cells[:4] == [["", "x", ""], ["Name", "n", "Said"], ["A"] * 3, ["a", "1", "yes"]]
