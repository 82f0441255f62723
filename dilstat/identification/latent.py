"""The latent table x[y, r, level], and measures as functions of it.

It holds the joint probabilities of the truth y, the reference's result r, and the level: the index
tests' results. It is stored flattened, and only its ratios matter.
"""

from collections.abc import Sequence
from dataclasses import dataclass, fields
from functools import cache
from typing import NamedTuple, Self

import numpy as np

from dilstat.identification.measures import (
    ALL_MEASURES,
    LINEAR_RATIO_DIFFERENCES,
    LINEAR_RATIOS,
    NULL_VALUES,
    RATIO_MEASURES,
    compute_measure_terms,
)
from dilstat.numerics.arrays import Array
from dilstat.numerics.tolerances import TINY

MAX_DENSE_LEVELS = 16  # of a table whose latent cells are the solver's unknowns
MAX_RATIO_DIFFERENCE = 1e9  # a difference of two ratios beyond it counts as infinite


class CellCoordinates(NamedTuple):
    """The indices (y, r, level) of the flattened latent cells, each of shape (cells,)."""

    truth: Array
    reference: Array
    level: Array


@cache
def get_cell_coordinates(level_count: int) -> CellCoordinates:
    """Return the coordinates of the 4 * `level_count` latent cells."""
    return CellCoordinates(*np.indices((2, 2, level_count)).reshape(3, -1))


@dataclass(frozen=True, eq=False)
class Targets:
    """Functions of the latent table to minimise. Every array has one row per target.

    A measure has two targets: itself for its lower limit, and for its upper limit its negative or,
    if it is a ratio with no greatest value, its reciprocal.
    """

    minimum: Array  # the minimum over all latent tables
    is_reciprocal: Array
    is_quasilinear: Array  # whether it is one ratio of linear forms, so has no second minimum
    # (targets, terms, 3, cells, cells): a target is a sum of terms x'Ax / sqrt(x'Bx x'Cx), and
    # these are the symmetric A, B and C
    matrices: Array

    def __len__(self) -> int:
        return len(self.minimum)

    @property
    def has_ratio_difference(self) -> bool:
        """Whether any target is a difference of ratios, which trimming does not minimise."""
        return bool((self.minimum == -MAX_RATIO_DIFFERENCE).any())

    def take(self, indices: Array) -> Targets:
        """Return the targets at `indices`."""
        return Targets(*(getattr(self, field.name)[indices] for field in fields(self)))

    def evaluate(self, index: int, x: Array) -> tuple[Array, Array]:
        """Return one target's values and gradients at latent tables of shape (tables, cells)."""
        values, gradients = evaluate_targets(self.matrices[index, None], x[None])
        return values[0], gradients[0]

    def evaluate_classes(self, indices: Array, classes: Array) -> tuple[Array, Array]:
        """Return the value and gradient of each row's target, which must not depend on r.

        `classes` is P(y, level). It has the shape (rows, 2, levels), and so have the gradients.
        """
        values, gradients = np.empty(len(classes)), np.empty(classes.shape)
        x = classes.repeat(2, axis=1).reshape(len(classes), -1) / 2
        for index in np.unique(indices).tolist():
            rows = indices == index
            values[rows], gradient = self.evaluate(index, x[rows])
            gradients[rows] = gradient.reshape(-1, 4, classes.shape[2])[:, ::2]
        return values, gradients

    def compute_case_costs(self, indices: Array, classes: Array) -> Array:
        """Return values, (rows, levels), in the order of each target's increase per added case.

        The arguments are as in `evaluate_classes`.
        """
        gradients = self.evaluate_classes(indices, classes)[1]
        return np.asarray(gradients[:, 1] - gradients[:, 0])

    def convert_limits(self, values: Array) -> Array:
        """Convert the targets' values to their measures' (lower, upper) limits, or back.

        Both have the shape (..., measures, 2).
        """
        limits, upper = values.astype(float), values[..., 1]
        with np.errstate(divide="ignore"):
            limits[..., 1] = np.where(self.is_reciprocal[1::2], 1 / upper, 0 - upper)
        return limits


@dataclass(frozen=True, eq=False)
class RankTargets(Targets):
    """A measure of one score, or its difference between two, for the linearised solver only.

    `matrices` is empty, and a subclass implements `evaluate_classes`.
    """

    signs: Array  # 1 for the measure, and -1 for its negative
    ranks: tuple[Array, ...]  # by score: its rank at each level

    @classmethod
    def from_ranks(cls, *ranks: Array) -> Self:
        """Return the two targets of one score's measure, or of the first's minus the second's."""
        minimum, flags = np.array([1.0 - len(ranks), -1.0]), np.zeros(2, bool)
        return cls(minimum, flags, flags, np.empty((2, 0)), np.array([1.0, -1.0]), ranks)

    def take(self, indices: Array) -> Self:
        """Return the targets at `indices`."""
        arrays = (getattr(self, field.name)[indices] for field in fields(self)[:-1])
        return type(self)(*arrays, ranks=self.ranks)  # type: ignore[misc]


class AucTargets(RankTargets):
    """The AUC targets of scores with more than MAX_DENSE_LEVELS levels."""

    def evaluate_classes(self, indices: Array, classes: Array) -> tuple[Array, Array]:
        """Return each row's signed AUC, and its gradient in `classes`, from midranks."""
        totals = classes.sum(2, keepdims=True)
        classes, signs = classes / totals, self.signs[indices]
        below = compute_midrank_contrast(classes, self.ranks)
        auc = np.vecdot(classes[:, 1], below[:, 0])
        # A case outranks the non-cases below it, and a non-case is outranked by the cases above it.
        gradients = np.empty(classes.shape)
        np.subtract((len(self.ranks) == 1) - auc[:, None], below[:, 1], out=gradients[:, 0])
        np.subtract(below[:, 0], auc[:, None], out=gradients[:, 1])
        gradients *= signs[:, None, None] / totals
        return signs * auc, gradients

    def compute_case_costs(self, indices: Array, classes: Array) -> Array:
        """Return each level's signed midrank among all rows, of shape (rows, levels)."""
        midranks = compute_midrank_contrast(classes.sum(1), self.ranks)
        return np.asarray(midranks * self.signs[indices, None])


def compute_midrank_contrast(mass: Array, ranks: tuple[Array, ...]) -> Array:
    """Return `compute_midranks` for one score's `ranks`, or the first's minus the second's."""
    midranks = compute_midranks(mass, ranks[0])
    if len(ranks) == 2:
        midranks -= compute_midranks(mass, ranks[1])
    return midranks


def compute_midranks(mass: Array, ranks: Array) -> Array:
    """Return the `mass`, shape (..., levels), that ranks below each level, with half of ties."""
    rows = mass.reshape(-1, len(ranks))
    by_rank = np.reshape([np.bincount(ranks, row) for row in rows], (*mass.shape[:-1], -1))
    return np.asarray((by_rank.cumsum(-1) - by_rank / 2).take(ranks, -1))


def evaluate_targets(matrices: Array, x: Array) -> tuple[Array, Array]:
    """Return the values and gradients of each row of `matrices` at its own latent tables.

    `x` has the shape (rows, tables, cells), and so have the gradients.
    """
    rows, cell_count = x.shape[:2], x.shape[2]
    products = (x @ matrices.reshape(len(x), -1, cell_count).mT).reshape(*rows, -1, cell_count)
    forms = np.matvec(products, x).reshape(*rows, -1, 3) + TINY**0.5
    scale = 1 / np.sqrt(abs(forms[..., 1] * forms[..., 2]))
    terms = forms[..., 0] * scale
    weights = -terms[..., None] / forms
    weights[..., 0] = 2 * scale
    return terms.sum(2), np.vecmat(weights.reshape(*rows, -1), products)


def stack_targets(parts: Sequence[Targets]) -> Targets:
    """Return the targets of all `parts`, concatenated in order."""
    names = [field.name for field in fields(Targets)]
    return Targets(*(np.concatenate([getattr(part, name) for part in parts]) for name in names))


@cache
def build_measure_targets(measures: tuple[str, ...], *tests: tuple[int, ...]) -> Targets:
    """Return the targets of one test's measures, or of the first test's minus the second's.

    A test is its result, 0 or 1, in each latent cell.
    """
    y, parts = get_cell_coordinates(len(tests[0]) // 4).truth, []
    confusion = np.array(
        [[t * y, t * (1 - y), (1 - t) * y, (1 - t) * (1 - y)] for t in np.array(tests)]
    )
    for name in measures:
        matrices = confusion[:, None].mT @ compute_measure_matrices()[name] @ confusion[:, None]
        minimum = -1.0 if NULL_VALUES.get(name) == 0 else 0.0
        is_quasilinear = name in (LINEAR_RATIOS if len(tests) == 1 else LINEAR_RATIO_DIFFERENCES)
        parts.append(
            _build_limit_targets(matrices, minimum, name in RATIO_MEASURES, is_quasilinear)
        )
    return stack_targets(parts)


def build_test_targets(measures: tuple[str, ...]) -> Targets:
    """Return the targets of the index test's measures, where its result is the level."""
    return build_measure_targets(measures, tuple(get_cell_coordinates(2).level.tolist()))


@cache
def build_covariance_targets() -> Targets:
    """Return the targets of the covariance of the index test with the truth.

    It has the sign of Youden's index, and stays smooth at a prevalence of 0 or 1.
    """
    youden, accuracy = (build_test_targets((name,)).matrices[0] for name in ("youden", "accuracy"))
    return _build_limit_targets(np.hstack([youden[:, :1], accuracy[:, 1:]]), -1.0, False, False)


def build_auc_targets(*ranks: Array) -> Targets:
    """Return the targets of one score's AUC, or of the first's minus the second's.

    A score is its rank at each level. The AUC is P(a case outranks a non-case) + P(they tie) / 2.
    """
    if len(ranks[0]) > MAX_DENSE_LEVELS:
        return AucTargets.from_ranks(*ranks)
    y, _, level = get_cell_coordinates(len(ranks[0]))
    pairs = np.outer(y, 1 - y) / 2
    concordant = [pairs * (np.sign(rank[level, None] - rank[level]) + 1) / 2 for rank in ranks]
    matrices = np.array([[numerator, pairs, pairs] for numerator in concordant])
    return _build_limit_targets(matrices + matrices.mT, 0.0, is_ratio=False, is_quasilinear=False)


def _build_limit_targets(
    matrices: Array, minimum: float, is_ratio: bool, is_quasilinear: bool
) -> Targets:
    """Return the two targets whose minima give the lower and the upper limit of one measure.

    `matrices`, of shape (tests, 3, cells, cells), has the measure's quadratic forms for one test,
    or for two whose difference is taken. `minimum` is the measure's lowest possible value. If
    `is_ratio`, the second target is its reciprocal, and otherwise its negative.
    """
    negation = np.array([-1.0, 1.0, 1.0])[:, None, None]
    minima = [minimum, 0.0 if is_ratio else -1.0]
    if len(matrices) == 2:
        minima, is_ratio = [-MAX_RATIO_DIFFERENCE if is_ratio else minimum - 1] * 2, False
        matrices = np.array([matrices[0], matrices[1] * negation])
    upper = matrices[:, [1, 0, 0]] if is_ratio else matrices * negation
    return Targets(
        np.array(minima),
        np.array([False, is_ratio]),
        np.full(2, is_quasilinear),
        np.array([matrices, upper]),
    )


@cache
def compute_measure_matrices() -> dict[str, Array]:
    """Return, by measure, the matrices of `compute_measure_terms`, in shape (3, 4, 4).

    They follow from the polarisation identity: A[i, j] = (q(e_i + e_j) - q(e_i - e_j)) / 4.
    """
    basis = np.eye(4)[:, :, None]
    sums, differences = (compute_measure_terms(*(basis + sign * basis.mT)) for sign in (1, -1))
    return dict(zip(ALL_MEASURES, (sums - differences) / 4, strict=True))
