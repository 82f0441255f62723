"""Strings that mix plain text with raw LaTeX, and operations that preserve the LaTeX."""

import re
from collections.abc import Iterable, Sequence
from typing import Self

Segment = tuple[str, str | None]  # (plain text, raw LaTeX or None if the text is to be escaped)

_NON_PRINTING = re.compile(r"[\x00-\x1f\x7f-\x9f\u2028\u2029\ud800-\udfff\ufffe\uffff]")


class Latex(str):
    r"""Your own LaTeX, for a label, a caption or a note. It is not escaped in LaTeX output.

    Join it to ordinary text with ``+``, and that text is still escaped. An f-string, or a
    column of a data frame, keeps only the plain text.

    Parameters
    ----------
    source : str
        What LaTeX gets.
    text : str, optional
        What plain text, HTML, Word and plots show. By default it is `source`.

    Examples
    --------
    >>> from dilstat import DilationModel, Latex, compare
    >>> fit = DilationModel.from_counts(tp=113, fp=25, fn=21, tn=120, s=(1, 0.9)).fit()
    >>> label = "Mei & co. " + Latex(r"\citep{mei2020}", "(2020)")
    >>> label
    'Mei & co. (2020)'
    >>> print(compare({label: fit}).as_latex(tabular_only=True).splitlines()[2])
     & Mei \& co. {\citep{mei2020}} \\
    """

    _segments: tuple[Segment, ...]

    def __new__(cls, source: str, text: str | None = None) -> Self:
        if not isinstance(source, str) or not isinstance(text, str | None):
            raise TypeError(f"Latex() takes strings; got {source!r} and {text!r}.")
        plain = source if text is None else text
        instance = super().__new__(cls, plain)
        instance._segments = ((str.__str__(plain), str.__str__(source)),)
        return instance

    def __add__(self, other: str) -> str:
        return join_text("", [self, other]) if isinstance(other, str) else NotImplemented

    def __radd__(self, other: str) -> str:
        return join_text("", [other, self]) if isinstance(other, str) else NotImplemented

    def __str__(self) -> str:
        return self


def get_segments(text: str) -> Sequence[Segment]:
    """Return the (plain text, raw LaTeX or None) segments of `text`. A plain `str` has one."""
    return text._segments if isinstance(text, Latex) else [(text, None)]


def join_segments(segments: Sequence[Segment]) -> str:
    """Concatenate `segments` into a `Latex` if any has raw LaTeX, and otherwise a plain `str`."""
    text = "".join(plain for plain, _ in segments)
    if all(raw is None for _, raw in segments):
        return text
    result = Latex(text)
    result._segments = tuple(segments)
    return result


def join_text(separator: str, texts: Iterable[str]) -> str:
    """Return ``separator.join(texts)``, preserving the raw LaTeX of any `Latex` in `texts`."""
    segments = [segment for text in texts for segment in ((separator, None), *get_segments(text))]
    return join_segments(segments[1:])


def to_single_line(text: str) -> str:
    """Replace line breaks and other non-printing characters in the plain text with spaces."""
    if text.isprintable():
        return text
    return join_segments(
        [(_NON_PRINTING.sub(" ", plain), raw) for plain, raw in get_segments(text)]
    )
