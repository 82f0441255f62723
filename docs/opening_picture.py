"""Draw the figure on the opening page: ``python docs/opening_picture.py``."""

from pathlib import Path

from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter

from dilstat import DilationModel, Reference, datasets

DARK, ORANGE, LIGHT = "#33475b", "#e8871e", "#e4e8ec"
RESULTS = ["CT positive", "CT negative"]

study = datasets.Ai2020.load_pandas()
result = DilationModel(study, Reference(sensitivity=0.9, specificity=1.0)).fit()
tp, fp, fn, tn = study.tables.loc[0, ["tp", "fp", "fn", "tn"]]
missed = result.prevalence * result.nobs - tp - fn

figure = Figure(figsize=(7.6, 5.8), layout="constrained")
best_ax, worst_ax, bounds_ax = axes = figure.subplots(3, sharex=True, gridspec_kw={"hspace": 0.12})

for ax, missed_by_result, title in [
    (
        best_ax,
        (missed, 0),
        f"If CT finds all {missed:.0f} infections that PCR misses, it is useful",
    ),
    (worst_ax, (0, missed), "If CT misses them too, it points slightly the wrong way"),
]:
    ax.set_title(title, loc="left", fontsize=11)
    for name, detected, undetected, n in zip(
        RESULTS, (tp, fn), missed_by_result, (tp + fp, fn + tn), strict=True
    ):
        infected = (detected + undetected) / n
        bars = [
            ax.barh(name, detected / n, color=DARK),
            ax.barh(name, undetected / n, left=detected / n, color=ORANGE),
            ax.barh(name, 1 - infected, left=infected, color=LIGHT),
        ]
        ax.text(1.01, name, f"{infected:.0%} of {n}", va="center")

bounds_ax.set_title(
    "The data allow both, and everything between: a dilation", loc="left", fontsize=11
)
post_test = result.post_test(result.prevalence)
for name, (low, high) in zip(RESULTS, (post_test.positive, post_test.negative), strict=True):
    bounds_ax.plot([low, high], [name, name], color="black", marker="|", markersize=13, mew=2, lw=2)
    bounds_ax.text(1.01, name, f"{low:.0%} to {high:.0%}", va="center")

for ax in axes:
    prevalence_line = ax.axvline(result.prevalence, color="#b3202c", linestyle="--", linewidth=1.3)
    ax.set(xlim=(0, 1), ylim=(1.6, -0.6))
    ax.spines[["top", "right", "left"]].set_visible(False)
    ax.tick_params(axis="y", length=0)
bounds_ax.xaxis.set_major_formatter(PercentFormatter(1))
bounds_ax.set_xlabel("Share of patients who are infected")
labels = [
    "Infected, and found by PCR",
    "Infected, but missed by PCR",
    "Not infected",
    f"Share before the scan: {result.prevalence:.0%}",
]
figure.legend([*bars, prevalence_line], labels, loc="outside lower center", ncols=2, frameon=False)
figure.savefig(Path(__file__).parent / "_static" / "dilation.png", dpi=130)
