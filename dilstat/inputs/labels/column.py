"""Split the labels of one column into a positive and a negative class, or explain the failure."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import NamedTuple

from dilstat.inputs.labels.values import (
    BINARY_KEYS,
    CASE_INSENSITIVE_WORDS,
    INDETERMINATE_WORDS,
    NEGATIVE_KEY,
    NEGATIVE_WORDS,
    POSITIVE_KEY,
    ValueLabel,
    map_canonical_keys,
    parse_number,
    to_canonical_key,
    to_key,
)
from dilstat.inputs.text import format_row_count, format_values, join_items, normalize_value
from dilstat.messages.language import (
    PLACEHOLDER,
    choose_by_language,
    format_arguments,
    format_column_selection,
    format_formula_term,
    format_literal,
)

MAX_GRADES = 12  # a column with more distinct numbers is a score


class NotBinaryError(ValueError):
    """A column that must be a binary test holds grades or scores."""


class NamedLabels(NamedTuple):
    """The labels that the options `positive` and `negative` name for a column, by key."""

    positive: Mapping[str, object] = {}
    negative: Mapping[str, object] = {}
    rest: bool = False  # negative="rest": every label that is not positive is negative


class LabelColumn:
    """The labels of one column that must each be positive or negative, by key."""

    def __init__(self, name: str, values: Iterable[tuple[object, float]]) -> None:
        """`values` are pairs of a label and its row count, which is NaN if it is unknown."""
        self.name = name
        self.labels: dict[str, object] = {}
        self._row_counts: dict[str, float] = {}
        self._keys_by_code: dict[str, str] = {}
        for value, count in values:
            key = to_key(value)
            self.labels.setdefault(key, normalize_value(value))
            self._row_counts[key] = self._row_counts.get(key, 0) + count
            if isinstance(value, ValueLabel):
                self._keys_by_code[to_key(value.code)] = key
        self._canonical = map_canonical_keys(self.labels)
        self.canonical_keys = set(self._canonical.values())

    def resolve_keys(self, keys: Iterable[str]) -> set[str]:
        """Return `keys`, with the key of a value label in place of its numeric code."""
        return {key if key in self.labels else self._keys_by_code.get(key, key) for key in keys}

    def should_use(self, shared: NamedLabels, *, has_positive: bool) -> bool:
        """Return whether the labels named for all columns override the standard words in this one.

        `has_positive` is whether `positive` was passed for any column. Raise if it is ambiguous.
        """
        if not self.canonical_keys <= BINARY_KEYS:
            return True
        for class_key, named in ((POSITIVE_KEY, shared.positive), (NEGATIVE_KEY, shared.negative)):
            for code in named.keys() & self._keys_by_code.keys() - self.labels.keys():
                if to_canonical_key(code) == class_key != self._canonical[self._keys_by_code[code]]:
                    raise self._build_ambiguity_error(shared)
        positives, negatives = map(self.resolve_keys, (shared.positive, shared.negative))
        if NEGATIVE_KEY in map(self._canonical.get, positives):
            return True
        if POSITIVE_KEY in map(self._canonical.get, negatives):
            # Beside a 0, the 1 of negative=[0, 1] or of positive=2, negative=1 is another column's.
            is_for_other_column = has_positive or NEGATIVE_KEY in negatives
            return not (NEGATIVE_KEY in self.canonical_keys and is_for_other_column)
        if NEGATIVE_KEY in positives and set(self.labels) == {POSITIVE_KEY}:
            return True
        canonical_positives = set(map(to_canonical_key, positives))
        is_reversed = NEGATIVE_KEY in canonical_positives or (
            not has_positive and POSITIVE_KEY in map(to_canonical_key, negatives)
        )
        has_other_positive = positives and POSITIVE_KEY not in canonical_positives
        if self.labels and (
            is_reversed or (has_other_positive and self.canonical_keys == {POSITIVE_KEY})
        ):
            raise self._build_ambiguity_error(shared)
        return False

    def split_classes(self, named: NamedLabels) -> tuple[set[str], set[str]]:
        """Return the keys of the positive labels, and the keys classified only by elimination.

        Raise if a label belongs to neither class, and elimination cannot classify it safely.
        """
        positives, negatives = map(self.resolve_keys, (named.positive, named.negative))
        canonical_positives = set(map(to_canonical_key, positives))
        canonical_negatives = set(map(to_canonical_key, negatives))
        if not (positives or negatives):
            canonical_positives, canonical_negatives = {POSITIVE_KEY}, {NEGATIVE_KEY}
        matched, unmatched = set(), set()
        for key, canonical in self._canonical.items():
            if key in positives or (canonical in canonical_positives and key not in negatives):
                matched.add(key)
            elif not (key in negatives or canonical in canonical_negatives):
                unmatched.add(key)
        if not unmatched:
            return matched, set()

        remaining = {self._canonical[key] for key in unmatched}
        has_positive_word = POSITIVE_KEY in remaining - unmatched
        has_positive_word &= NEGATIVE_KEY not in canonical_positives
        if remaining & INDETERMINATE_WORDS:
            is_safe = False
        elif named.rest:
            is_safe = bool(matched) or not has_positive_word
            is_safe &= bool(positives) or all(parse_number(key) is None for key in unmatched)
        else:
            is_safe = len(remaining) == 1 and bool(positives) != bool(negatives)
            is_safe &= not (positives and has_positive_word)
        if not is_safe:
            raise self._build_unmatched_error(named, matched, unmatched)
        is_standard = remaining == {NEGATIVE_KEY if positives else POSITIVE_KEY}
        is_standard |= remaining | canonical_positives | canonical_negatives >= BINARY_KEYS
        return (matched | unmatched if negatives else matched), set() if is_standard else unmatched

    def describe_labels(self, keys: Iterable[str]) -> str:
        """Return these labels in order with their row counts: "'a' (1 row), 'b' (2 rows)"."""
        entries = []
        for key in sorted(keys, key=lambda key: (parse_number(key) or 0, key)):
            count = self._row_counts[key]
            suffix = f" ({format_row_count(count)})" if count > 0 else ""
            entries.append(format_literal(self.labels[key]) + suffix)
        return join_items(entries, MAX_GRADES)

    def _build_ambiguity_error(self, shared: NamedLabels) -> ValueError:
        """Return the error for labels named for all columns that conflict with this column's."""
        option = "positive" if shared.positive else "negative"
        argument = format_label_option(option, (shared.positive or shared.negative).values())
        return ValueError(
            f"It is unclear how {argument} applies to {self.name!r}, which holds "
            f"{self.describe_labels(self.labels)}. Give a label for each column, as in "
            f"{format_arguments(**{option: {self.name: PLACEHOLDER}})}."
        )

    def _build_unmatched_error(
        self, named: NamedLabels, positives: set[str], unmatched: set[str]
    ) -> ValueError:
        """Return the error, with a remedy, for the keys `unmatched` that are in neither class."""
        name, contents = self.name, f"{self.name!r} holds {self.describe_labels(self.labels)}."
        if keys := unmatched & INDETERMINATE_WORDS:
            labels = [self.labels[key] for key in sorted(keys)]
            return ValueError(f"{contents} {format_indeterminate_advice(labels)}")
        if named.positive and not positives:
            argument = format_label_option("positive", named.positive.values())
            return ValueError(f"{argument} is not among the values: {contents}")
        if named.positive or named.negative:
            candidates = sorted(unmatched - (NEGATIVE_WORDS - {"n", "f", "-"}))
            rarest = min(candidates, key=self._row_counts.__getitem__, default=None)
            # Among many labels none is more likely a missing code. An expression has no counts.
            example = PLACEHOLDER
            if rarest is not None and len(unmatched) <= 2 and self._row_counts[rarest] > 0:
                example = self.labels[rarest]
            return ValueError(
                f"{contents} To count every label that is not in positive= as negative, pass "
                "negative='rest'. Otherwise list each class's labels in positive= and negative=, "
                f"and exclude any other, as in {format_arguments(indeterminate={example: 'drop'})}."
            )
        grades = sorted(x for x in map(parse_number, self.labels) if x is not None)
        is_numeric = len(grades) == len(self.labels)
        if is_numeric and len(grades) > MAX_GRADES:
            return NotBinaryError(f"{contents} {format_score_advice(name)}")
        if is_numeric and grades == [-1, 0, 1]:
            signed = format_arguments(negative={name: -1}, indeterminate={name: {0: "drop"}})
            unsigned = format_arguments(indeterminate={-1: "drop"})
            return ValueError(
                f"{contents} If -1 means no result, pass {unsigned}. "
                f"If -1 is negative and 0 means no result, pass {signed}."
            )
        has_both_classes = self.canonical_keys >= BINARY_KEYS
        # Beside 0 and 1, integers that do not continue with 2 are missing-value codes.
        has_codes = has_both_classes and not any(grade == 2 or grade % 1 for grade in grades)
        if is_numeric and len(grades) > 2 and not has_codes:
            return NotBinaryError(f"{contents} {_format_grade_advice(name, grades)}")
        if has_both_classes:
            labels = [self.labels[key] for key in sorted(unmatched)]
            return ValueError(f"{contents} {format_indeterminate_advice(labels)}")
        return (NotBinaryError if len(self.labels) > 2 else ValueError)(
            f"{contents} Say which value is positive, with positive=<value> or "
            f"{format_arguments(positive={name: PLACEHOLDER})}. Exclude any that is neither "
            f"positive nor negative with {format_arguments(indeterminate={PLACEHOLDER: 'drop'})}."
        )


@contextmanager
def wrap_reference_errors(name: str) -> Iterator[None]:
    """Suggest swapping the formula's sides if the reference `name` holds grades or scores."""
    try:
        yield
    except NotBinaryError as error:
        raise ValueError(
            f"The reference must be binary. If {name!r} is the score, swap the sides: "
            f"{format_formula_term(name)} ~ <reference>. If it is the reference: {error}"
        ) from None


def check_case(name: str, labels: Iterable[object], constants: Iterable[object]) -> None:
    """Raise if one of `constants` matches `labels` that differ in case and are not all listed."""
    listed = {" ".join(normalize_value(x).split()) for x in constants if isinstance(x, str | bytes)}
    variants = defaultdict(set)
    for label in map(normalize_value, labels if listed else ()):
        if isinstance(label, str):
            variants[to_key(label)].add(" ".join(label.split()))
    for text in sorted(listed):
        matches = variants[key := to_key(text)]
        is_known = key in CASE_INSENSITIVE_WORDS or parse_number(key) is not None
        if len(matches) > 1 and not (is_known or matches <= listed):
            column = format_column_selection(name) + choose_by_language(".astype('string')", r="")
            raise ValueError(
                f"{text!r} matches {format_values(sorted(matches))} in {name!r}, which differ only "
                "in case. If they are one label, list them all, as in "
                f"{format_literal(sorted(matches))}. If they are distinct, add the exact "
                f"comparison as a column: {column} == {text!r}."
            )


def format_label_option(option: str, labels: Iterable[object]) -> str:
    """Return the argument that names `labels`, such as "positive=2" or "positive=[2, 3]"."""
    labels = list(labels)
    return format_arguments(**{option: labels if len(labels) > 1 else labels[0]})


def format_indeterminate_advice(labels: Sequence[object]) -> str:
    """Return the remedy for `labels` that are neither positive nor negative."""
    return (
        "Say what to do with a label that is neither positive nor negative, as in "
        f"{format_arguments(indeterminate=dict.fromkeys(labels[:4], 'drop'))} "
        "(or 'positive' or 'negative')."
    )


def format_score_advice(name: str) -> str:
    """Return the remedy for a score in the column `name`, where a binary test is expected."""
    alternatives = choose_by_language(
        "DilationModel.from_scores or ROCModel", r="roc_test(), or thresholds= in dilation_test()"
    )
    return (
        "A test has two values. Cut a score with a formula such as "
        f"I({format_formula_term(name)} >= <threshold>), or use {alternatives}."
    )


def _format_grade_advice(name: str, grades: Sequence[float]) -> str:
    """Return the remedies for a column of sorted numeric `grades`, where two are expected."""
    upper_half = list(grades[len(grades) // 2 :])
    advice = (
        f"Say where to cut these grades, as in I({format_formula_term(name)} >= {upper_half[0]}), "
        f"or {format_arguments(positive=upper_half, negative='rest')}. If they are unordered "
        f"classes, pass {format_arguments(positive=PLACEHOLDER, negative='rest')}."
    )
    code = grades[0] if grades[0] < 0 else grades[-1]
    if len(grades) == 3 or code < 0 or code - grades[-2] > 1:
        argument = format_arguments(indeterminate={name: {code: "drop"}})
        advice += f" If {code} means no result, first pass {argument}."
    return advice
