"""An image classifier against the labels of the CIFAR-10 test set."""

from dilstat.datasets._loading import Dataset, expand_patterns, read_counts

TITLE = "An image classifier against the labels of the CIFAR-10 test set"
COPYRIGHT = "Counted from https://github.com/cleanlab/label-errors (Apache-2.0); cite the source."
SOURCE = "Predictions from Northcutt, Athalye and Mueller (2021); labels from Krizhevsky (2009)."
NOTE = """10,000 images, with 1,000 labelled as each of ten classes.

predicted - the class that the model predicts
label - the class in the test set"""


def load_pandas() -> Dataset:
    """Load the rows as ``.data`` and their counts as ``.tables``, in a statsmodels ``Dataset``.

    Examples
    --------
    >>> from dilstat import datasets
    >>> datasets.CIFAR10.load_pandas().data.shape
    (10000, 2)
    """
    return expand_patterns(read_counts("CIFAR10"))


load = load_pandas
