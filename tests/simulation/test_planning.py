import io

import pytest
from matplotlib.figure import Figure

from dilstat.simulation import (
    Design,
    paper_designs,
    plot_power,
    power_curve,
    rejection_rates,
    sample_size,
)

DESIGNS = paper_designs()


def test_enumerated_size_is_at_power_crossing():
    options = {"method": "bcs", "replications": "all", "tolerance": 1e-2}
    plan = sample_size(DESIGNS["Design 5"], 0.4, **options).iloc[0]
    before, at = rejection_rates(DESIGNS["Design 5"], [plan["n"] - 1, plan["n"]], **options)["rate"]
    assert before < 0.4 <= at == plan["rate"]
    assert plan["n_std_error"] == 0


def test_simulated_size_has_target_power_with_new_seed():
    plan = sample_size(DESIGNS["Design 3"], 0.9, method="bcs", replications=400).iloc[0]
    check = rejection_rates(DESIGNS["Design 3"], plan["n"], method="bcs", rng=1).iloc[0]
    assert check["rate"] == pytest.approx(0.9, abs=0.05)
    assert 0.02 < plan["n_std_error"] / plan["n"] < 0.1


def test_default_curves_rise_over_each_designs_own_sizes():
    designs = {name: DESIGNS[name] for name in ("Design 3", "Design 5")}
    curves = power_curve(designs, method="rsw", replications=60).groupby("design")
    assert (curves["rate"].first() < 0.2).all()
    assert (curves["rate"].last() > 0.95).all()
    assert curves["n"].min()["Design 3"] > curves["n"].max()["Design 5"]


@pytest.mark.parametrize("plan", [sample_size, power_curve])
def test_null_design_raises_value_error(plan):
    with pytest.raises(ValueError, match="'Design 1'.*is a dilation"):
        plan(DESIGNS)
    epsilon = 1e-9
    near = Design(tp=0.3 + epsilon, fp=0.2 - epsilon, fn=0.2, tn=0.3, s=(0.9, 0.9))
    with pytest.raises(ValueError, match="so near a dilation"):
        plan(near, method="bcs")


@pytest.mark.parametrize(("power", "message"), [(80, "0.8"), (0.04, "alpha"), (0.9999, "too near")])
def test_invalid_power_raises_value_error(power, message):
    with pytest.raises(ValueError, match=message):
        sample_size(DESIGNS["Design 4"], power)


def test_the_plot_draws_each_curve_with_its_label_as_text():
    designs = {"_a": DESIGNS["Design 4"], r"$\oops$": DESIGNS["Design 5"]}
    rates = power_curve(designs, [200, 50, 100], method="rsw", replications=30)
    ax = Figure().subplots()
    assert plot_power(rates, ax) is ax
    ax.figure.savefig(io.BytesIO())
    keys = [text.get_text().strip() for text in ax.get_legend().get_texts()]
    assert keys == [*designs, "95% interval for simulation error", "Power 0.8"]
    first = rates[rates["design"] == "_a"].sort_values("n")
    assert ax.lines[0].get_xydata().tolist() == first[["n", "rate"]].to_numpy().tolist()
    with pytest.raises(ValueError, match="power_curve"):
        plot_power(rates[["n", "rate"]])
