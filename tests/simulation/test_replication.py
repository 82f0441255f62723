import runpy
from pathlib import Path

import pandas as pd

SCRIPT = Path(__file__).parents[2] / "replication" / "replicate.py"


def test_every_table_and_figure_is_written(tmp_path):
    main = runpy.run_path(str(SCRIPT))["main"]
    main(["--output", str(tmp_path), "--replications", "2", "--jobs", "1"])
    tables = {f"table_{i:02}.{suffix}" for i in range(1, 11) for suffix in ("txt", "tex", "csv")}
    figures = {f"figure_{i}.{suffix}" for i in range(1, 10) for suffix in ("pdf", "png")}
    assert tables | figures <= {file.name for file in tmp_path.iterdir()}

    def read_table(number):
        return pd.read_csv(tmp_path / f"table_{number:02}.csv", index_col=0)

    assert read_table(3).loc["t = 1"].tolist() == ["10%", "40%", "50%"]
    assert read_table(7).to_numpy().tolist() == [[105, 21, 126], [308, 580, 888], [413, 601, 1014]]
    assert read_table(9).loc["t = 0"].tolist() == [203, 43, 246]
    assert read_table(6).loc["Null"].tolist() == ["true", "true", "false", "false", "false"]
    assert read_table(6).loc["n = 500, BCS", ["Design 1", "Design 5"]].tolist() == [
        "0.0%",
        "100.0%",
    ]
    assert (tmp_path / "table_06.tex").read_text().count(r"\begin{tabular}") == 1
    assert "35.9578" in (tmp_path / "applications.txt").read_text()
