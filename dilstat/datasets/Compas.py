"""The COMPAS risk score against re-arrest, by race and sex."""

from dilstat.datasets._loading import Dataset, expand_patterns, read_counts

TITLE = "The COMPAS risk score against re-arrest, by race and sex"
COPYRIGHT = "Aggregate counts only; the source states no licence. Cite the source."
SOURCE = (
    "ProPublica (2016). Counted from compas-scores-two-years.csv, at "
    "github.com/propublica/compas-analysis."
)
NOTE = """6,172 defendants who were screened within 30 days of arrest.

race, sex - as recorded in the source
decile_score - the COMPAS score for the risk of recidivism, from 1 to 10
two_year_recid - 1 if the defendant was arrested again within two years"""


def load_pandas() -> Dataset:
    """Load the rows as ``.data`` and their counts as ``.tables``, in a statsmodels ``Dataset``.

    Examples
    --------
    >>> from dilstat import datasets
    >>> datasets.Compas.load_pandas().data.shape
    (6172, 4)
    """
    return expand_patterns(read_counts("Compas"))


load = load_pandas
