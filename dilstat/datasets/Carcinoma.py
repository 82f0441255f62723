"""Seven pathologists' readings of the same slides."""

from dilstat.datasets._loading import Dataset, expand_patterns, read_counts

TITLE = "Seven pathologists' readings of the same slides"
COPYRIGHT = "Counts from published work; cite the source."
SOURCE = "Agresti (2002), at second hand from the R package poLCA."
NOTE = """118 slides of the uterine cervix. No reading is known to be right.

A to G - 1 if that pathologist found carcinoma"""


def load_pandas() -> Dataset:
    """Load the rows as ``.data`` and their counts as ``.tables``, in a statsmodels ``Dataset``.

    Examples
    --------
    >>> from dilstat import datasets
    >>> datasets.Carcinoma.load_pandas().data.shape
    (118, 7)
    """
    return expand_patterns(read_counts("Carcinoma"))


load = load_pandas
