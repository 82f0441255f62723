"""Validate that the level order of an ordered or value-labelled column is a ranking."""

import re
from collections.abc import Callable, Collection, Sequence
from typing import Any

from dilstat.inputs.labels.rule import LabelRule
from dilstat.inputs.labels.values import (
    INDETERMINATE_WORDS,
    ValueLabel,
    get_label_keys,
    to_canonical_key,
    to_key,
)
from dilstat.inputs.text import fold_text, format_values, is_blank, normalize_value
from dilstat.messages.language import (
    choose_by_language,
    format_arguments,
    format_column_selection,
    format_literal,
)

MAX_PRINTED_LEVELS = 30
_NUMBER = re.compile(r"(?:(?<!\w)-)?\d*\.?\d+(?:e[-+]?\d+)?")
# Value labels are free text, such as "9. Not known", so their stems are matched.
_NONRESPONSE = re.compile(
    r"\b(missing|refus|declined|invalid|indeterm|inconclus|equivocal|inadequate|no (data|resp))"
    r"|(\b(un|non|not|cannot)|n['\u2019]t)[ -]?(be )?"
    r"(know|sure|stated|specif|report|record|ask|answer|done|perform|test|examin|assess|evalu"
    r"|determ|classif|interpret|diagnos|satisfac|appli|avail)"
)
# Python and Stata sort by code point. R's locales ignore case, and punctuation or its kind.
_SORT_KEYS: tuple[Callable[[str], str], ...] = (
    str,
    fold_text,
    lambda text: re.sub(r"\W", "", fold_text(text)),
    lambda text: re.sub(r"\W", " ", fold_text(text)),
)
# Rankings that are also alphabetical, by each level's last word.
_STANDARD_SCALES = ("a b c d e f ", "i ii iii iv v ", "1 ++ +++ ++++ ")


def check_order(
    name: str,
    levels: Sequence[object],
    observed: Collection[object],
    rule: LabelRule,
    *,
    in_test: bool,
) -> None:
    """Raise if `levels` may not be ranks, and otherwise record their order in `rule`.

    `observed` holds the labels that will be ranked. Levels named in `indeterminate` are skipped.
    """
    actions = rule.get_actions(name)
    levels = [x for x in levels if not is_blank(x) and get_label_keys(x).isdisjoint(actions)]
    grades = _strip_nonresponse(levels)
    if excluded := [x for x in {*levels} - {*grades} if x in observed]:
        labels = map(normalize_value, sorted(excluded, key=str))
        option = format_arguments(indeterminate=dict.fromkeys(labels, "drop"))
        remedy = f"pass {option}" if in_test else "recode it as missing in the data"
        raise ValueError(
            f"{name!r} ranks {format_values(excluded)} at an end of its scale: "
            f"{_format_order(levels)}. If that label means no result, {remedy}. If it is a grade, "
            f"confirm the order with {_format_rank_code(name, levels)}."
        )
    if _is_alphabetical(grades):
        raise ValueError(
            f"The levels of {name!r} are in alphabetical order, which may not be their ranking: "
            f"{_format_order(grades)}. Give the order with "
            f"{format_ordering_code(name, grades[0])}. If the alphabetical order is correct, "
            f"confirm it with {_format_rank_code(name, grades)}."
        )
    rule.level_orders[name] = _format_order(grades)


def format_ordering_code(name: str, level: object = None) -> str:
    """Return code that makes the column an ordered category. `level` is one of its levels."""
    column, levels = format_column_selection(name), "<levels, lowest first>"
    factor = f"haven::as_factor({column})" if isinstance(level, ValueLabel) else column
    return choose_by_language(
        f"pandas.Categorical({column}, {levels}, ordered=True)", r=f"ordered({factor}, {levels})"
    )


def _format_rank_code(name: str, levels: Sequence[object]) -> str:
    """Return code that replaces each level with its rank, and any other value with NA."""
    column = format_column_selection(name)
    if len(levels) > MAX_PRINTED_LEVELS:
        advice = f"numbers in place of the labels of {column}"
        return choose_by_language(advice, r=f"as.numeric({column})")
    ranks = {level: rank for rank, level in enumerate(levels, 1)}
    codes = format_literal([getattr(level, "code", level) for level in levels])
    return choose_by_language(
        f"{column}.astype(object).map({ranks})", r=f"match({column}, {codes})"
    )


def _format_order(levels: Sequence[object]) -> str:
    """Return "low < middle < high", abbreviated beyond MAX_PRINTED_LEVELS."""
    texts = [str(normalize_value(level)) for level in levels]
    return " < ".join(texts if len(texts) <= MAX_PRINTED_LEVELS else [*texts[:5], "...", texts[-1]])


def _strip_nonresponse(levels: Sequence[object]) -> Sequence[object]:
    """Trim non-response labels from both ends of `levels`, or any text if they are numeric."""
    keys = list(map(to_key, levels))
    is_numeric = len(keys) > 2 and all(map(_NUMBER.fullmatch, keys[:2]))
    indices = [
        index
        for index, key in enumerate(keys)
        if (_NUMBER.search(key) if is_numeric else not _is_nonresponse(key))
    ]
    return levels[indices[0] : indices[-1] + 1] if indices else []


def _is_nonresponse(key: str) -> bool:
    """Return whether the label `key` means no result, as "refused" or "not known" do."""
    return key in INDETERMINATE_WORDS or bool(_NONRESPONSE.search(key))


def _is_alphabetical(levels: Sequence[Any]) -> bool:
    """Return whether sorting the levels as text is the only evidence for their order."""
    if len(levels) < 2 or not all(isinstance(level, str) for level in levels):
        return False
    # Two value labels are the codes of a binary variable, and an unlabelled code is a number.
    is_labelled = isinstance(levels[0], ValueLabel)
    if is_labelled and (len(levels) == 2 or any(map(_NUMBER.fullmatch, levels))):
        return False
    numbers = [list(map(float, _NUMBER.findall(to_key(level)))) for level in levels]
    suffixes = "".join(to_canonical_key(to_key(level)).split()[-1] + " " for level in levels)
    if (all(numbers) and numbers == sorted(numbers)) or suffixes == "0 1 ":
        return False
    if any(scale.startswith(suffixes) for scale in _STANDARD_SCALES):
        return False
    return any(list(levels) == sorted(levels, key=key) for key in _SORT_KEYS)
