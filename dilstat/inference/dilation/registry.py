"""The registry of the tests of dilation, the default's choice among them, and their dispatch."""

from dataclasses import dataclass, replace
from typing import ClassVar

import numpy as np

from dilstat.assumptions.dependence import UNRESTRICTED
from dilstat.identification.bounds import compute_youden_bounds
from dilstat.inference.constants import CLOSED_FORM_COUNT, CLOSED_FORM_ROOT
from dilstat.inference.dilation.batch import Batch
from dilstat.inference.dilation.bcs import BCS, check_bcs_validity
from dilstat.inference.dilation.exact import EXACT
from dilstat.inference.dilation.goodman import GOODMAN
from dilstat.inference.dilation.lr import LR
from dilstat.inference.dilation.procedure import Detail, Procedure, ProcedureResult, Rng
from dilstat.inference.dilation.rsw import RSW
from dilstat.numerics.arrays import Numbers
from dilstat.numerics.distributions import MIN_PVALUE, to_normal_alpha, to_student_pvalue
from dilstat.numerics.tolerances import SAFETY_MARGIN

PROCEDURES = (LR, EXACT, BCS, RSW, GOODMAN)
_UNTESTED_OUTPUTS = np.array([[0.0], [np.nan], [1.0]])  # the fields of `ProcedureResult`


@dataclass(frozen=True)
class AutoMethod:
    """The likelihood-ratio test, with the exact tail unless the closed form would agree with it.

    Its attributes have the meanings that they have in `Procedure`.
    """

    name = "auto"
    candidates: ClassVar[tuple[Procedure, ...]] = (LR, EXACT)
    supports_design = supports_prevalence_range = True
    supports_dilator_set = True
    uses_validation_likelihood = True
    compute_dilator_margin = None
    approximation = LR
    critical_root_ratio = LR.critical_root_ratio

    def choose(self, batch: Batch) -> list[Procedure]:
        """Return EXACT for each sparse table whose root is positive and moderate, or else LR."""
        if batch.restriction.is_nonlinear:  # the exact tail cannot follow its boundaries
            return [LR] * len(batch)
        if batch.design:  # it has no exact distribution, but may resemble a sample that has one
            is_similar = (batch.design.similarity > 0).tolist()
            simple = self.choose(batch.drop_design()) if any(is_similar) else [LR] * len(batch)
            return [x if similar else LR for x, similar in zip(simple, is_similar, strict=True)]
        roots = batch.roots
        needs_exact = (roots.root > 0) & (roots.root < roots.mean + CLOSED_FORM_ROOT * roots.std)
        needs_exact &= roots.min_count < CLOSED_FORM_COUNT
        if batch.restriction.shifts_null_boundary:  # the exact tail cannot use the moved boundary
            shifts = np.subtract(
                *batch.restriction.compute_boundary_offsets(1 - batch.s0, 1 - batch.s1)
            )
            is_remote = (roots.far_distance > CLOSED_FORM_ROOT) & np.logical_not(roots.is_inverted)
            needs_exact &= ~np.any(shifts, 0) | is_remote
        return [EXACT if each else LR for each in np.array(needs_exact, ndmin=1).tolist()]


class LegacyAutoMethod(AutoMethod):
    """The meaning of "auto" in a result that dilstat 0.1.0 saved."""

    name = "bcs or exact"
    candidates = (BCS, EXACT)
    uses_validation_likelihood = False

    def choose(self, batch: Batch) -> list[Procedure]:
        """Return BCS for each table on which it controls its size, or else EXACT."""
        return [EXACT if caveat else BCS for caveat in check_bcs_validity(batch)]


Method = Procedure | AutoMethod
DEFAULT_METHOD = AutoMethod()
METHODS: tuple[Method, ...] = (DEFAULT_METHOD, *PROCEDURES)


def run_method(
    batch: Batch, method: Method, alpha: Numbers, rng: Rng, detail: Detail
) -> ProcedureResult:
    """Test each table at its own s, with the procedure that `method` chooses for it.

    P-values are on Student's scale under a design. A table that is not testable gets the statistic
    0 and the p-value 1, because its moments fail for a reason unrelated to the index test.
    """
    is_testable, procedures, df = batch.is_testable, method.choose(batch), batch.df
    uses_restriction = [False] * len(batch)
    if batch.restriction.identifies_point:
        # Youden's index is then 0 exactly when t and r are independent, whatever s is.
        batch = replace(batch, s0=np.ones(len(batch)), s1=np.ones(len(batch)))
    elif batch.restriction.is_nonlinear:
        uses_restriction = [True] * len(batch)
    elif batch.restriction:
        # Dropping a restriction only enlarges the null, so the test remains valid.
        is_feasible = compute_youden_bounds(
            batch.shares, batch.s0, batch.s1, batch.restriction
        ).is_feasible
        is_robust = [not each.needs_feasible_restriction for each in procedures]
        uses_restriction = (is_feasible | is_robust).tolist()

    groups: dict[tuple[str, bool], list[int]] = {}
    for row, testable in enumerate(testable_flags := is_testable.tolist()):
        if testable or detail == Detail.ALL:
            groups.setdefault((procedures[row].name, uses_restriction[row]), []).append(row)
    normal_alpha = to_normal_alpha(alpha, df) if batch.design else np.zeros(len(df)) + alpha
    outputs = _UNTESTED_OUTPUTS.repeat(len(batch), axis=1)
    for (_, is_restricted), members in groups.items():
        rows = slice(None) if len(members) == len(batch) else np.array(members)
        group = batch if len(members) == len(batch) else batch.select(rows)
        if group.restriction and not is_restricted:
            group = replace(group, restriction=UNRESTRICTED)
        outputs[:, rows] = procedures[members[0]].run(group, normal_alpha[rows], rng, detail)

    if not all(testable_flags):
        outputs[::2, ~is_testable] = _UNTESTED_OUTPUTS[::2]
    pvalue = to_student_pvalue(outputs[2], df) if batch.design else outputs[2]
    return align_critical_values(ProcedureResult(outputs[0], outputs[1], pvalue), alpha)


def align_critical_values(result: ProcedureResult, alpha: Numbers) -> ProcedureResult:
    """Return `result` such that statistic > critical value exactly where p-value <= `alpha`.

    A numerical search can leave a critical value slightly on the wrong side of the statistic.
    P-values are clipped to [MIN_PVALUE, 1].
    """
    statistic, critical_value, pvalue = result
    pvalue = np.minimum(np.maximum(pvalue, MIN_PVALUE), 1.0)
    critical_value = np.where(
        pvalue <= alpha,
        np.minimum(critical_value, statistic * (1 - SAFETY_MARGIN)),
        np.maximum(critical_value, statistic),
    )
    return ProcedureResult(statistic, critical_value, pvalue)
