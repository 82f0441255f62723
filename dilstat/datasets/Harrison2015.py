"""A systematic review of the IQCODE questionnaire for dementia, in secondary care."""

from dilstat.datasets._loading import Dataset, expand_tables, read_counts

TITLE = "A systematic review of the IQCODE questionnaire for dementia, in secondary care"
COPYRIGHT = "Counts from published work; cite the source."
SOURCE = """Harrison, J., et al. (2015). Informant Questionnaire on Cognitive Decline in the
Elderly (IQCODE) for the diagnosis of dementia within a secondary care setting. Cochrane Database
of Systematic Reviews, CD010772. The counts and names are at second hand, from the example data of
Cerullo, E., et al. (2023), MetaBayesDTA, BMC Medical Research Methodology 23, 127."""
NOTE = """2,745 patients in 13 studies. The tables have a line for each study.

study - its first author and year
version - "16 items" (8 studies) or "26 or 32 items" (5), a grouping of the next column
items - the length of the questionnaire
cutoff - the threshold for a positive score
reference - the criteria of the clinical diagnosis

In the rows, t is 1 if the questionnaire was positive, and r if dementia was diagnosed."""


def load_pandas() -> Dataset:
    """Load the studies as ``.tables`` and their rows as ``.data``, in a statsmodels ``Dataset``.

    Examples
    --------
    >>> from dilstat import datasets
    >>> datasets.Harrison2015.load_pandas().tables["version"].value_counts().to_dict()
    {'16 items': 8, '26 or 32 items': 5}
    """
    return expand_tables(read_counts("Harrison2015"))


load = load_pandas
