"""The BinaxNOW antigen test against RT-PCR for COVID-19."""

from dilstat.datasets._loading import Dataset, expand_tables, read_counts

TITLE = "The BinaxNOW antigen test against RT-PCR for COVID-19"
COPYRIGHT = "Counts from published work; cite the source."
SOURCE = """The three tables analysed by Obradović, F. (2024). Measuring diagnostic test performance
using imperfect reference tests: a partial identification approach. Journal of Econometrics 244,
105842. One is from the study behind the FDA's authorisation. Two are from Shah, M. M., et al.
(2021), Clinical Infectious Diseases, doi:10.1093/cid/ciab309."""
NOTE = """2,266 results in three tables.

t - 1 if the antigen test was positive
r - 1 if the RT-PCR test was positive
study - "authorisation" (460 rows), or Shah et al.'s "symptomatic" (929) or "asymptomatic" (877)

DilationModel fits each study apart. Obradović's bounds take a PCR with sensitivity 0.9 and
specificity 1, and dependence="wrongly_agree_y1"."""


def load_pandas(study: str | None = None) -> Dataset:
    """Load the rows as ``.data`` and their counts as ``.tables``, in a statsmodels ``Dataset``.

    Parameters
    ----------
    study : {"authorisation", "symptomatic", "asymptomatic"}, optional
        One table to load. By default all three are, and the rows have a column ``study``.

    Examples
    --------
    >>> from dilstat import datasets
    >>> datasets.BinaxNOW.load_pandas("symptomatic").tables
             study   tp  fp  fn   tn
    0  symptomatic  199   2  44  684
    """
    tables = read_counts("BinaxNOW")
    if study is not None:
        if study not in (studies := tables["study"].tolist()):
            raise ValueError(f"study must be one of {studies}; got {study!r}.")
        tables = tables[tables["study"] == study].reset_index(drop=True)
    return expand_tables(tables)


load = load_pandas
