"""A history of chest pain and an exercise test, against coronary angiography."""

from dilstat.datasets._loading import Dataset, expand_patterns, read_counts

TITLE = "A history of chest pain and an exercise test, against coronary angiography"
COPYRIGHT = "Counts from published work; cite the source."
SOURCE = "Weiner et al. (1979), at second hand from the R package testCompareR."
NOTE = """871 patients of the Coronary Artery Surgery Study.

history - 1 if the patient had a history of chest pain
exercise - 1 if the exercise stress test was positive
r - 1 if angiography found coronary artery disease"""


def load_pandas() -> Dataset:
    """Load the rows as ``.data`` and their counts as ``.tables``, in a statsmodels ``Dataset``.

    Examples
    --------
    >>> from dilstat import datasets
    >>> datasets.CASS.load_pandas().data.shape
    (871, 3)
    """
    return expand_patterns(read_counts("CASS"))


load = load_pandas
