"""The assumed accuracy of the reference test: one value, a set, or a validation study."""

from collections.abc import Iterable, Mapping, Sequence
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from dilstat.assumptions.error_rate import ErrorRateSet
from dilstat.messages.errors import check_integer, check_probability
from dilstat.messages.language import choose_by_language, format_literal, set_r_language
from dilstat.numerics import polygon
from dilstat.numerics.arrays import Array
from dilstat.numerics.distributions import compute_clopper_pearson
from dilstat.numerics.tolerances import SAFETY_MARGIN
from dilstat.tables.axes import CELL_NAMES, MAX_COUNT

type Extent = float | tuple[float, float]
type ReferenceLike = Reference | Mapping[str, object] | Sequence[object] | Array

MAX_VERTICES = 200
DISK_VERTICES = 64
REFERENCE_KEYS = frozenset({"sensitivity", "specificity", "error_rate"})


class Accuracy(NamedTuple):
    """A point, in the paper's order. An array of points has its columns in this order too."""

    specificity: float
    sensitivity: float


class Reference:
    """The accuracy assumed for the reference test.

    Parameters
    ----------
    sensitivity, specificity : float or (float, float)
        A value, or a range ``(low, high)``. Their sum must exceed 1 throughout.
    error_rate : float, optional
        At most this share of the rows has a wrong reference result. `sensitivity` and
        `specificity` are then optional, and any that is given holds too.

    Attributes
    ----------
    sensitivity, specificity : float or (float, float)
        The value, or the extent of a set. For a validation study, its estimates.
    kind : str
        ``"point"``, ``"ranges"``, ``"segment"``, ``"polygon"``, ``"disk"``, ``"validation"`` or
        ``"error_rate"``.
    vertices : tuple of (specificity, sensitivity)
        The outline of the set. For a validation study, its box of level ``1 - gamma``.

    Examples
    --------
    >>> from dilstat import Reference
    >>> print(Reference(sensitivity=0.9, specificity=1.0))
    sensitivity 0.9, specificity 1
    >>> print(Reference(sensitivity=(0.8, 0.9), specificity=1.0))
    sensitivity 0.8 to 0.9, specificity 1
    >>> print(Reference(error_rate=0.05, specificity=(0.98, 1)))
    error rate at most 0.05, specificity 0.98 to 1
    """

    _kind = "ranges"
    _error_rate: float | None = None
    # A validation study sets these.
    _counts: tuple[int, ...] | None = None
    _estimates: tuple[Accuracy, ...] = ()
    _gamma = 0.0
    _is_joined = False

    def __init__(
        self,
        *,
        sensitivity: float | Sequence[float] | None = None,
        specificity: float | Sequence[float] | None = None,
        error_rate: float | None = None,
    ) -> None:
        if error_rate is not None:
            sensitivity, specificity = (
                (0, 1) if value is None else value for value in (sensitivity, specificity)
            )
        elif sensitivity is None or specificity is None:
            raise TypeError("Reference needs both sensitivity and specificity, or error_rate.")
        ranges = _parse_range("specificity", specificity), _parse_range("sensitivity", sensitivity)
        if error_rate is None:
            self._vertices = _check_vertices(_build_rectangle(*ranges))
        else:
            self._vertices, self._kind = tuple(_build_rectangle(*ranges)), "error_rate"
            self._error_rate = _check_error_rate(error_rate, self._vertices[2])

    @classmethod
    def segment(cls, start: ReferenceLike, end: ReferenceLike) -> Reference:
        """The accuracies on the line between two points, each written as any single `s` is.

        Examples
        --------
        >>> from dilstat import Reference
        >>> Reference.segment(
        ...     {"sensitivity": 0.8, "specificity": 1.0}, {"sensitivity": 0.9, "specificity": 0.95}
        ... ).sensitivity
        (0.8, 0.9)
        """
        return Segment([_parse_point(start), _parse_point(end)])

    @classmethod
    def polygon(cls, vertices: Iterable[ReferenceLike]) -> Reference:
        """The accuracies inside a polygon, whose vertices are given in order around it.

        A bare pair is (specificity, sensitivity). The polygon need not be convex.

        Examples
        --------
        >>> from dilstat import Reference
        >>> Reference.polygon([(0.9, 0.9), (1.0, 0.8), (1.0, 0.9)]).specificity
        (0.9, 1.0)
        """
        vertices = list(vertices)
        if not 0 < len(vertices) <= MAX_VERTICES:
            raise ValueError(
                f"The polygon {f'has {len(vertices)} vertices' if vertices else 'is empty'}. "
                f"Give from 3 to {MAX_VERTICES} vertices, in order around it."
            )
        points = [_parse_point(vertex) for vertex in vertices]
        points = [p for i, p in enumerate(points) if p != points[i - 1]] or points[:1]
        if polygon.is_self_intersecting(np.array(points)):
            raise ValueError(
                f"The polygon {list(map(tuple, points))} crosses itself. "
                "List its vertices in order around it."
            )
        return Polygon(points) if len(points) > 2 else Segment(points)

    @classmethod
    def disk(cls, centre: ReferenceLike, radius: float) -> Reference:
        """The accuracies within `radius` of `centre`, and not above 1.

        The disk is held as the regular 64-gon around it, which is 0.12% wider.

        Examples
        --------
        >>> from dilstat import Reference
        >>> Reference.disk({"sensitivity": 0.9, "specificity": 0.95}, radius=0.03).kind
        'disk'
        """
        circumradius = check_probability("radius", radius) / np.cos(np.pi / DISK_VERTICES)
        angles = (np.arange(DISK_VERTICES) + 0.5) * 2 * np.pi / DISK_VERTICES
        offsets = circumradius * np.column_stack([np.cos(angles), np.sin(angles)])
        return Disk((np.array(_parse_point(centre)) + offsets).clip(0, 1).tolist())

    @classmethod
    def from_validation(
        cls, *, tp: int, fn: int, tn: int, fp: int, gamma: float = 0.001
    ) -> Reference:
        """A reference whose accuracy was estimated in a separate validation study.

        Bounds use the study's estimates. In the default test and its confidence statements, the
        study's counts join the likelihood.

        Parameters
        ----------
        tp, fn : int
            True cases that the reference called positive and negative.
        tn, fp : int
            True non-cases that it called negative and positive.
        gamma : float
            For the methods "bcs", "exact", "rsw" and "goodman", which range over Clopper-Pearson
            intervals of joint level ``1 - gamma``, and add `gamma` to the p-value.

        Examples
        --------
        >>> from dilstat import Reference
        >>> Reference.from_validation(tp=90, fn=10, tn=368, fp=3).sensitivity
        0.9
        """
        counts = zip(CELL_NAMES, (tp, fp, fn, tn), strict=True)
        checked = [check_integer(name, count, 0, MAX_COUNT) for name, count in counts]
        return ValidationStudy(checked, check_probability("gamma", gamma, strict=True))

    @property
    def vertices(self) -> tuple[Accuracy, ...]:
        return self._vertices

    @property
    def error_rate(self) -> float | None:
        """The assumed maximum share of rows with a wrong reference result, or None."""
        return self._error_rate

    @cached_property
    def error_set(self) -> ErrorRateSet | None:
        """The joint distributions of truth and reference that `error_rate` allows, or None."""
        if self._error_rate is None:
            return None
        return ErrorRateSet(self._error_rate, np.sort(self._vertices, axis=0)[[0, -1]].T)

    def _replace_error_rate(self, error_rate: float) -> Reference:
        """Return the reference with another `error_rate`, and the same ranges."""
        ranges = {"sensitivity": self.sensitivity, "specificity": self.specificity}
        return Reference(**ranges, error_rate=error_rate)

    def _check_no_error_rate(self, feature: str) -> None:
        """Raise ValueError, naming `feature`, if the reference has an `error_rate`."""
        if self._error_rate is not None:
            raise ValueError(
                f"{feature} is not available with error_rate in s. Give s as values or ranges of "
                "sensitivity and specificity instead."
            )

    @property
    def sensitivity(self) -> Extent:
        return _compute_extent([vertex.sensitivity for vertex in self._estimates or self._vertices])

    @property
    def specificity(self) -> Extent:
        return _compute_extent([vertex.specificity for vertex in self._estimates or self._vertices])

    @property
    def kind(self) -> str:
        return "point" if self.is_point else self._kind

    @property
    def is_point(self) -> bool:
        """Whether one accuracy is assumed, with no uncertainty about it."""
        return len(self._vertices) == 1 and self._error_rate is None

    @property
    def is_perfect(self) -> bool:
        """Whether the reference is assumed to make no errors."""
        return self._vertices == ((1, 1),) or self._error_rate == 0

    @property
    def gamma(self) -> float:
        """The probability that the set excludes the true accuracy, which is added to a p-value."""
        return 0.0 if self._is_joined else self._gamma

    @property
    def validation(self) -> tuple[int, ...] | None:
        """A validation study's tp, fp, fn and tn."""
        return self._counts

    @property
    def joined(self) -> Reference:
        """This reference for methods whose likelihood includes a validation study's counts."""
        return self

    @property
    def joined_counts(self) -> tuple[int, ...] | None:
        """The validation study's counts if the likelihood includes them, and otherwise None."""
        return self._counts if self._is_joined else None

    def _check_confidence_box(self, alpha: float) -> Reference:
        """Return self, or raise ValueError if a test at `alpha` cannot use its outline.

        The outline of a validation study is its confidence box. That needs `gamma` < `alpha`, and
        sensitivity + specificity > 1 throughout.
        """
        return self

    @property
    def outline(self) -> Array:
        """Rows (specificity, sensitivity) around the set that inference ranges over."""
        self._check_no_error_rate("This analysis")  # its set of accuracies depends on P(r = 1)
        return np.array(self._vertices)

    @property
    def estimate_outline(self) -> Array:
        """Rows around the set that estimates range over: one point, for a validation study."""
        return np.array(self._estimates) if self._estimates else self.outline

    @property
    def is_plain(self) -> bool:
        """Whether it is a point or a rectangle, so that its two extents describe it fully."""
        return self.kind in ("point", "ranges")

    @property
    def _comparison_key(self) -> tuple[object, ...]:
        """The values that decide whether two references are equal."""
        return self.kind, self._vertices, self.validation, self.gamma, self._error_rate

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Reference) and self._comparison_key == other._comparison_key

    def __hash__(self) -> int:
        return hash(self._comparison_key)

    def __str__(self) -> str:
        if self._error_rate is not None:
            extents = {"sensitivity": self.sensitivity, "specificity": self.specificity}
            ranges = (f"{name} {_format_extent(x)}" for name, x in extents.items() if x != (0, 1))
            return ", ".join([f"error rate at most {self._error_rate:.6g}", *ranges])
        sensitivity, specificity = map(_format_extent, (self.sensitivity, self.specificity))
        text = f"sensitivity {sensitivity}, specificity {specificity}"
        return text if self.is_plain else f"a {self.kind} within {text}"

    def __repr__(self) -> str:
        if self.is_plain:
            return f"Reference(sensitivity={self.sensitivity}, specificity={self.specificity})"
        return f"<Reference: {self}>"


class Polygon(Reference):
    """The accuracies within vertices (specificity, sensitivity), listed in order around them."""

    _kind = "polygon"

    def __init__(self, vertices: Sequence[Sequence[float]]) -> None:
        self._vertices = _check_vertices(vertices)


class Segment(Polygon):
    """The accuracies on the line between two vertices."""

    _kind = "segment"


class Disk(Polygon):
    """A disk of accuracies, as its circumscribed regular polygon."""

    _kind = "disk"


class ValidationStudy(Reference):
    """An estimate from (tp, fp, fn, tn). Its vertices are a 1 - `gamma` confidence box."""

    _kind = "validation"
    _counts: tuple[int, ...]

    def __init__(self, counts: Sequence[int], gamma: float) -> None:
        tp, fp, fn, tn = self._counts = tuple(counts)
        if not (tp + fn and tn + fp):
            raise ValueError(
                "A validation study needs both cases (tp + fn) and non-cases (tn + fp), "
                f"got {tp + fn} and {tn + fp}. Otherwise assume a value or a range."
            )
        alpha = 1 - (1 - gamma) ** 0.5  # Šidák's correction: cases and non-cases are independent
        ranges = (
            compute_clopper_pearson(tn, tn + fp, alpha),
            compute_clopper_pearson(tp, tp + fn, alpha),
        )
        self._vertices, self._gamma = tuple(_build_rectangle(*ranges)), gamma
        self._estimates = _check_vertices([(tn / (tn + fp), tp / (tp + fn))])

    @cached_property
    def joined(self) -> Reference:
        return _JoinedStudy(self._counts, self._gamma)

    def _check_confidence_box(self, alpha: float) -> Reference:
        """Return self. Raise ValueError if `alpha` <= gamma, or its box includes a chance
        reference.
        """
        if alpha <= self._gamma:
            constructor = choose_by_language(
                "Reference.from_validation", r="reference_validation()"
            )
            raise ValueError(
                f"alpha ({alpha:g}) must exceed the validation study's gamma ({self._gamma:g}). "
                f"Pass a smaller gamma to {constructor}, or use the default method."
            )
        if sum(self._vertices[0]) <= 1 + SAFETY_MARGIN:
            raise ValueError(
                "The validation study is too small for this method: its confidence region holds "
                "a reference no better than chance. Use the default method."
            )
        return self

    def __str__(self) -> str:
        tp, fp, fn, tn = self._counts
        return f"sensitivity {tp}/{tp + fn}, specificity {tn}/{tn + fp} in a validation study"


class _JoinedStudy(ValidationStudy):
    """A validation study whose counts enter the likelihood, so that it needs no confidence box."""

    _is_joined = True


def as_reference(s: object) -> Reference:
    """Return `s` as a Reference, from one, a mapping, or a bare pair (specificity, sensitivity)."""
    if isinstance(s, Reference):
        if s.kind == "mixture":
            raise ValueError("s holds the references of a pool's studies. Give one of them.")
        return s
    if hasattr(s, "keys") and isinstance(s, Iterable):
        mapping: Any = s  # duck-typed, since a pandas Series is no Mapping
        values = {str(key).strip().lower(): mapping[key] for key in mapping.keys()}  # noqa: SIM118
        is_complete = "error_rate" in values or len(values) == 2
        if is_complete and len(mapping) == len(values) and values.keys() <= REFERENCE_KEYS:
            return Reference(**values)
    elif isinstance(s, Sequence | np.ndarray) and not isinstance(s, str) and _is_pair(s):
        return Reference(specificity=s[0], sensitivity=s[1])
    forms = choose_by_language(
        "Reference(sensitivity=..., specificity=...), a dict with those two keys, or a pair "
        "(specificity, sensitivity); or Reference(error_rate=...)",
        r="c(sensitivity = , specificity = ) or a list with those two names; or c(error_rate = )",
    )
    raise ValueError(f"s must be {forms}, got {format_literal(s)}.")


def check_named_pairs[T](s: T, argument: str = "s") -> T:
    """Return an `s` from R, or raise ValueError if it has an unnamed pair of unequal values.

    In R such a pair has no conventional order. `s` is one accuracy, or a list or dict with one
    accuracy for each table. `argument` is its name in the error message.
    """
    if not isinstance(s, list | dict):
        return s
    entries = list(s.values()) if isinstance(s, dict) else s
    if not any(isinstance(entry, Reference | dict) for entry in entries):
        if isinstance(s, dict) and s.keys() & REFERENCE_KEYS:
            return s  # a pair under a measure's name is a range
        if isinstance(s, list) and len(s) == 2:
            if s[0] == s[1]:
                return s
            with set_r_language():
                first, second = map(format_literal, s)
            constructor = "list" if any(isinstance(value, list) for value in s) else "c"
            raise ValueError(
                f"{argument} has the unnamed pair {constructor}({first}, {second}), which could be "
                f"in either order. Name its values: {constructor}(sensitivity = {first}, "
                f"specificity = {second}) or {constructor}(specificity = {first}, "
                f"sensitivity = {second})."
            )
    for entry in entries:
        check_named_pairs(entry, argument)
    return s


def _is_pair(value: Sequence[object] | Array) -> bool:
    """Return whether `value` has length 2. A zero-dimensional array has no length."""
    return getattr(value, "ndim", 1) > 0 and len(value) == 2


def _parse_point(s: ReferenceLike) -> Accuracy:
    """Return the single accuracy that `s` specifies, or raise ValueError if it is a set."""
    reference = as_reference(s)
    if not reference.is_point:
        raise ValueError(f"Each point of a shape must be a single accuracy, got {reference}.")
    return reference.vertices[0]


def _parse_range(measure: str, value: object) -> tuple[float, float]:
    """Return (low, high) from a probability or an ordered pair. `measure` names it in errors."""
    name = f"s: the reference's {measure}"
    if isinstance(value, (float, str)) or not isinstance(value, Sequence | np.ndarray):
        number = check_probability(name, value)
        return number, number
    if _is_pair(value):
        low, high = (check_probability(name, limit) for limit in value)
        if low <= high:
            return low, high
    raise ValueError(
        f"{name} is empty or not a range, got {format_literal(value)}. "
        f"Write {choose_by_language('', r='c')}(low, high) with low <= high."
    )


def _check_vertices(points: Sequence[Sequence[float]]) -> tuple[Accuracy, ...]:
    """Return the distinct `points` in order, or raise ValueError if one has s0 + s1 <= 1."""
    s0, s1 = min(points, key=sum)
    if s0 + s1 <= 1 + SAFETY_MARGIN:
        raise ValueError(
            "s must have sensitivity + specificity above 1 throughout, so that the reference is "
            f"better than chance, got sensitivity {s1:g} with specificity {s0:g}. Assume a better "
            "reference, or swap its labels if it is worse than chance."
        )
    return tuple(map(Accuracy._make, dict.fromkeys(map(tuple, points))))


def _check_error_rate(error_rate: object, best: Accuracy) -> float:
    """Return `error_rate`, or raise ValueError if the `best` assumed accuracy cannot meet it."""
    limit = check_probability("s: the reference's error_rate", error_rate)
    _check_vertices([best])
    if min(best) < 1 and limit <= 1 - max(best) + SAFETY_MARGIN:
        raise ValueError(
            f"s has error_rate {limit:g}, but sensitivity at most {best.sensitivity:g} and "
            f"specificity at most {best.specificity:g} need an error rate above "
            f"{1 - max(best):g}. Raise error_rate, or widen the ranges."
        )
    return limit


def _build_rectangle(s0: Sequence[float], s1: Sequence[float]) -> list[Accuracy]:
    """Return the corners, anticlockwise, for ranges of specificity `s0` and sensitivity `s1`."""
    return [Accuracy(s0[i], s1[j]) for i, j in ((0, 0), (1, 0), (1, 1), (0, 1))]


def _compute_extent(values: Sequence[float]) -> Extent:
    """Return the (minimum, maximum) of `values`, or the one value if they are all equal."""
    low, high = min(values), max(values)
    return low if low == high else (low, high)


def _format_extent(extent: Extent) -> str:
    """Return a value as "0.9", and a range as "0.8 to 0.9"."""
    return f"{extent[0]:.6g} to {extent[1]:.6g}" if isinstance(extent, tuple) else f"{extent:.6g}"


PERFECT_REFERENCE = Reference(sensitivity=1, specificity=1)
