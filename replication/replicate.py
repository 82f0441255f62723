"""Rebuild Tables 1 to 10 and Figures 1 to 9 of Obradović and Ziegler (2024).

Tables are written as text, LaTeX and CSV, and figures as PDF and PNG.
"""

import argparse
from collections.abc import Iterator
from pathlib import Path

import pandas as pd
from matplotlib.figure import Figure
from statsmodels.iolib.table import SimpleTable

from dilstat import DilationModel, DilationResults, Reference, compare, datasets, dilator_set
from dilstat.report.table import Table
from dilstat.simulation import paper_designs, rejection_rates

SYMMETRIC_REFERENCE = Reference(sensitivity=0.9, specificity=0.9)
PCR = Reference(sensitivity=0.9, specificity=1.0)
PERFECT = Reference(sensitivity=1.0, specificity=1.0)

HYPOTHETICAL_TABLE = [[388, 120], [12, 480]]  # the paper's hypothetical Table 10, in its layout
METHODS = {"goodman": "G", "rsw": "RSW", "bcs": "BCS", "exact": "Exact"}
DESIGN_TABLES = {
    1: ("Design 1", "Independent tests"),
    2: ("Design 2", "Weakly correlated tests"),
    3: ("Design 5", "Highly correlated tests"),
    4: ("Design 3", "A perturbation of Table 2"),
    5: ("Design 4", "An intermediate correlation"),
}

NumberedTable = tuple[
    int, str, pd.DataFrame
]  # a table's number, its caption, and its cells as text


def fit_population(design: str, s: Reference = SYMMETRIC_REFERENCE) -> DilationResults:
    """Fit a sample with exactly the design's shares, which has the population's identified set."""
    counts = (paper_designs()[design].table * 1000).round().astype(int)
    return DilationModel(counts, s=s).fit()


def format_with_margins(table: pd.DataFrame, margin: str, cell_format: str) -> pd.DataFrame:
    table = table.rename(index="t = {}".format, columns="r = {}".format)
    table[margin] = table.sum(axis=1)
    table.loc[margin] = table.sum()
    return table.map(cell_format.format).rename_axis(index="", columns=None).reset_index()


def build_simulation_table(replications: int, n_jobs: int) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Return Table 6 in the paper's layout, and the tidy rates with their Monte Carlo errors."""
    designs, sizes = paper_designs(), [50, 100, 500]
    rates = rejection_rates(
        designs, sizes, method=list(METHODS), replications=replications, n_jobs=n_jobs
    )
    source = {design: f"Table {number}" for number, (design, _) in DESIGN_TABLES.items()}
    rows = [
        ["Population", *(source[name] for name in designs)],
        ["Null", *(str(design.truth == "dilation").lower() for design in designs.values())],
    ]
    for (n, method), part in rates.groupby(["n", "method"], sort=False):
        rows.append([f"n = {n}, {METHODS[method]}", *map("{:.1%}".format, part["rate"])])
    return pd.DataFrame(rows, columns=["", *designs]), rates


def iter_input_tables() -> Iterator[NumberedTable]:
    for number, (design, title) in DESIGN_TABLES.items():
        shares = paper_designs()[design].table
        yield number, f"{title} ({design})", format_with_margins(shares, "Total", "{:.0%}")
    models = {
        "Chest CT against PCR (Ai et al. 2020)": DilationModel(datasets.Ai2020.load_pandas(), PCR),
        "An AI model against PCR (Mei et al. 2020; reconstructed counts)": DilationModel(
            datasets.Mei2020.load_pandas(), PCR
        ),
        "A neural network against the German Credit labels (1 is a good risk)": DilationModel(
            datasets.GermanCredit.load_pandas(), SYMMETRIC_REFERENCE
        ),
        "A hypothetical diagnostic test": DilationModel(HYPOTHETICAL_TABLE, PCR, layout="paper"),
    }
    for number, (title, model) in enumerate(models.items(), start=7):
        yield number, title, format_with_margins(model.fit().table, "Total", "{}")


def write_table(output_directory: Path, number: int, caption: str, cells: pd.DataFrame) -> None:
    stem = output_directory / f"table_{number:02}"
    body, stubs = cells.iloc[:, 1:], list(cells.iloc[:, 0])
    table = SimpleTable(body.to_numpy().tolist(), list(body), stubs)
    # statsmodels starts a new tabular wherever the alignment changes.
    tabular = table.as_latex_tabular(center=False, header_align="r", data_aligns="r")
    escaped = caption.replace("%", r"\%")
    latex = [r"\begin{table}[htbp]", r"\centering\small", rf"\caption{{{escaped}}}", tabular]
    files = {
        ".txt": f"Table {number}: {caption}\n{table.as_text()}\n",
        ".tex": "\n".join([*latex, r"\end{table}", ""]),
        ".csv": cells.to_csv(index=False, lineterminator="\n"),
    }
    for suffix, text in files.items():
        stem.with_suffix(suffix).write_text(text, encoding="utf-8")


def compare_applications() -> Table:
    """Return the comparison table of the tests that section 4 reports in its text."""
    credit = datasets.GermanCredit
    cases = {
        "Ai": (datasets.Ai2020.load_pandas(), PCR),
        "Mei": (datasets.Mei2020.load_pandas(), PCR),
        "Bad (90%)": (credit.load_pandas(positive="bad"), SYMMETRIC_REFERENCE),
        "Good (90%)": (credit.load_pandas(), SYMMETRIC_REFERENCE),
        "Bad (95%)": (credit.load_pandas(positive="bad"), (0.95, 0.95)),
    }
    fits = {name: DilationModel(data, s).fit("bcs") for name, (data, s) in cases.items()}
    rows = ["reference_sensitivity", "reference_specificity", "statistic", "critical_value"]
    rows += ["pvalue", "verdict", "nobs"]
    note = "Bad and Good are German Credit with that risk coded as positive. The paper uses Bad."
    return compare(fits, rows=rows, digits=4, caption="The applications of section 4", notes=note)


def draw_panels(plots: dict, height: float) -> Figure:
    """Return a figure with one titled panel for each object in `plots`, side by side."""
    figure = Figure(figsize=(max(3.9 * len(plots), 4.8), height), layout="constrained")
    axes = figure.subplots(1, len(plots), squeeze=False)[0]
    for ax, (title, plottable) in zip(axes, plots.items(), strict=True):
        plottable.plot(ax=ax).set_title(title, fontsize=10)
    return figure


def draw_figures() -> dict[int, Figure]:
    """Return the figures by number. The schematic Figures 1 to 3 use the paper's designs."""
    perfect = DilationModel.from_counts(tp=500, fp=0, fn=0, tn=500, s=PERFECT).fit()
    point, informative = fit_population("Design 5", PERFECT), fit_population("Design 5")
    dilation = fit_population("Design 1")
    examples = {
        "Independent": dilation,
        "Weakly correlated": fit_population("Design 2"),
        "Highly correlated": informative,
    }
    ai = DilationModel(datasets.Ai2020.load_pandas(), PCR).fit()

    def draw_post_test_panels(results: dict[str, DilationResults], pretest: float = 0.5) -> Figure:
        return draw_panels({title: fit.post_test(pretest) for title, fit in results.items()}, 3.8)

    return {
        1: draw_post_test_panels({"(a) A perfect test": perfect, "(b) An imperfect test": point}),
        2: draw_post_test_panels(
            {"(a) An informative test": informative, "(b) A dilation": dilation}
        ),
        3: draw_post_test_panels(
            {
                "(a) Point identified": point,
                "(b) Partially identified, informative": informative,
                "(c) A dilation": dilation,
            }
        ),
        4: draw_panels({title: fit.identified_set for title, fit in examples.items()}, 4.6),
        5: draw_post_test_panels(examples),
        6: draw_panels({"Chest CT (Ai et al. 2020)": ai.identified_set}, 5.3),
        7: draw_post_test_panels({"Chest CT (Ai et al. 2020)": ai}, 1 / 3),
        8: draw_panels({"German Credit": dilator_set(datasets.GermanCredit.load_pandas())}, 5.3),
        9: draw_panels({"Table 10": dilator_set(HYPOTHETICAL_TABLE, layout="paper")}, 5.3),
    }


def main(arguments: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    default = Path(__file__).resolve().parents[1] / "build" / "replication"
    parser.add_argument("--output", type=Path, default=default, help="the output directory")
    parser.add_argument("--replications", type=int, default=1000, help="for each cell of Table 6")
    parser.add_argument("--jobs", type=int, default=-1, help="workers; by default one a core")
    options = parser.parse_args(arguments)
    output_directory = options.output
    output_directory.mkdir(parents=True, exist_ok=True)

    for table in iter_input_tables():
        write_table(output_directory, *table)
    tests = compare_applications()
    for suffix in ("txt", "tex", "csv"):
        tests.save(output_directory / f"applications.{suffix}")
    for number, figure in draw_figures().items():
        for suffix in ("pdf", "png"):
            figure.savefig(output_directory / f"figure_{number}.{suffix}", dpi=150)

    cells, rates = build_simulation_table(options.replications, options.jobs)
    caption = f"Rejection rates at the 5% level, from {options.replications:,} replications"
    write_table(output_directory, 6, caption, cells)
    rates.to_csv(output_directory / "table_06_errors.csv", index=False)
    for name in ("table_06.txt", "applications.txt"):
        print((output_directory / name).read_text(encoding="utf-8"))
    print(f"Tables 1 to 10 and Figures 1 to 9 are in {output_directory}")


if __name__ == "__main__":
    main()
