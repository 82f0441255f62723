"""An AI model of chest CT and clinical data against RT-PCR for COVID-19."""

from dilstat.datasets._loading import Dataset, expand_tables, read_counts

TITLE = "An AI model of chest CT and clinical data against RT-PCR for COVID-19"
COPYRIGHT = "Counts from published work; cite the source."
SOURCE = """Mei, X., et al. (2020). Artificial intelligence-enabled rapid diagnosis of patients with
COVID-19. Nature Medicine 26, 1224-1228."""
NOTE = """279 patients in the test set of the joint model, which combined chest CT with
symptoms, exposure history and laboratory tests.

t - 1 if the model called the patient positive
r - 1 if the RT-PCR test was positive

The counts are a reconstruction. Table 8 of Obradović and Ziegler (2024) repeats their Table 7 by
mistake. These counts match the sensitivity of 84.3% that Mei et al. report, and give Obradović and
Ziegler's statistic, 39.6268, for a PCR with sensitivity 0.9 and specificity 1."""


def load_pandas() -> Dataset:
    """Load the rows as ``.data`` and their counts as ``.tables``, in a statsmodels ``Dataset``.

    Examples
    --------
    >>> from dilstat import datasets
    >>> datasets.Mei2020.load_pandas().tables
        tp  fp  fn   tn
    0  113  25  21  120
    """
    return expand_tables(read_counts("Mei2020"))


load = load_pandas
