"""Serology against stool microscopy for schistosomiasis, in 30 Kenyan villages."""

from dilstat.datasets._loading import Dataset, expand_tables, read_counts

TITLE = "Serology against stool microscopy for schistosomiasis, in 30 Kenyan villages"
COPYRIGHT = "Counts from data in the public domain (CC0)."
SOURCE = "Counted by village from mbita_schisto.csv, at github.com/ben-arnold/mbita-schisto."
NOTE = """3,663 results of children in Mbita, over three years. Pass cluster="village".

t - 1 if the child had antibodies to soluble egg antigen
r - 1 if Kato-Katz microscopy found eggs in the stool; missing for 237
village - 1 to 30"""


def load_pandas() -> Dataset:
    """Load the rows as ``.data`` and their counts as ``.tables``, in a statsmodels ``Dataset``.

    Examples
    --------
    >>> from dilstat import datasets
    >>> datasets.Mbita.load_pandas().data["village"].nunique()
    30
    """
    return expand_tables(read_counts("Mbita"))


load = load_pandas
