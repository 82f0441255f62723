"""Verification classes: sets of rows within which the reference result is missing at random.

The classes are the combinations of index results, if these are few and each has a verified row
(Begg and Greenes 1983). Otherwise they are the leaves of a classification tree for whether a row
is verified. A node is split where the deviance exceeds 2 log(candidate splits), the risk
inflation criterion of Foster and George (1994). The reference's results play no part.
"""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from dilstat.numerics.arrays import Array
from dilstat.sampling.records import MISSING, encode_pairs, sum_by_code

# The family-wise level of each test that results are missing by chance alone.
MISSINGNESS_ALPHA = 0.001
# Up to this many levels, each can have its own rate of verification in the likelihood.
MAX_PATTERN_LEVELS = 16


class _Split(NamedTuple):
    """The best split of a node's records by one test."""

    deviance: float = -1
    candidate_count: int = 0
    children: Array | None = None  # each record's; None if those without a result can have none


def find_verification_classes(
    results: Mapping[str, Array], counts: Array, verified_by: Array
) -> tuple[Array, str | None]:
    """Return each record's class, and the reason if the classes cannot be used.

    Classes are nested in the codes of `verified_by`; a record with no index result gets MISSING.
    `results` has each record's level by test name, and is negative for no result. `counts` has the
    shape (2, records): the verified and the unverified rows.
    """
    names = sorted(results)  # names break ties, so that the order of the tests has no effect
    tests = [results[name] for name in names]
    classes, class_count, failure_reason = np.full(len(verified_by), MISSING), 0, None
    indexed = np.flatnonzero(np.any([levels >= 0 for levels in tests], axis=0))
    nodes = [(indices, True) for indices in partition_indices(indexed, verified_by[indexed])]
    while nodes:
        indices, is_root = nodes.pop()
        node_counts = counts[:, indices]
        leaves: Array | None = None
        if is_root and node_counts[1].any():
            leaves = _find_saturated_classes([levels[indices] for levels in tests], node_counts)
        if leaves is None and node_counts.any(1).all():
            splits = [_find_split(levels[indices], node_counts) for levels in tests]
            best = int(np.argmax([split.deviance for split in splits]))
            candidate_count = sum(split.candidate_count for split in splits)
            if candidate_count and splits[best].deviance >= 2 * np.log(candidate_count):
                if (children := splits[best].children) is not None:
                    nodes += [(child, False) for child in partition_indices(indices, children)]
                    continue
                failure_reason = (
                    "Accuracy cannot be estimated, because whether a row has a reference result "
                    f"depends on {names[best]!r}, and many rows lack both. Leave out the rows that "
                    f"lack {names[best]!r}."
                )
        classes[indices] = class_count if leaves is None else class_count + leaves
        class_count += 1 if leaves is None else int(leaves.max()) + 1
    return classes, failure_reason


def compute_split_deviances(counts: Array) -> Array:
    """Return the deviance of equal rates on both sides of a cut after each level but the last.

    `counts` has the shape (2 outcomes, levels), and the result (levels - 1,).
    """
    from scipy.special import rel_entr

    below, total = counts.cumsum(1)[:, :-1], counts.sum(1, keepdims=True)
    sides = np.array([below, total - below]).clip(0)  # fractional counts may round to under 0
    expected = sides.sum(1, keepdims=True) * total / max(total.sum(), 1)
    return np.asarray(2 * rel_entr(sides, expected).sum((0, 1)).clip(0))


def compute_critical_deviance(comparison_count: int, df: int = 1) -> float:
    """Return the chi-squared critical value at MISSINGNESS_ALPHA / `comparison_count`."""
    from scipy.special import chdtri

    return float(chdtri(df, MISSINGNESS_ALPHA / max(comparison_count, 1)))


def is_systematic_gap(
    gap_rows: Array, observed_rows: Array, total_rows: Array, comparison_count: int | np.intp
) -> Array:
    """Return whether chance fails to explain that none of `gap_rows` rows is observed.

    They are among `total_rows`, of which `observed_rows` are observed. The test is Fisher's exact
    one, with Bonferroni's correction. It is True if no row at all is observed.
    """
    from scipy.special import betaln

    remaining = np.maximum(total_rows - observed_rows - gap_rows, 0)
    size = np.maximum(gap_rows, 1)
    log_pvalue = betaln(total_rows - gap_rows + 1, size) - betaln(remaining + 1, size)
    is_significant = log_pvalue < np.log(MISSINGNESS_ALPHA / max(comparison_count, 1))
    return np.asarray((gap_rows > 0) & (is_significant | (observed_rows == 0)))


def partition_indices(indices: Array, codes: Array) -> list[Array]:
    """Split `indices` into one array for each distinct value of `codes`, in ascending order."""
    order = np.argsort(codes, kind="stable")
    return np.split(indices[order], 1 + np.flatnonzero(np.diff(codes[order])))


def _find_saturated_classes(results: Sequence[Array], counts: Array) -> Array | None:
    """Return the index of each record's combination of index results, as its verification class.

    Return None if there are more than MAX_PATTERN_LEVELS combinations, one of three or more has no
    verified row, or the rows that lack a test are verified at a lower rate. `counts` has the shape
    (2, records): the verified and the unverified rows.
    """
    combinations = np.zeros(counts.shape[1], np.intp)
    for levels in results:
        if _is_less_verified(levels < 0, counts):
            return None
        combinations, distinct, _ = encode_pairs(combinations, np.maximum(levels, MISSING) + 1)
        if len(distinct) > MAX_PATTERN_LEVELS:
            return None
        # Two classes are never pooled: that would assume a test unrelated to the reference.
        if len(distinct) > 2 and not np.bincount(combinations, counts[0]).all():
            return None
    return combinations


def _is_less_verified(mask: Array, counts: Array) -> bool:
    """Return whether the records in `mask` are verified at a significantly lower rate."""
    if not mask.any():
        return False
    table = sum_by_code(mask.astype(np.intp), counts, 2)
    return bool(
        table[0, 1] * table[1, 0] < table[0, 0] * table[1, 1]
        and compute_split_deviances(table)[0] > compute_critical_deviance(1)
    )


def _find_split(levels: Array, counts: Array) -> _Split:
    """Return the threshold on one test's `levels` that best separates the verification rates.

    It maximises the binomial deviance of `counts`, the verified and unverified rows in shape
    (2, records). The records without a level are a third child.
    """
    has_level = levels >= 0
    ranks, distinct, _ = encode_pairs(levels[has_level], np.zeros(1, np.intp))
    by_level = sum_by_code(ranks, counts[:, has_level], len(distinct))
    if len(distinct) < 2 or not by_level.any(1).all():
        return _Split()
    (verified_below, unverified_below), totals = by_level.cumsum(1)[:, :-1], by_level.sum(1)
    is_candidate = (verified_below > 0) & (verified_below < totals[0])
    # A run of unverified rows at either end is a class only if chance does not explain it.
    if len(cuts := np.flatnonzero(~is_candidate)):
        below = unverified_below[cuts]
        gap_rows = np.where(verified_below[cuts] > 0, totals[1] - below, below)
        is_candidate[cuts] = is_systematic_gap(gap_rows, totals[0], totals.sum(), len(distinct) - 1)
    deviances = np.where(is_candidate, compute_split_deviances(by_level), -1)
    cut = int(deviances.argmax())
    children = (levels > distinct[cut]).astype(np.int8)
    split = _Split(deviances[cut], int(is_candidate.sum()), children)
    if has_level.all():
        return split
    # A test that is mostly run beside the reference is unlikely to have decided verification.
    is_selective = _is_less_verified(~has_level, counts)
    if is_selective and split.deviance < compute_critical_deviance(split.candidate_count):
        return _Split()
    if counts[0, ~has_level].any():
        children[~has_level] = 2
    # With n rows in all, up to sqrt(n) / 2 move a proportion by less than its standard error.
    elif is_selective and 4 * counts[1, ~has_level].sum() ** 2 > counts.sum():
        return split._replace(children=None)
    else:
        children[~has_level] = np.bincount(children[has_level], counts[1, has_level], 2).argmax()
    return split
