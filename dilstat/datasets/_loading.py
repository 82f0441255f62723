"""Loading of the packaged count files, and their expansion to one row an observation."""

from importlib.resources import files
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from dilstat.tables.axes import CELL_NAMES, INDEX_INDICATOR, REFERENCE_INDICATOR, UNVERIFIED_NAMES

if TYPE_CHECKING:
    from statsmodels.datasets import utils

type Dataset = utils.Dataset  # evaluated lazily, because statsmodels is slow to import


def read_counts(name: str) -> pd.DataFrame:
    """Return the packaged file ``data/<name>.csv``."""
    with (files("dilstat") / "data" / f"{name}.csv").open("rb") as file:
        return pd.read_csv(file)


def expand_tables(tables: pd.DataFrame) -> Dataset:
    """Return the data set of `tables`, which has the columns tp, fp, fn and tn.

    Its rows have the columns t and r, and village or study if the tables differ in one. r is
    missing for unverified counts.
    """
    from statsmodels.datasets.utils import Dataset

    unverified_columns = list(tables.columns.intersection(list(UNVERIFIED_NAMES)))
    counts = tables[[*CELL_NAMES, *unverified_columns]].to_numpy()
    table_indices, cell_indices = np.indices(counts.shape).reshape(2, -1).repeat(counts.ravel(), 1)
    results = {
        "t": np.append(INDEX_INDICATOR, [1, 0]),
        "r": np.append(REFERENCE_INDICATOR, [np.nan, np.nan]),
    }
    rows = pd.DataFrame({name: values[cell_indices] for name, values in results.items()})
    rows = rows.astype({"t": "int64", "r": "Int64" if unverified_columns else "int64"})
    if "village" in tables:
        rows["village"] = tables["village"].to_numpy()[table_indices]
    has_studies = "study" in tables and len(tables) > 1
    if has_studies:
        rows["study"] = pd.Categorical(tables["study"].iloc[table_indices], tables["study"])
    return Dataset(
        data=rows,
        names=list(rows.columns),
        endog=rows["t"],
        exog=rows[["r"]],
        endog_name="t",
        exog_name=["r"],
        tables=tables,
        group_names=["study"] if has_studies else [],
    )


def expand_patterns(patterns: pd.DataFrame) -> Dataset:
    """Return the data set of `patterns`, which has a "count" for each combination of results."""
    from statsmodels.datasets.utils import Dataset

    patterns = patterns.astype(dict.fromkeys(patterns.columns[patterns.isna().any()], "Int64"))
    rows = patterns.drop(columns="count").loc[patterns.index.repeat(patterns["count"])]
    return Dataset(data=rows.reset_index(drop=True), names=list(rows.columns), tables=patterns)
