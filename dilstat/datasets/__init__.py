"""Published tables, in the manner of ``statsmodels.datasets``.

Each has ``load_pandas()``, ``load()``, ``TITLE``, ``SOURCE`` and ``NOTE``.

Examples
--------
>>> from dilstat import datasets
>>> datasets.Ai2020.load_pandas().data.shape
(1014, 2)
"""

from dilstat.datasets import (
    CASS,
    CIFAR10,
    Ai2020,
    BinaxNOW,
    Carcinoma,
    Cecil1996,
    Compas,
    GermanCredit,
    Harrison2015,
    Mbita,
    MbitaScores,
    Mei2020,
)

__all__ = [
    "CASS",
    "CIFAR10",
    "Ai2020",
    "BinaxNOW",
    "Carcinoma",
    "Cecil1996",
    "Compas",
    "GermanCredit",
    "Harrison2015",
    "Mbita",
    "MbitaScores",
    "Mei2020",
]
