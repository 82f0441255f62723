"""The validated options of a fit."""

from dataclasses import dataclass
from numbers import Integral
from typing import Self

import numpy as np

from dilstat.assumptions.dependence import Restriction
from dilstat.assumptions.reference import Reference
from dilstat.inference.dilation.lr import LR
from dilstat.inference.dilation.procedure import Rng
from dilstat.inference.dilation.registry import DEFAULT_METHOD, METHODS, PROCEDURES, Method
from dilstat.messages.errors import check_alpha, get_by_name
from dilstat.messages.language import choose_by_language, format_arguments, format_literal
from dilstat.tables.sample import Sample

Seed = int | np.random.Generator | None


@dataclass(frozen=True)
class FitOptions:
    """The dependence restriction, test and significance level of a fit."""

    restriction: Restriction
    method: Method
    alpha: float
    joint: bool = False  # whether the statistic is also minimised over the set of s

    def __post_init__(self) -> None:
        if self.restriction.is_nonlinear and self.method not in (DEFAULT_METHOD, LR):
            raise ValueError(
                f"method={self.method.name!r} cannot honour limits on the odds ratio. Use 'auto' "
                "or 'lr'."
            )

    @classmethod
    def from_arguments(
        cls, restriction: Restriction, method: str, alpha: float, joint: bool
    ) -> Self:
        """Return the options for the arguments of `fit()`. Raise ValueError if one is invalid."""
        selected = get_by_name("method", method, METHODS)
        if joint:
            candidates = PROCEDURES if selected is DEFAULT_METHOD else selected.candidates
            if not (supported := [each for each in candidates if each.run_joint]):
                raise ValueError(
                    f"{format_arguments(joint=True)} is the paper's test, so cannot run with "
                    f"{method=}."
                )
            selected = supported[0]
        return cls(restriction, selected, check_alpha(alpha), bool(joint))

    def check_design(self, sample: Sample) -> None:
        """Raise ValueError if the method does not support the sampling design of `sample`."""
        if self.restriction.is_nonlinear and sample.completions:
            raise ValueError(
                "Limits on the odds ratio cannot be combined with rows whose reference results "
                "are unrestricted. Omit dependence, or verify some rows of each index result."
            )
        if (sample.design or sample.prevalence) and not self.method.supports_design:
            supported = [each for each in METHODS if each.supports_design]
            feature = (
                "weights, clusters, strata, case-control sampling or rows that lack a result "
                "(unless missing='drop'): it assumes one simple random sample"
            )
        elif len(set(sample.prevalence or ())) > 1 and not self.method.supports_prevalence_range:
            supported = [each for each in METHODS if each.supports_prevalence_range]
            feature = "a range for case_control_prevalence"
        else:
            return
        names = ", ".join(repr(each.name) for each in supported)
        raise ValueError(
            f"method={self.method.name!r} cannot honour {feature}. Use one of {names}."
        )

    def resolve_reference(self, s: Reference, alpha: float | None = None) -> Reference:
        """Return `s` as the method uses it, at the level `alpha` (by default the fit's).

        A validation study either enters the likelihood or is replaced by its confidence box. Any
        other reference is unchanged. Raise ValueError if the options cannot take its error rate.
        """
        if self.restriction.name:
            s._check_no_error_rate("A restriction on dependence")
        if not self.method.uses_validation_likelihood:
            s._check_no_error_rate(f"method={self.method.name!r}, unlike the default method,")
        return (
            s.joined
            if self.method.uses_validation_likelihood
            else s._check_confidence_box(alpha or self.alpha)
        )


def to_generator(rng: Seed) -> Rng:
    """Return a generator for an integer seed, and a generator or None unchanged."""
    if rng is None or isinstance(rng, np.random.Generator):
        return rng
    if isinstance(rng, Integral) and rng >= 0:
        return np.random.default_rng(rng)
    requirement = choose_by_language(
        "rng must be None, a seed of 0 or more, or a numpy Generator",
        r="seed must be NULL or a whole number, 0 or more",
    )
    raise ValueError(f"{requirement}, got {format_literal(rng)}.")
