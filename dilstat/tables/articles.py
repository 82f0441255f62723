"""Identify the article that each table comes from, so that a pool can detect repeated articles."""

import re
from collections import defaultdict
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from dilstat.tables.sample import KeyedTables

ROW_NAMES = "row names"  # the column name of a frame's unnamed index

# Header patterns apply to the lowercase letters of a header: "Author (year)" is authoryear.
_ARTICLE_HEADER = re.compile(
    r"(first|lead|st)?(authors?|study|studlab|article|paper|publication|citation|trial|(sur)?names?)"
    r"(id|no|number|names?|label|authors?)?((and)?year)?"
)
_YEAR_HEADER = re.compile(r"(pub|publication|study)?(year|yr)(ofpublication|published)?")
_YEAR = re.compile(r"(?<!\d)(19|20)\d\d[a-z]?(?![^\W_])")
_AUTHOR_AND_YEAR = re.compile(rf"[^\W\d_].*?{_YEAR.pattern}\)?")
_QUALIFIER = re.compile(r"(?<=\S)\s*\([^()]*\)$")
_REPEAT_SUFFIX = re.compile(r" \(\d{1,3}\)$")
# R makes row names unique as Ames.1 or, beside Ames, as Ames1.
_ROW_NAME_SUFFIX = re.compile(r"\.+\d{1,3}$")
_RBIND_SUFFIX = re.compile(r"((?<=\D)|(?<=\D\d{4}))\d{1,2}$")

type Columns = Mapping[str, Sequence[str]]  # text by column name, with "" for a blank cell
type Articles = dict[str, str]  # one table's article, according to each column that may name it


class StudyMetadata(NamedTuple):
    """What pooling needs from a sheet's row, other than its counts."""

    articles: Articles
    failure_reason: str | None = None  # why the counts are invalid
    columns: Mapping[str, Hashable] | None = None  # the row's other cells, with "" for a blank


@dataclass(frozen=True)
class StudyTables(KeyedTables):
    """The tables of a sheet of studies, with each one's metadata by key."""

    study_metadata: Mapping[Hashable, StudyMetadata] = field(default_factory=dict)


def find_article_columns(columns: Columns) -> list[str]:
    """Return the columns whose headers name articles. "Study year" does if it has names too."""
    return [
        name
        for name, values in columns.items()
        if _is_header_match(_ARTICLE_HEADER, name)
        and (not is_year_header(name) or any(map(_AUTHOR_AND_YEAR.search, values)))
    ]


def is_year_header(header: object) -> bool:
    """Return whether `header` names a column of publication years."""
    return _is_header_match(_YEAR_HEADER, header)


def _is_header_match(pattern: re.Pattern[str], header: object) -> bool:
    """Return whether `pattern` matches the lowercase letters of `header` in full."""
    return bool(pattern.fullmatch(re.sub(r"[\W\d_]", "", str(header).casefold())))


def identify_sheet_articles(columns: Columns, names: Sequence[str]) -> list[Articles]:
    """Return each row's article according to each column in `names`. `columns` give the years."""
    stems = {name: _strip_qualifiers(name, columns[name]) for name in names}
    return _format_article_labels(columns, stems)


def identify_key_articles(columns: Columns, by: Sequence[str]) -> list[Articles]:
    """Return each key's article: its parts with an article's header, else its first not in `by`."""
    names = find_article_columns(columns) or [n for n in columns if n not in by][:1]
    return _format_article_labels(
        columns, {n: _strip_suffix(_REPEAT_SUFFIX, columns[n]) for n in names}
    )


def _strip_suffix(suffix: re.Pattern[str], values: Sequence[str]) -> list[str]:
    """Remove `suffix` from each value whose stem is itself among `values`."""
    stems = set(values) - {""}
    return [stem if (stem := suffix.sub("", value)) in stems else value for value in values]


def _strip_qualifiers(name: str, values: Sequence[str]) -> list[str]:
    """Return the `values` of the column `name` without the suffixes that mark parts of an article.

    "Ames 2001 adults" becomes "Ames 2001", and "Ames (adults)" becomes "Ames".
    """
    if name == ROW_NAMES:
        values = _strip_suffix(_RBIND_SUFFIX, [_ROW_NAME_SUFFIX.sub("", text) for text in values])
    elif not find_article_columns({name: values}):
        return _strip_suffix(_REPEAT_SUFFIX, values)
    return [
        text[: match.end()]
        if (match := _AUTHOR_AND_YEAR.search(text))
        else _QUALIFIER.sub("", text)
        for text in values
    ]


def _find_years(columns: Columns, article_columns: Sequence[str]) -> list[str]:
    """Return each row's year: that within an article's name, else that in a column of its own."""
    candidates = []
    for name in sorted(columns, key=lambda name: (name not in article_columns, name.casefold())):
        is_name = name in article_columns
        find = _YEAR.search if is_name or is_year_header(name) else _YEAR.fullmatch
        # A bare number under an article's header is an identifier, such as study 2001.
        matches = (None if is_name and text.isdigit() else find(text) for text in columns[name])
        candidates.append([match[0] if match else "" for match in matches])
    return [next(filter(None, row), "") for row in zip(*candidates, strict=True)]


def _format_article_labels(columns: Columns, stems: Columns) -> list[Articles]:
    """Return each row's article label by column of `stems`, with the years found in `columns`."""
    article_columns = find_article_columns(columns)
    years = _find_years(columns, article_columns)
    articles: list[Articles] = [{} for _ in years]
    for name in sorted(stems, key=str.casefold):
        # A site that is sampled in two years may have the same participants in both.
        is_dated = name in article_columns or name == ROW_NAMES
        labels = _format_column_labels(stems[name], years if is_dated else [""] * len(years))
        for row, label in zip(articles, labels, strict=True):
            if label:
                row[name] = label
    return articles


def _format_column_labels(stems: Sequence[str], years: Sequence[str]) -> list[str]:
    """Return each row's article label: its author in `stems`, with the year if there are several.

    Spellings that differ only in case, punctuation or "et al" get the first one's label.
    """
    spellings: dict[str, str] = {}
    years_by_author = defaultdict(set)
    rows = [("", "")]
    for stem, year in zip(stems, years, strict=True):
        if stem:
            normalized = " ".join(re.sub(r"\bet al\b|[.,()]", " ", stem.casefold()).split())
            rows.append((spellings.setdefault(normalized, stem), year))
        else:  # a merged cell continues the one above
            rows.append((rows[-1][0], year or rows[-1][1]))
        years_by_author[rows[-1][0]].add(rows[-1][1])
    # A row with no year may belong to any of its author's articles.
    dated_authors = {
        author
        for author, values in years_by_author.items()
        if author and len(values) > 1 and "" not in values and not _YEAR.search(author)
    }
    return [f"{author} {year}" if author in dated_authors else author for author, year in rows[1:]]
