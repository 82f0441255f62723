"""What `DilationModel` does with `s_by`: one joint table for each classifier and group."""

from collections.abc import Hashable, Mapping
from dataclasses import replace

import pandas as pd

from dilstat.assumptions.partition import ReferenceMap, match_value
from dilstat.assumptions.reference import as_reference
from dilstat.identification.latent import MAX_DENSE_LEVELS
from dilstat.inference.differential import DifferentialFit
from dilstat.inputs.counting.two_by_two import unpack_single_keys
from dilstat.inputs.references import is_keyed_by_table, to_reference_argument
from dilstat.inputs.text import format_values, normalize_value
from dilstat.messages.errors import NotEstimableError, check_alpha, warn_user
from dilstat.messages.language import choose_by_language, format_literal
from dilstat.results.collection import ResultCollection
from dilstat.results.differential import DifferentialResults
from dilstat.tables.axes import S_BY
from dilstat.tables.joint import JointTables
from dilstat.tables.sample import Sample

MAX_VALUES = MAX_DENSE_LEVELS // 2


def resolve_reference_map(s: object, tables: JointTables) -> ReferenceMap:
    """Return the accuracy in the mapping `s` for each value of `s_by` that occurs in `tables`."""
    values: dict[int, Hashable] = {}
    for joint in tables.tables.values():
        assert joint.s_by
        codes = pd.unique(joint.s_by.codes[joint.sums["count"] > 0])
        values |= {code: joint.s_by.levels[code] for code in codes}
    column, s = joint.metadata[0].role_columns[S_BY.option], to_reference_argument(s)
    if not 0 < len(values) <= MAX_VALUES:
        raise ValueError(
            f"s_by takes from 1 to {MAX_VALUES} values, and {column!r} has {len(values)} in the "
            "usable rows. Give one value to all rows that have the same reference."
        )
    if not (isinstance(s, Mapping) and is_keyed_by_table(s)):
        raise ValueError(
            f"With s_by, s must be a {choose_by_language('dict', r='named list')} with an accuracy "
            f"for each value of {column!r}: {format_values(values.values())}."
        )
    by_key, references = {normalize_value(key): entry for key, entry in s.items()}, {}
    for value in values.values():
        if (key := match_value(value, by_key)) is None:
            raise ValueError(
                f"s has no entry for the value {format_literal(value)} of s_by ({column!r}). Its "
                f"keys are {format_values(by_key)}."
            )
        try:
            references[key] = value, as_reference(by_key[key])
        except (TypeError, ValueError) as error:
            raise type(error)(f"s for {key!r}: {error}") from None
    return ReferenceMap(column, [references[key] for key in by_key if key in references])


def build_count_frame(sample: Sample, s_by: object) -> pd.DataFrame:
    """Return the columns t, r and count of a published table, whose `s_by` must be "t"."""
    if s_by != "t":
        raise ValueError(
            f"With counts, s_by must be 't'; got {format_literal(s_by)}. For another column, pass "
            "a frame with a row for each cell, and its counts as freq_weights."
        )
    t = ["positive", "positive", "negative", "negative", "positive", "negative"]
    counts = [*sample.counts, *sample.unverified]
    frame = pd.DataFrame({"t": t, "r": [1, 0, 1, 0, None, None], "count": counts})
    return frame[frame["count"] > 0]


def split_classifiers(tables: JointTables) -> JointTables:
    """Return a table for each test and group, under the keys that `DilationModel` gives them."""
    if len(next(iter(tables.tables.values())).names) == 1:
        return tables
    by_key = {
        (
            name,
            *(key if isinstance(key, tuple) and len(tables.key_names) != 1 else (key,)),
        ): replace(joint, metadata=(joint.metadata[index],), results=(joint.results[index],))
        for index, name in enumerate(next(iter(tables.tables.values())).names)
        for key, joint in tables.tables.items()
    }
    return JointTables(unpack_single_keys(by_key), ("classifier", *tables.key_names))


def fit_differential(
    tables: JointTables, s: ReferenceMap, alpha: float
) -> DifferentialResults | ResultCollection[DifferentialResults]:
    """Return the result, or a collection. One table with no bounds raises NotEstimableError."""
    results = {
        key: DifferentialResults(DifferentialFit(joint, s, None, check_alpha(alpha)))
        for key, joint in tables.tables.items()
    }
    if tables.key_names:
        return ResultCollection(results, tables.key_names)
    if failure := results[()]._fit.failure:
        if not failure.has_bounds:
            raise NotEstimableError(failure.reason)
        warn_user(failure.reason)
    return results[()]
