"""A neural network against the German Credit labels."""

from dilstat.datasets._loading import Dataset, expand_tables, read_counts

TITLE = "A neural network against the German Credit labels"
COPYRIGHT = "Counts from published work; cite the source."
SOURCE = """Abakarim, Y., M. Lahby and A. Attioui (2018). Towards an efficient real-time approach to
loan credit approval using deep learning. 9th International Symposium on Signal, Image, Video and
Communications, 306-313. The labels are from Hofmann, H. (1994), Statlog (German Credit Data). The
counts are those of Table 9 in Obradović and Ziegler (2024), Binary Classifiers as Dilations."""
NOTE = """1,000 loan applications.

t - 1 if the network rated the application a good risk
r - 1 if the data label it a good risk

That is the coding printed in Table 9. With the labels' sensitivity and specificity both 0.9, it
gives the statistic 30.4870. The paper's 35.9578 needs bad risk = 1 in both columns, which
load_pandas(positive="bad") gives. The hypothesis is the same either way."""


def load_pandas(positive: str = "good") -> Dataset:
    """Load the rows as ``.data`` and their counts as ``.tables``, in a statsmodels ``Dataset``.

    Parameters
    ----------
    positive : {"good", "bad"}, default "good"
        The risk that is coded 1. The paper prints "good" and computes its statistic with "bad".

    Examples
    --------
    >>> from dilstat import datasets
    >>> datasets.GermanCredit.load_pandas(positive="bad").tables
        tp  fp  fn   tn
    0  203  43  97  657
    """
    if positive not in ("good", "bad"):
        raise ValueError(f"positive must be 'good' or 'bad'; got {positive!r}.")
    tables = read_counts("GermanCredit")
    if positive == "bad":
        tables = tables[["tn", "fn", "fp", "tp"]].set_axis(["tp", "fp", "fn", "tn"], axis=1)
    return expand_tables(tables)


load = load_pandas
