"""What the test of any model concludes."""

import math
from enum import StrEnum
from typing import NamedTuple


class Verdict(StrEnum):
    """The conclusion of a test. Each member is a string, and equals its text.

    The verdict on a difference names the better test, so is plain text: ``"a is better"``.

    Examples
    --------
    >>> from dilstat import DilationModel, Verdict, datasets
    >>> result = DilationModel(datasets.Mei2020.load_pandas(), s=(1, 0.9)).fit()
    >>> result.verdict is Verdict.INFORMATIVE, result.verdict == "informative"
    (True, True)
    """

    INFORMATIVE = "informative"
    INVERTED = "inverted"
    DILATION_NOT_REJECTED = "dilation not rejected"
    INDEPENDENCE_NOT_REJECTED = "independence not rejected"
    NOT_SHOWN_INFORMATIVE = "not shown informative"
    NO_ORDER_SHOWN = "no order shown"
    INCOMPATIBLE = "incompatible"
    NOT_ESTIMABLE = "not estimable"

    def __repr__(self) -> str:
        return repr(self.value)


class Outcome(NamedTuple):
    """A test's verdict and numbers, with NaN for any that it does not have."""

    verdict: str
    pvalue: float
    statistic: float = math.nan
    critical_value: float = math.nan
