"""Assumptions that differ between blocks of the latent table's levels."""

import math
from collections.abc import Collection, Hashable, Iterable, Sequence
from dataclasses import dataclass
from typing import Self

from dilstat.assumptions.constraints import Assumptions
from dilstat.assumptions.reference import Reference
from dilstat.messages.language import format_literal


@dataclass(frozen=True, eq=False, kw_only=True)
class PartitionedAssumptions(Assumptions):
    """Each block of consecutive levels has its own assumptions, conditional on being in that block.

    The inherited fields assume nothing. The scenarios are the product of the blocks' scenarios.
    """

    blocks: tuple[Assumptions, ...]
    level_slices: tuple[slice, ...]  # by block
    is_pooled: bool  # whether the targets are measures of all blocks together

    @classmethod
    def from_blocks(
        cls, blocks: Sequence[Assumptions], level_counts: Sequence[int], *, is_pooled: bool
    ) -> Self:
        """Return the assumptions under which block i has the next `level_counts[i]` levels."""
        if any(block.validation_counts or block.prevalence for block in blocks):
            raise ValueError(
                "A reference accuracy for part of the rows cannot be combined with a validation "
                "study or case_control_prevalence. Give each part's s as values or ranges."
            )
        starts = [sum(level_counts[:index]) for index in range(len(blocks) + 1)]
        level_slices = tuple(map(slice, starts, starts[1:], strict=False))
        return cls(None, blocks=tuple(blocks), level_slices=level_slices, is_pooled=is_pooled)

    @property
    def scenario_count(self) -> int:
        return math.prod(block.scenario_count for block in self.blocks)

    @property
    def has_prevalence_range(self) -> bool:
        return any(block.has_prevalence_range for block in self.blocks)

    @property
    def signature(self) -> tuple[object, ...]:
        return self.level_slices, self.is_pooled, *(block.signature for block in self.blocks)


class ReferenceMap(Reference):
    """An accuracy for each value of the column `s_by`. Its vertices only give their extent."""

    _kind = "by row"

    def __init__(self, column: str, items: Iterable[tuple[Hashable, Reference]]) -> None:
        self.column, self.references = column, dict(items)
        for value, s in self.items:
            if not (s.is_plain or s.error_set):
                raise ValueError(
                    f"With s_by, each accuracy must be values, ranges or an error rate, but that "
                    f"for {value!r} is {s}. Give ranges of sensitivity and specificity instead."
                )
        self._vertices = tuple(vertex for _, s in self.items for vertex in s.vertices)

    @property
    def items(self) -> tuple[tuple[Hashable, Reference], ...]:
        """The pairs (value of `s_by`, accuracy)."""
        return tuple(self.references.items())

    def find_value(self, value: Hashable) -> Hashable:
        """Return the value of `s_by` that the user's `value` stands for, or raise ValueError."""
        for candidate in (value, *self.references):
            if candidate in self.references and match_value(candidate, [value]) is not None:
                return candidate
        choices = ", ".join(map(format_literal, self.references))
        raise ValueError(
            f"The reference differs by {self.column!r}, so name the one to vary: reference must be "
            f"one of {choices}; got {format_literal(value)}."
        )

    def replace_reference(self, value: Hashable, s: Reference) -> ReferenceMap:
        """Return the map with the accuracy `s` for `value`."""
        return ReferenceMap(self.column, [*self.items, (value, s)])

    def describe_value(self, value: Hashable) -> str:
        """Return a clause such as "arm is biopsy"."""
        return f"{self.column} is {value}"

    @property
    def _comparison_key(self) -> tuple[object, ...]:
        """The values that decide whether two references are equal."""
        return self.column, self.items

    def __str__(self) -> str:
        return "; ".join(f"{s} where {self.describe_value(value)}" for value, s in self.items)


def match_value(value: Hashable, keys: Collection[Hashable]) -> Hashable | None:
    """Return the key that stands for a `value` of `s_by`, or None.

    That is the value itself, its text in any case (R's names are text), or 1 and 0 for "positive"
    and "negative".
    """
    texts = str(value).casefold(), {"positive": "1", "negative": "0"}.get(str(value))
    matches = [key for key in keys if key == value]
    return next(iter(matches + [key for key in keys if str(key).casefold() in texts]), None)
