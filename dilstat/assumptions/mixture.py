"""The references of a pool whose studies each have their own accuracy."""

from collections.abc import Sequence

from dilstat.assumptions.reference import Reference


class ReferenceMixture(Reference):
    """One point or rectangle for each study. Its vertices are theirs, and form no polygon."""

    _kind = "mixture"

    def __init__(self, components: Sequence[Reference]) -> None:
        self.components = tuple(components)
        self._vertices = tuple(sorted({vertex for s in components for vertex in s.vertices}))

    @property
    def _comparison_key(self) -> tuple[object, ...]:
        """The values that decide whether two references are equal."""
        return self.components

    def __str__(self) -> str:
        return super().__str__().replace("a mixture within", "each study's own, within")


def combine_references(references: Sequence[Reference]) -> Reference:
    """Return the reference that all studies share, or else the mixture of their `references`."""
    return references[0] if len(set(references)) == 1 else ReferenceMixture(references)
