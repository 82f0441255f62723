"""The confidence limit of a macro average: the profile likelihood of its linearised bound."""

import numpy as np

from dilstat.identification.macro import ConfusionCells, MacroBound
from dilstat.inference.constants import PSEUDO_COUNT
from dilstat.numerics.arrays import Array
from dilstat.numerics.distributions import to_student_quantile, to_z_score
from dilstat.numerics.tolerances import SAFETY_MARGIN, TINY
from dilstat.tables.joint import JointCounts


def compute_cell_scores(
    cells: ConfusionCells, bound: MacroBound, weight: float, sign: int, has_budget: bool
) -> tuple[Array, float]:
    """Return the derivative of `sign` times the bound in each cell's mass, and their maximum.

    The maximum is over the empty cells too. By the envelope theorem, a new row either keeps its
    label, or is relabelled at the price of the best remaining use of the budget. `weight` is the
    measure's entry of PREDICTION_WEIGHTS.
    """
    denominators = bound.denominators * cells.class_count
    losses = np.append(bound.class_values / denominators, 0)  # from one more row in a class
    gains = np.append((1 + weight) / denominators, 0)  # from one more true positive
    rows, is_correct = cells.predicted, cells.predicted == cells.labels
    scores = sign * (is_correct * gains[rows] - weight * losses[rows] - losses[cells.labels])
    # By prediction: the score of the label that moves the bound outward most.
    if sign > 0:
        best = gains - (1 + weight) * losses
    else:
        second, first = np.sort(losses)[-2:]
        best = weight * losses + np.where(losses == first, second, first)
    if has_budget:
        price = np.max(best[rows] - scores, where=bound.remaining > SAFETY_MARGIN, initial=0)
        scores = np.maximum(scores, best[rows] - price)
    mean = np.average(scores, weights=cells.masses)
    return scores - mean, float(max(best.max(), scores.max()) - mean)


def compute_margin(
    joint: JointCounts, labels: Array, scores: Array, max_score: float, alpha: float
) -> float:
    """Return the distance from a bound to its limit, from its centred `scores` in each entry.

    An entry with the effective count n and the row score u is tilted to n / (1 - t u), until the
    deviance reaches its critical value. As for every interval, the outcome with `max_score` gains
    a pseudo-observation, and a design scales the critical value.
    """
    from scipy.optimize import brentq

    sums, scale = joint.sums, joint.sums["count"].sum() / joint.weights.sum()
    squares = sums.get("squares", sums["count"])
    counts, row_scores = joint.weights**2 / squares, scores * scale * squares / joint.weights
    max_weight = scale * sums.get("cubes", squares).sum() / squares.sum()
    effect, z = 1.0, to_z_score(alpha / 2)
    if (summary := joint.unit_summary) and (variance := counts @ row_scores**2) > TINY:
        effect = _compute_design_variance(joint, labels, scores * scale) / variance
        z = to_student_quantile(z, np.array(summary.effective_df))
    if (extreme := max(max_score * max_weight, row_scores.max())) < TINY**0.5:
        return 0.0
    counts = np.append(counts, PSEUDO_COUNT * max(effect, 1))
    ratios = np.append(row_scores / extreme, 1)

    def tilt_counts(log_factor: float) -> Array:
        """Return each count's factor, given the logarithm of that of the extreme outcome."""
        return np.asarray(1 / (1 - ratios + ratios * np.exp(-log_factor)))

    def compute_excess(log_factor: float) -> float:
        factors = tilt_counts(log_factor)
        return float(2 * counts @ (factors - 1 - np.log(factors)) - effect * z**2)

    log_factor = brentq(compute_excess, 0, -np.log(TINY) / 2)
    return float(extreme * counts @ (ratios * tilt_counts(log_factor)))


def _compute_design_variance(joint: JointCounts, labels: Array, scores: Array) -> float:
    """Return the design's variance of the weighted total of `scores`, which has one per entry.

    As in a jackknife, a cluster with the share h of a class has those scores divided by 1 - h.
    """
    assert joint.blocks
    weights, size = joint.weights, len(scores)
    if joint.blocks.clusters is not None:
        clusters = joint.blocks.clusters[joint.blocks.entry_blocks]
        pairs = np.unique(clusters * (labels.max() + 1) + labels, return_inverse=True)[1]
        remaining = 1 - np.bincount(pairs, weights)[pairs] / np.bincount(labels, weights)[labels]
        scores = scores / np.where(remaining < SAFETY_MARGIN, 1, remaining)
    estimator = joint.build_estimator(joint.get_entries(np.arange(size)), size)
    gradient = np.tile(scores, 2)[None] * weights.sum()
    return float(estimator.compute_variances(gradient)[0])
