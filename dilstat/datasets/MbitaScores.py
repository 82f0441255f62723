"""Two antibody levels against stool microscopy, in 30 Kenyan villages."""

from dilstat.datasets._loading import Dataset, expand_patterns, read_counts

TITLE = "Two antibody levels against stool microscopy, in 30 Kenyan villages"
COPYRIGHT = "Counts from data in the public domain (CC0)."
SOURCE = "Counted by class from mbita_schisto.csv, at github.com/ben-arnold/mbita-schisto."
NOTE = """The 3,663 results of the Mbita data set. Pass cluster="village".

sea - antibodies to soluble egg antigen: the lower edge of one of 8 classes
sm25 - antibodies to the Sm25 antigen: the lower edge of one of 6 classes
r - 1 if Kato-Katz microscopy found eggs in the stool; missing for 237
village - 1 to 30
arm - the village's arm of the trial"""


def load_pandas() -> Dataset:
    """Load the rows as ``.data`` and their counts as ``.tables``, in a statsmodels ``Dataset``.

    Examples
    --------
    >>> from dilstat import datasets
    >>> datasets.MbitaScores.load_pandas().data.shape
    (3663, 5)
    """
    return expand_patterns(read_counts("MbitaScores"))


load = load_pandas
