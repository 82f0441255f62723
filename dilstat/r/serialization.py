"""R's binary serialization format, version 2, in this machine's byte order.

It is what ``serialize(x, NULL, xdr = FALSE, version = 2)`` writes and ``unserialize`` reads. Each
item is a 32-bit word of type and flags, a length, the values, and then any attributes as a
pairlist. See "Serialization Formats" in the manual R Internals.
"""

import math
from struct import Struct, pack, unpack_from
from typing import Any

from dilstat.r.nodes import Node

# Item types
_SYMBOL, _PAIRLIST, _STRING, _LOGICAL, _INTEGER, _DOUBLE = 1, 2, 9, 10, 13, 14
_CHARACTER, _LIST, _RAW, _NULL, _SYMBOL_REFERENCE = 16, 19, 24, 254, 255
_VECTOR_TYPES = {
    "logical": _LOGICAL,
    "integer": _INTEGER,
    "double": _DOUBLE,
    "character": _CHARACTER,
    "list": _LIST,
}
# Flags of any item, and the encodings of a string
_HAS_CLASS, _HAS_ATTRIBUTES, _HAS_TAG = 1 << 8, 1 << 9, 1 << 10
_LATIN1, _UTF8, _ASCII = 1 << 14, 1 << 15, 1 << 18

_pack_word, _pack_prefix, _pack_double = (Struct(code).pack for code in ("=i", "=ii", "=d"))
_HEADER = b"B\n" + pack("=iii", 2, 0x40500, 0x20300)  # format, writer's and oldest reader's version
_NA_INTEGER = -(2**31)
_NA_DOUBLE = pack("=Q", 0x7FF00000000007A2)
_NA_STRING = _pack_prefix(_STRING, -1)
_NULL_ITEM = _pack_word(_NULL)
_ATTRIBUTE_PREFIX = _pack_word(_PAIRLIST | _HAS_TAG) + _pack_word(_SYMBOL)


def serialize_node(node: Node) -> bytes:
    """Return the bytes from which R's ``unserialize`` builds the value that `node` describes."""
    chunks = [_HEADER]
    _write_node(node, chunks)
    return b"".join(chunks)


def _write_node(node: Node, chunks: list[bytes]) -> None:
    """Append the item for `node` to `chunks`."""
    if node is None:
        chunks.append(_NULL_ITEM)
        return
    if not isinstance(node, tuple):
        is_text, is_flag = isinstance(node, str), isinstance(node, bool)
        node = "character" if is_text else "logical" if is_flag else "double", [node], {}
    r_type, values, attributes = node
    if attributes:
        attributes = {name: value for name, value in attributes.items() if value is not None}
    flags = _HAS_ATTRIBUTES | _HAS_CLASS * ("class" in attributes) if attributes else 0
    chunks.append(_pack_prefix(_VECTOR_TYPES[r_type] | flags, len(values)))
    if r_type == "list":
        for value in values:
            _write_node(value, chunks)
    elif r_type == "character":
        chunks += map(_encode_string, values)
    elif r_type == "double":
        chunks += [_NA_DOUBLE if x is None or x != x else _pack_double(x) for x in values]
    else:
        chunks += [_pack_word(_NA_INTEGER if x is None or x != x else int(x)) for x in values]
    if attributes:
        for name, attribute in attributes.items():
            chunks += _ATTRIBUTE_PREFIX, _encode_string(name)
            _write_node(attribute, chunks)
        chunks.append(_NULL_ITEM)


def _encode_string(text: str | None) -> bytes:
    """Return the item for one element of a character vector."""
    if text is None:
        return _NA_STRING
    data = text.encode(errors="replace")
    return _pack_prefix(_STRING | (_ASCII if text.isascii() else _UTF8), len(data)) + data


def unserialize(data: bytes) -> Any:
    """Return the Python value of the serialized R vector or list in `data`.

    A named list becomes a dict, a raw vector bytes, an atomic vector of length one a scalar, and
    any other vector a list. A numeric NA is NaN, and any other NA is None. Of the attributes, only
    the names of a list are kept.
    """
    return _Reader(data).read_item()


class _Reader:
    """A position in serialized `data`, and the symbols read so far, to which later items refer."""

    def __init__(self, data: bytes) -> None:
        self.data, self.offset = data, len(_HEADER)
        self.symbols: list[str] = []

    def read_word(self) -> int:
        self.offset += 4
        return int(unpack_from("=i", self.data, self.offset - 4)[0])

    def read_bytes(self, count: int) -> bytes:
        self.offset += count
        return self.data[self.offset - count : self.offset]

    def read_item(self) -> Any:
        flags = self.read_word()
        item_type = flags & 0xFF
        if item_type == _NULL:
            return None
        if item_type == _SYMBOL_REFERENCE:
            return self.symbols[(flags >> 8) - 1]
        if item_type == _SYMBOL:
            self.symbols.append(self.read_item())
            return self.symbols[-1]
        if item_type == _PAIRLIST and flags & _HAS_TAG:  # attributes: name, value, and the rest
            return {self.read_item(): self.read_item(), **(self.read_item() or {})}
        length = self.read_word()
        if item_type == _STRING:
            encoding = "latin-1" if flags & _LATIN1 else "utf-8"
            return None if length < 0 else self.read_bytes(length).decode(encoding, "replace")
        values = self.read_values(item_type, length)
        attributes = self.read_item() if flags & _HAS_ATTRIBUTES else {}
        if item_type == _LIST and "names" in attributes:
            names = [attributes["names"]] if length == 1 else attributes["names"]
            return dict(zip(names, values, strict=True))
        return values[0] if length == 1 and item_type not in (_LIST, _RAW) else values

    def read_values(self, item_type: int, length: int) -> Any:
        if item_type in (_CHARACTER, _LIST):
            return [self.read_item() for _ in range(length)]
        if item_type == _RAW:
            return self.read_bytes(length)
        if item_type == _DOUBLE:
            return list(unpack_from(f"={length}d", self.read_bytes(8 * length)))
        if item_type not in (_INTEGER, _LOGICAL):
            raise TypeError(f"Expected numbers, text or a list; got R's type number {item_type}.")
        integers = unpack_from(f"={length}i", self.read_bytes(4 * length))
        if item_type == _LOGICAL:
            return [None if x == _NA_INTEGER else bool(x) for x in integers]
        return [math.nan if x == _NA_INTEGER else x for x in integers]
