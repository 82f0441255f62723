"""Build the rows of a systematic review from a collection of studies and its pools."""

from collections.abc import Hashable, Mapping, Sequence
from itertools import chain

import numpy as np
import pandas as pd

from dilstat.inference.dilation.fit import Fit
from dilstat.inference.pooling.pool import Pool
from dilstat.messages.language import format_arguments, format_literal
from dilstat.report import explanations, wording
from dilstat.report.rich_text import join_text
from dilstat.report.summaries.collection import ALL_STUDIES
from dilstat.report.summaries.review import Review, ReviewRow
from dilstat.results.pooled import PooledCollection, PooledResults

Pooled = PooledResults | PooledCollection


def build_review[K: Hashable, L: Hashable](
    fits: Mapping[K, Fit],
    frame: pd.DataFrame,
    key_names: tuple[str, ...],
    by: tuple[str, ...],
    *,
    pooled: Pooled | None,
    labels: Mapping[L, str] | None,
    prediction: bool,
    adjustment: str | None,
    pooling_notes: Sequence[str] = (),
) -> Review:
    """Return the studies by subgroup, each subgroup's pooled rows, and the overall pooled rows.

    `frame` has each fit's adjusted p-value and verdict. `by` names the parts of a key that form a
    subgroup, unless `pooled` has its own subgroups. `labels` renames studies and subgroups.
    """
    subgroups = pooled if isinstance(pooled, PooledCollection) else None
    by = by if subgroups is None else subgroups.key_names
    if not set(by) < set(key_names):
        raise _make_mismatch_error()
    study_key_names = [name for name in key_names if name not in by]
    labeller = _Labeller(labels)
    groups: dict[Hashable, list[ReviewRow]] = {}
    tests = zip(frame["verdict_adjusted"], frame["pvalue_adjusted"], strict=True)
    for (key, fit), test in zip(fits.items(), tests, strict=True):
        values = key if isinstance(key, tuple) and len(key_names) > 1 else (key,)
        parts = dict(zip(key_names, values, strict=True))
        group = parts[by[0]] if len(by) == 1 else tuple(parts[name] for name in by)
        label = labeller.get_label(tuple(parts[name] for name in study_key_names))
        groups.setdefault(group, []).append(ReviewRow("study", label, fit, *test))
    if subgroups is not None and set(subgroups) != set(groups):
        raise _make_mismatch_error()

    notes = list(pooling_notes)

    def build_pooled_rows(pool: Pool, studies: list[ReviewRow], subgroup: str) -> list[ReviewRow]:
        """Return the pooled row and any prediction row, and add the pool's notes to `notes`."""
        _check_pool_matches(pool, studies)
        prefix = join_text(", ", filter(None, ["Pooled", subgroup]))
        notes.extend(prefix + f": {note}" for note in explanations.list_fit_notes(pool))
        if not pool.estimates:
            return []
        test = pool.outcome.verdict, pool.outcome.pvalue
        rows = [ReviewRow("pooled", f"Pooled, {len(pool.studies)} studies", pool, *test)]
        if prediction:
            rows.append(ReviewRow("prediction", "Prediction interval", pool, *test))
        return rows

    sections = []
    for group, studies in groups.items():
        label = labeller.get_label(group) if by else ""
        rows = [] if subgroups is None else build_pooled_rows(subgroups[group]._fit, studies, label)
        sections.append((label, studies + rows))
    labeller.check_all_used()
    overall = pooled.overall if isinstance(pooled, PooledCollection) else pooled
    if overall is not None and (subgroups is None or len(groups) > 1):
        label, studies = ALL_STUDIES if by else "", list(chain(*groups.values()))
        if rows := build_pooled_rows(overall._fit, studies, label):
            sections.append((label, rows))
    differences = []
    if subgroups is not None and len(groups) > 1:
        if overall is None:
            notes.append("The subgroups are not pooled with each other.")
        if not subgroups._no_comparison_reason:
            pvalues = subgroups.test_subgroups()["pvalue"]
            differences = [(str(measure), pvalue) for measure, pvalue in pvalues.items()]
    headings = _format_heading(study_key_names), _format_heading(by)
    alpha = next(iter(fits.values())).alpha
    return Review(sections, *headings, alpha, adjustment, notes, differences)


class _Labeller:
    """Applies the user's labels to the keys of studies and subgroups, and records those keys."""

    def __init__[L: Hashable](self, labels: Mapping[L, str] | None) -> None:
        if labels is not None and not isinstance(labels, Mapping):
            raise TypeError(
                "labels must map the names of studies or subgroups to new ones; got "
                f"{format_literal(labels)}."
            )
        self._labels = {wording.format_key(old): str(new) for old, new in (labels or {}).items()}
        self._seen_names: list[str] = []

    def get_label(self, key: Hashable) -> str:
        """Return the user's label for `key`, or else the formatted key."""
        self._seen_names.append(name := wording.format_key(key))
        return self._labels.get(name, name)

    def check_all_used(self) -> None:
        """Raise ValueError if a label is for a name that `get_label` has not been given."""
        if unused := sorted(self._labels.keys() - set(self._seen_names)):
            names = [format_literal(name) for name in dict.fromkeys(self._seen_names)]
            raise ValueError(
                f"labels names {format_literal(unused[0])}, which is no study or subgroup. "
                f"They are: {wording.join_truncated(names)}."
            )


def _format_heading(key_names: Sequence[str]) -> str:
    """Join `key_names` with commas, and capitalize the first letter."""
    text = ", ".join(map(str, key_names))
    return text[:1].upper() + text[1:]


def _check_pool_matches(pool: Pool, studies: list[ReviewRow]) -> None:
    """Raise ValueError unless `pool` has the total counts, alpha and restriction of `studies`."""
    fits = [row.fit for row in studies if isinstance(row.fit, Fit)]
    counts = np.sum([fit.sample.counts for fit in fits], axis=0)
    has_same_options = (pool.alpha, pool.restriction) == (fits[0].alpha, fits[0].restriction)
    if not (has_same_options and np.array_equal(pool.counts.sum(0), counts)):
        raise _make_mismatch_error()


def _make_mismatch_error() -> ValueError:
    """Return the error for a `pooled` argument that was computed from other results."""
    return ValueError(
        "pooled must come from pool() on these same results, but it holds other studies or "
        f"another fit. Pool them again, or pass {format_arguments(pooled=False)}."
    )
