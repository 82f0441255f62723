"""SPECT against coronary angiography, which most patients did not get."""

from dilstat.datasets._loading import Dataset, expand_tables, read_counts

TITLE = "SPECT against coronary angiography, which most patients did not get"
COPYRIGHT = "Counts from published work; cite the source."
SOURCE = """Cecil, M. P., et al. (1996). The importance of work-up (verification) bias correction
in assessing the accuracy of SPECT thallium-201 testing for the diagnosis of coronary artery
disease. Journal of Clinical Epidemiology 49, 735-742."""
NOTE = """2,688 patients, of whom 471 had the reference test.

t - 1 if the SPECT scan was positive
r - 1 if angiography found coronary disease; missing if there was none"""


def load_pandas() -> Dataset:
    """Load the rows as ``.data`` and their counts as ``.tables``, in a statsmodels ``Dataset``.

    Examples
    --------
    >>> from dilstat import datasets
    >>> int(datasets.Cecil1996.load_pandas().data["r"].count())
    471
    """
    return expand_tables(read_counts("Cecil1996"))


load = load_pandas
