"""Conversion of Unicode text and formatted numbers to code that pdfLaTeX compiles."""

import re
import unicodedata
from typing import NamedTuple

from dilstat.report.rich_text import get_segments

_MAX_WORD_LENGTH = 40  # only a longer word is split

_GREEK = "alpha beta gamma delta epsilon zeta eta theta iota kappa mu nu xi pi rho sigma tau"
_GREEK += " upsilon phi chi psi omega"
_GREEK_CAPITALS = "Gamma Delta Theta Xi Pi Sigma Phi Psi Omega"
_MATH_SYMBOLS = {
    **{unicodedata.lookup(f"GREEK SMALL LETTER {name}"): name for name in _GREEK.split()},
    **{
        unicodedata.lookup(f"GREEK CAPITAL LETTER {name}"): name for name in _GREEK_CAPITALS.split()
    },
    "λ": "lambda",
    "Λ": "Lambda",
    "µ": "mu",
    "ς": "varsigma",
    "√": "surd",
    "∼": "sim",
    "≥": "geq",
    "≤": "leq",
    "≠": "neq",
    "≈": "approx",
    "∞": "infty",
    "±": "pm",
    "×": "times",
}
# The default font lacks these, so each is taken from the T1 font, which needs no package.
_T1_LETTERS = {"ð": "dh", "Ð": "DH", "þ": "th", "Þ": "TH", "đ": "dj", "Đ": "DJ", "ŋ": "ng"}
_T1_LETTERS |= {"Ŋ": "NG", "„": "quotedblbase", "‚": "quotesinglbase", "«": "guillemotleft"}
_T1_LETTERS |= {"»": "guillemotright", "‹": "guilsinglleft", "›": "guilsinglright"}
_ACCENTS = dict(zip("\u0300\u0301\u0302\u0303\u0306\u0323", "`'^~ud", strict=True))
_OGONEK = "\u0328"


def _build_accented_letter(character: str) -> str:
    """Return `character` as accent commands on its base letter, or unchanged if one is unknown."""
    letter, *accents = list(unicodedata.normalize("NFD", character))
    if not set(accents) <= {*_ACCENTS, _OGONEK}:
        return character
    for accent in accents:
        command = r"\UseTextAccent{T1}{\k}" if accent == _OGONEK else "\\" + _ACCENTS[accent]
        letter = f"{command}{{{letter}}}"
    return letter


def _map_script_characters(command: str, characters: str) -> dict[str, str]:
    """Map each subscript or superscript in `characters` to `command` around its ASCII form."""
    plain = unicodedata.normalize("NFKC", characters).replace("−", "-")
    return {c: f"\\{command}{{{text}}}" for c, text in zip(characters, plain, strict=True)}


_ESCAPES = str.maketrans(
    {
        **{c: rf"\UseTextSymbol{{T1}}{{\{name}}}" for c, name in _T1_LETTERS.items()},
        **{
            c: _build_accented_letter(c)
            for c in "ĄĘąęĮįŲų" + "".join(map(chr, range(0x1EA0, 0x1EFA)))
        },
        **_map_script_characters("textsubscript", "₀₁₂₃₄₅₆₇₈₉₊₋₌₍₎"),
        **_map_script_characters("textsuperscript", "⁰⁴⁵⁶⁷⁸⁹⁺⁻⁼⁽⁾ⁱⁿ"),
        **dict(zip("ΑΒΕΖΗΙΚΜΝΟΡΤΥΧο", "ABEZHIKMNOPTYXo", strict=True)),  # Greek homoglyphs
        "′": "$'$",
        "″": "$''$",
        **{c: "\\" + c for c in "&%$#_{}"},
        **{c: "{" + c + "}" for c in "[]*`"},  # could form an argument of \\ or a ligature
        **{c: f"$\\{name}$" for c, name in _MATH_SYMBOLS.items()},
        "\\": r"\textbackslash{}",
        "~": r"\textasciitilde{}",
        "^": r"\textasciicircum{}",
        "<": r"\textless{}",
        ">": r"\textgreater{}",
        "|": r"\textbar{}",
        '"': r"\texttt{\char34}",  # the default text font has no straight quotation mark
        "−": "$-$",
        "\u2009": r"\,",
        "\u202f": r"\,",
    }
)


class Word(NamedTuple):
    """An unbreakable unit of text."""

    length: int  # in characters, before escaping
    code: str


def _escape_plain(text: str) -> str:
    """Replace LaTeX's special characters and unsupported Unicode in `text` with commands."""
    escaped = unicodedata.normalize("NFC", text).translate(_ESCAPES)
    return re.sub(r"(?<=-)(?=-)", "{}", escaped)  # "--" is a ligature


def escape_text(text: str) -> str:
    """Escape `text`. Raw LaTeX segments are inserted unchanged, in braces to scope them."""
    return "".join(
        _escape_plain(plain) if raw is None else f"{{{raw}}}" for plain, raw in get_segments(text)
    )


def escape_paragraph(text: str) -> str:
    """Escape as `escape_text`, and allow a line break after every 20 characters of a long word."""
    chunk = re.compile(rf"(\S{{{_MAX_WORD_LENGTH // 2}}})(?=\S{{{_MAX_WORD_LENGTH // 4}}})")
    code = ""
    for plain, raw in get_segments(text):
        if raw is not None:
            code += f"{{{raw}}}"
            continue
        for i, part in enumerate(chunk.split(plain)):  # the matches have odd indices
            code += _escape_plain(part) + r"\allowbreak{}" * (i % 2)
    return code


def split_words(text: str) -> list[Word]:
    """Split `text` at spaces and within overlong words, and escape it. Raw LaTeX is not split."""
    words = [Word(0, "")]
    for plain, raw in get_segments(text):
        for i, token in enumerate(plain.split(" ") if raw is None else [plain]):
            length, code = (0, "") if i else words.pop()  # a segment continues the last word
            if raw is not None:
                words.append(Word(length + len(token), f"{code}{{{raw}}}"))
                continue
            for part in re.findall(f".{{1,{_MAX_WORD_LENGTH}}}", token) or [""]:
                words.append(Word(length + len(part), code + _escape_plain(part)))
                length, code = 0, ""
    return [word for word in words if word.code]


def to_math_mode(text: str) -> str:
    """Convert a formatted number to $...$, with powers of ten, superscript stars and infinity."""
    text = re.sub(r"(?<![\d.])1e([-+]\d+)", lambda m: f"10^{{{int(m[1])}}}", text)
    text = re.sub(r"e([-+]\d+)", lambda m: rf"{{\times}}10^{{{int(m[1])}}}", text)
    text = re.sub(r"\*+", r"{}^{\g<0>}", text)
    text = re.sub("[iI]nf", r"\\infty", text).replace("n/a", r"\mbox{n/a}")
    text = re.sub("[<>]", r"{\g<0>}", text)
    return f"${text}$"
