"""From a collection to its pools: which tables go together, and whether they are independent."""

from collections import Counter, defaultdict
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

import pandas as pd

from dilstat.assumptions.mixture import combine_references
from dilstat.assumptions.reference import Reference, as_reference
from dilstat.fitting import fit_pool
from dilstat.inference.dilation.fit import FitSpecification
from dilstat.inference.pooling.design import StudyDesign, list_formula_columns
from dilstat.inference.pooling.pool import Pool
from dilstat.messages.errors import NotEstimableError, check_choice
from dilstat.messages.language import format_arguments
from dilstat.report import wording
from dilstat.results.base import Subject
from dilstat.results.collection import Key
from dilstat.results.pooled import PooledCollection, PooledResults
from dilstat.tables.articles import (
    Articles,
    StudyMetadata,
    find_article_columns,
    identify_key_articles,
)
from dilstat.tables.sample import Sample

REPEATS = ("separate", "sum")


class _Study(NamedTuple):
    """One table of a collection, with what identifies its source."""

    label: str
    articles: Articles
    test: Hashable  # which index test or threshold it judges
    table: FitSpecification
    columns: Mapping[str, Hashable]  # the parts of its key, and its sheet's other cells


class NotPoolableError(ValueError):
    """These tables cannot be pooled as asked, though parts of them may be."""


def pool_collection(
    tables: Mapping[Key, FitSpecification],
    key_names: tuple[str, ...],
    subgroups: tuple[str, ...],
    metadata: Mapping[Key, StudyMetadata],
    *,
    by: str | Sequence[str] | None,
    s: object,
    repeats: str | None,
    invalid: str,
    covariates: str | None,
    has_thresholds: bool,
) -> PooledResults | PooledCollection:
    """Return `DilationCollection.pool` of `tables`. `subgroups` is the default of `by`."""
    names = _select_subgroup_names(subgroups if by is None else by, key_names)
    if covariates is not None and names:
        if by is not None:
            raise ValueError(
                "covariates cannot be combined with by. Add the subgroups to covariates, or "
                "select one subgroup and pool that."
            )
        names = ()
    repeats = None if repeats is None else check_choice("repeats", repeats, REPEATS)
    reference = None if s is None else as_reference(s)
    if check_choice("invalid", invalid, ("raise", "drop")) == "raise":
        _check_counts({key: metadata[key].failure_reason for key in tables if key in metadata})
    groups = _group_studies(
        tables, key_names, names, subgroups, metadata, has_thresholds=has_thresholds
    )
    if not names:
        pool = _fit_pool(groups[()], reference, repeats, covariates)
        if not pool.estimates:
            raise NotEstimableError(pool.outcome.reason)
        return PooledResults(pool)

    pools = {}
    for key, studies in groups.items():
        try:
            pools[key if len(names) > 1 else key[0]] = PooledResults(
                _fit_pool(studies, reference, repeats)
            )
        except NotPoolableError as error:
            raise ValueError(f"In {wording.format_key(key)}: {error}") from None
    all_studies = [study for studies in groups.values() for study in studies]
    overall = no_overall_reason = overlap_reason = None
    try:
        _check_independent(all_studies, repeats)
    except NotPoolableError as error:
        overlap_reason = str(error)
    try:
        pool = _fit_pool(all_studies, reference, repeats)
        overall = PooledResults(pool) if pool.estimates else None
        no_overall_reason = None if pool.estimates else pool.outcome.reason
    except NotPoolableError as error:
        no_overall_reason = str(error)
    return PooledCollection(
        pools,
        names,
        overall=overall,
        _no_overall_reason=no_overall_reason,
        _overlap_reason=overlap_reason,
    )


def _select_subgroup_names(by: str | Sequence[str], key_names: tuple[str, ...]) -> tuple[str, ...]:
    """Return the distinct names in `by`, which must be some of `key_names` but not all."""
    remedy = (
        f"Name a sheet's column, or subgroups in the model, as in {format_arguments(by='setting')}."
    )
    values = by if pd.api.types.is_list_like(by) else [by]
    try:
        names = tuple(dict.fromkeys(check_choice("by", name, key_names) for name in values))
    except ValueError as error:
        raise ValueError(f"{error} {remedy}") from None
    if len(names) == len(key_names):
        raise ValueError(
            f"by names every part of the key ({', '.join(key_names)}), so each pool would hold one "
            f"table. {remedy}"
        )
    return names


def _check_counts(problems: Mapping[Key, str | None]) -> None:
    """Raise ValueError if any study has a problem with its counts."""
    reasons = [
        f"{wording.format_key(key)}: {problem.removesuffix('.')}"
        for key, problem in problems.items()
        if problem
    ]
    if reasons:
        raise ValueError(
            f"Cannot pool studies with invalid counts ({wording.join_truncated(reasons)}). Correct "
            f"the counts, or pass {format_arguments(invalid='drop')} to pool without those studies."
        )


def _group_studies(
    tables: Mapping[Key, FitSpecification],
    key_names: tuple[str, ...],
    by: tuple[str, ...],
    subgroups: tuple[str, ...],
    metadata: Mapping[Key, StudyMetadata],
    *,
    has_thresholds: bool,
) -> dict[Subject, list[_Study]]:
    """Return the tables as studies, grouped by the parts of their keys that `by` names."""
    keys = [
        dict(zip(key_names, key if len(key_names) > 1 else [key], strict=True)) for key in tables
    ]
    # A threshold, or a classifier's name, leads the key and is no part of a study's name.
    has_test_part = has_thresholds or all(
        key[key_names[0]] == table.origin.index_name
        for key, table in zip(keys, tables.values(), strict=True)
    )
    parts = {
        name: [wording.format_key(key[name]) for key in keys]
        for name in key_names[has_test_part:]
        if name not in subgroups
    }
    # A sheet's metadata covers its names, unless they have several parts and none names an article.
    has_articles = metadata and (len(parts) == 1 or find_article_columns(parts))
    key_articles = identify_key_articles(parts, by) if parts and not has_articles else None
    groups: dict[Subject, list[_Study]] = {}
    for index, (full_key, key) in enumerate(zip(tables, keys, strict=True)):
        articles = key_articles[index] if key_articles else {}
        if metadata:
            articles = metadata[full_key].articles | articles
        study = _Study(
            wording.format_key(full_key),
            articles,
            has_test_part and key[key_names[0]],
            tables[full_key],
            {**((metadata and metadata[full_key].columns) or {}), **key},
        )
        groups.setdefault(tuple(key[name] for name in by), []).append(study)
    return groups


def _find_repeats(studies: Sequence[_Study]) -> dict[str, list[str]]:
    """Return the articles that have several non-empty tables, by the column that names them."""
    counts = Counter(
        item for study in studies if study.table.sample.nobs for item in study.articles.items()
    )
    repeats = defaultdict(list)
    for (column, article), count in counts.items():
        if count > 1:
            repeats[column].append(article)
    return dict(repeats)


def _check_independent(studies: Sequence[_Study], repeats: str | None) -> None:
    """Raise NotPoolableError if tables may share rows, as several tests or one article's do."""
    if len({study.test for study in studies}) > 1:
        raise NotPoolableError(
            "These tables judge several tests or thresholds on the same rows, so they are not "
            "independent studies. Pool one at a time over sites: name its part of the key in by=."
        )
    if not repeats and (repeated := _find_repeats(studies)):
        sources = " or from ".join(
            f"{wording.join_truncated(articles)} (going by {column!r})"
            for column, articles in repeated.items()
        )
        raise NotPoolableError(
            f"More than one table comes from {sources}. A blank name counts as the one above it. "
            "If the tables have the same participants, keep one. If they are parts of one study, "
            f"pass {format_arguments(repeats='sum')}; if they are separate studies, "
            f"{format_arguments(repeats='separate')}."
        )


def _build_design(
    studies: Mapping[str, Sequence[_Study]], s: Reference | None, formula: str | None
) -> StudyDesign:
    """Return the design of `studies`, which has the tables that are summed under each label."""
    for label, tables in studies.items():
        if s is None and len({study.table.s for study in tables}) > 1:
            raise NotPoolableError(
                f"The tables of {label} differ in s, so they cannot be added up. Pass "
                f"{format_arguments(repeats='separate')} if they are separate studies."
            )
    references = [s or tables[0].table.s for tables in studies.values()]
    if len(set(references)) > 1 and (
        other := next((x for x in references if not x.is_plain), None)
    ):
        raise NotPoolableError(
            "Studies whose references differ need values or ranges of sensitivity and specificity; "
            f"got {other}. Give each study ranges, or make each reference a subgroup with by=."
        )
    if formula is None or not studies:
        return StudyDesign(references)
    names = list_formula_columns(formula, list(next(iter(studies.values()))[0].columns))
    return StudyDesign(
        references, formula, {name: _read_covariate(studies, name) for name in names}
    )


def _read_covariate(studies: Mapping[str, Sequence[_Study]], name: str) -> tuple[Hashable, ...]:
    """Return each study's value in the column `name`. They must be all numbers or all text."""
    cells = {label: {x.columns[name] for x in tables} for label, tables in studies.items()}
    if invalid := [label for label, values in cells.items() if len(values) > 1 or "" in values]:
        raise ValueError(
            f"The covariate {name!r} is blank, or has several values, for "
            f"{wording.join_truncated(invalid)}. Give each study one value, or leave it out."
        )
    values = tuple(value for (value,) in cells.values())
    texts = [value for value in values if not isinstance(value, int | float)]
    if texts and not all(isinstance(value, str) for value in values):
        raise ValueError(
            f"The covariate {name!r} must be all numbers or all text; got {texts[0]!r} among "
            f"{len(values) - len(texts)} numbers. Convert the column, or leave those studies out."
        )
    return values


def _fit_pool(
    studies: Sequence[_Study], s: Reference | None, repeats: str | None, formula: str | None = None
) -> Pool:
    """Return the pool of the non-empty `studies`, under `s` or else each study's own s."""
    _check_independent(studies, repeats)
    empty_labels = [study.label for study in studies if not study.table.sample.nobs]
    usable = [study for study in studies if study.table.sample.nobs]
    for study in usable:
        _check_binomial(study)
    notes = [f"Left out, with no usable counts: {wording.join_truncated(empty_labels)}."] * bool(
        empty_labels
    )
    if len({study.label for study in usable}) < len(usable):
        raise NotPoolableError("Two studies' keys print alike. Give them different names.")
    groups = _group_by_article(usable) if repeats == "sum" else {x.label: [x] for x in usable}
    if _find_repeats(usable):
        action = "added together" if repeats == "sum" else "taken as independent studies"
        notes.append(f"Tables from one source are {action}.")
    samples = {label: _sum_tables(tables) for label, tables in groups.items()}
    design, first = _build_design(groups, s, formula), studies[0].table
    s = combine_references(design.references or [s or first.s])
    has_design = design.formula or len(set(design.references)) > 1
    return fit_pool(samples, s, first.options, notes, design if has_design else None)


def _check_binomial(study: _Study) -> None:
    """Raise NotPoolableError if the study has a survey design, or rows that lack a result."""
    sample = study.table.sample
    if sample.survey_design:
        raise NotPoolableError(
            f"{study.label} has weights, clusters or strata, so its counts are not binomial and "
            "cannot be pooled. Fit all the rows as one table, with the study as a cluster."
        )
    if sample.incomplete_count:
        raise NotPoolableError(
            f"{study.label} has rows that lack a result, so its counts are not binomial and cannot "
            "be pooled. Leave that study out. If results are missing wholly at random, leave out "
            f"the unverified counts instead, or for rows pass {format_arguments(missing='drop')}."
        )


def _group_by_article(studies: Sequence[_Study]) -> dict[str, list[_Study]]:
    """Return each article's tables."""
    labels = {
        column: [study.articles.get(column, study.label) for study in studies]
        for column in _find_repeats(studies)
    }
    if len({tuple(pd.Series(names).factorize()[0]) for names in labels.values()}) > 1:
        columns = " and ".join(map(repr, labels))
        raise NotPoolableError(
            f"{format_arguments(repeats='sum')} is ambiguous: {columns} group the tables "
            "differently. Keep in the frame only the one that identifies a study."
        )
    articles = next(iter(labels.values()), [study.label for study in studies])
    groups = defaultdict(list)
    for study, article in zip(studies, articles, strict=True):
        groups[article].append(study)
    return groups


def _sum_tables(studies: Sequence[_Study]) -> Sample:
    """Return the sample of the summed counts of `studies`, with the last given prevalence."""
    samples = [study.table.sample for study in studies]
    counts = tuple(map(sum, zip(*(sample.counts for sample in samples), strict=True)))
    prevalence = next((x.prevalence for x in reversed(samples) if x.prevalence), None)
    return replace(samples[-1], counts=counts, prevalence=prevalence)
