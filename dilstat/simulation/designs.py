"""Populations to draw studies from, and what the analyst of such a study assumes."""

import math
from collections.abc import Hashable, Iterable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from dilstat.assumptions.dependence import as_restriction
from dilstat.assumptions.odds_ratio import OddsRatio
from dilstat.assumptions.reference import Reference, ReferenceLike, as_reference
from dilstat.identification.bounds import build_table_from_margins
from dilstat.identification.identified_set import IdentifiedSegments, compute_identified_set
from dilstat.messages.errors import check_probability, is_number
from dilstat.numerics.arrays import Array
from dilstat.numerics.tolerances import EQUALITY_TOLERANCE, SAFETY_MARGIN
from dilstat.tables.axes import CELL_NAMES, REFERENCE_INDICATOR

type Designs = Design | Iterable[Design] | Mapping[Any, Design]

_SHARE_SUM_TOLERANCE = 0.0021  # the rounding error in the sum of four three-digit shares


@dataclass(frozen=True, init=False, repr=False)
class Design:
    """A population of (index test, reference) results, and the analyst's assumptions about it.

    Parameters
    ----------
    tp, fp, fn, tn : float
        The shares where both tests, only the index test, only the reference, and neither is
        positive. Whole numbers, such as a pilot study's counts, are turned into shares.
    s : Reference, dict or pair
        The reference's true accuracy: one point. A bare pair is (specificity, sensitivity).
    assumed : Reference, dict or pair, optional
        The accuracy, or set of them, that the analyst assumes. By default the true one.
    dependence : str or OddsRatio, optional
        A restriction that the analyst imposes, as in `DilationModel`.

    Examples
    --------
    >>> from dilstat import Reference
    >>> from dilstat.simulation import Design
    >>> pcr = Reference(sensitivity=0.9, specificity=1.0)
    >>> Design(tp=0.40, fp=0.09, fn=0.08, tn=0.43, s=pcr).truth
    'informative'
    """

    shares: tuple[float, ...]
    s: Reference
    assumed: Reference
    dependence: str | None

    def __init__(
        self,
        *,
        tp: float,
        fp: float,
        fn: float,
        tn: float,
        s: ReferenceLike,
        assumed: ReferenceLike | None = None,
        dependence: str | OddsRatio | None = None,
    ) -> None:
        shares, s = _normalize_cells([tp, fp, fn, tn]), _to_point_reference(s)
        (s0, s1), rate = s.vertices[0], shares @ REFERENCE_INDICATOR
        if not 1 - s0 - EQUALITY_TOLERANCE <= rate <= s1 + EQUALITY_TOLERANCE:
            raise ValueError(
                f"No population has these shares and this s: a reference with {s} is positive "
                f"at a rate from {1 - s0:g} to {s1:g}, but tp + fn is {rate:g}. To study a wrong "
                "assumption, pass it as assumed=."
            )
        vars(self).update(
            shares=tuple(shares.tolist()),
            s=s,
            assumed=s if assumed is None else as_reference(assumed),
            dependence=as_restriction(dependence).name,
        )

    @classmethod
    def from_accuracy(
        cls,
        *,
        sensitivity: float,
        specificity: float,
        prevalence: float,
        s: ReferenceLike,
        agreement: float = 0.0,
        assumed: ReferenceLike | None = None,
        dependence: str | OddsRatio | None = None,
    ) -> Design:
        """Build the population from the index test's true accuracy.

        Parameters
        ----------
        sensitivity, specificity : float
            The index test's.
        prevalence : float
            The share of the population with the condition.
        agreement : float, default 0
            The dependence of the two tests' errors, given the truth. At 0 they are independent,
            at 1 they coincide as often as possible, and at -1 as seldom. Shares are linear in it.
        s, assumed, dependence
            As in `Design`.

        Examples
        --------
        >>> from dilstat.simulation import Design
        >>> pcr = {"sensitivity": 0.9, "specificity": 1.0}
        >>> Design.from_accuracy(sensitivity=0.8, specificity=0.9, prevalence=0.5, s=pcr)
        <Design: tp=0.36, fp=0.09, fn=0.09, tn=0.46; reference sensitivity 0.9, specificity 1>
        """
        if not (is_number(agreement) and -1 <= agreement <= 1):
            raise ValueError(f"agreement must be a number from -1 to 1, got {agreement!r}.")
        s0, s1 = _to_point_reference(s).vertices[0]
        prevalence = check_probability("prevalence", prevalence)
        sensitivity = check_probability("sensitivity", sensitivity)
        specificity = check_probability("specificity", specificity)
        cases = _compute_class_table(sensitivity, s1, agreement)
        controls = _compute_class_table(1 - specificity, 1 - s0, agreement)
        tp, fp, fn, tn = (prevalence * cases + (1 - prevalence) * controls).tolist()
        return cls(tp=tp, fp=fp, fn=fn, tn=tn, s=s, assumed=assumed, dependence=dependence)

    @property
    def table(self) -> pd.DataFrame:
        """The shares in the paper's layout: rows t = 0, 1 and columns r = 0, 1."""
        tp, fp, fn, tn = self.shares
        axes = pd.Index([0, 1], name="t"), pd.Index([0, 1], name="r")
        return pd.DataFrame([[tn, fn], [fp, tp]], *axes)

    @property
    def truth(self) -> str:
        """The verdict in an infinite sample, under the analyst's assumptions.

        The null hypothesis holds for ``"dilation"`` and, where the assumptions identify a point,
        ``"independent"``. It fails for ``"informative"`` and ``"inverted"``. With
        ``"incompatible"``, the population contradicts the assumptions.
        """
        identified_set = compute_population_set(self, self.assumed)
        if identified_set.is_empty:
            return "incompatible"
        if identified_set.meets_antidiagonal:
            return "dilation" if np.ptp(identified_set.youden) > SAFETY_MARGIN else "independent"
        return "informative" if identified_set.youden.min() > 0 else "inverted"

    def __repr__(self) -> str:
        parts = [
            ", ".join(map("{}={:.4g}".format, CELL_NAMES, self.shares, strict=True)),
            f"reference {self.s}",
        ]
        if self.assumed != self.s:
            parts.append(f"assumed {self.assumed}")
        return f"<Design: {'; '.join(filter(None, [*parts, self.dependence]))}>"


def paper_designs() -> dict[str, Design]:
    """The five designs of Obradović and Ziegler (2024, section 3.3), by name.

    The reference's sensitivity and specificity are 0.9. Each test is positive half the time, and
    they agree on 50%, 60%, 62%, 70% and 80% of the population. Design 2 is on the null's boundary.

    Examples
    --------
    >>> from dilstat.simulation import paper_designs
    >>> [design.truth for design in paper_designs().values()]
    ['dilation', 'dilation', 'informative', 'informative', 'informative']
    """
    return {
        f"Design {number}": Design(tp=tp, fp=50 - tp, fn=50 - tp, tn=tp, s=(0.9, 0.9))
        for number, tp in enumerate((25, 30, 31, 35, 40), start=1)
    }


def compute_population_set(design: Design, s: Reference) -> IdentifiedSegments:
    """Return the population's identified set under `s` and the design's dependence restriction."""
    return compute_identified_set(
        np.array(design.shares), s.outline, as_restriction(design.dependence)
    )


def label_designs(designs: Designs) -> dict[Hashable, Design]:
    """Return the validated `designs` by their keys, or by their 0-based positions."""
    if isinstance(designs, Mapping | pd.Series):
        labelled = dict(designs.items())
    elif isinstance(designs, Iterable) and not isinstance(designs, str):
        labelled = dict(enumerate(designs))
    else:
        labelled = {0: designs}
    invalid = [value for value in labelled.values() if not isinstance(value, Design)]
    if invalid or not labelled:
        raise ValueError(
            "designs must be a Design, or a list or dict of them, such as paper_designs(); "
            f"got {repr(invalid[0]) if invalid else 'none'}."
        )
    return labelled


def _normalize_cells(cells: list[float]) -> Array:
    """Validate the counts or shares (tp, fp, fn, tn), and return them scaled to sum to 1."""
    for name, value in zip(CELL_NAMES, cells, strict=True):
        if not (is_number(value) and -EQUALITY_TOLERANCE <= value < math.inf):
            raise ValueError(f"{name} must be a share or a count, 0 or more, got {value!r}.")
    values = np.array(cells, dtype=float).clip(min=0)
    total = values.sum()
    if abs(total - 1) > _SHARE_SUM_TOLERANCE and not (total and (values % 1 == 0).all()):
        raise ValueError(
            f"tp, fp, fn and tn must be shares that sum to 1, or counts; they sum to {total:g}."
        )
    return np.asarray(values / total)


def _to_point_reference(s: ReferenceLike) -> Reference:
    """Return `s` as a `Reference`. Raise if it is a set of accuracies and not one point."""
    reference = as_reference(s)
    if not reference.is_point:
        raise ValueError(
            f"A design's s is the reference's true accuracy, so it is one point, got {reference}. "
            "Pass a set as assumed=."
        )
    return reference


def _compute_class_table(index_rate: float, reference_rate: float, agreement: float) -> Array:
    """Return the shares (tp, fp, fn, tn) in a true class where the tests have these positive rates.

    P(both positive) is linear in `agreement`: the product of the rates at 0, their upper Fréchet
    bound at 1, and their lower one at -1.
    """
    product = index_rate * reference_rate
    lower, upper = max(index_rate + reference_rate - 1, 0), min(index_rate, reference_rate)
    both_positive = product + abs(agreement) * ((upper if agreement > 0 else lower) - product)
    return build_table_from_margins(np.array(both_positive), np.array(index_rate), reference_rate)
