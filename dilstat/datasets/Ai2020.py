"""Chest CT against RT-PCR for COVID-19."""

from dilstat.datasets._loading import Dataset, expand_tables, read_counts

TITLE = "Chest CT against RT-PCR for COVID-19"
COPYRIGHT = "Counts from published work; cite the source."
SOURCE = """Ai, T., et al. (2020). Correlation of chest CT and RT-PCR testing for coronavirus
disease 2019 (COVID-19) in China: a report of 1014 cases. Radiology 296, E32-E40. The counts are
those of Table 7 in Obradović and Ziegler (2024), Binary Classifiers as Dilations."""
NOTE = """1,014 patients in Wuhan, early in 2020.

t - 1 if radiologists read the chest CT as positive
r - 1 if the RT-PCR test was positive

Obradović and Ziegler assume that the PCR has sensitivity 0.9 and specificity 1."""


def load_pandas() -> Dataset:
    """Load the rows as ``.data`` and their counts as ``.tables``, in a statsmodels ``Dataset``.

    Examples
    --------
    >>> from dilstat import datasets
    >>> datasets.Ai2020.load_pandas().tables
        tp   fp  fn   tn
    0  580  308  21  105
    """
    return expand_tables(read_counts("Ai2020"))


load = load_pandas
