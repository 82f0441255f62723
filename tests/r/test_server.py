"""The process that serves R, and R's serialization format, which R itself checks."""

import math
import socket
import struct
import subprocess
import sys
from pathlib import Path

import pytest

import dilstat
from dilstat.r.nodes import to_doubles, to_list, to_matrix, to_strings, to_vector
from dilstat.r.serialization import serialize_node, unserialize

START_SCRIPT = Path(__file__).parents[2] / "R" / "inst" / "start_server.py"


def test_server_accepts_only_the_client_with_its_token():
    _, port, token, _ = subprocess.check_output([sys.executable, START_SCRIPT]).split()
    address = "127.0.0.1", int(port)
    with socket.create_connection(address) as connection:
        connection.sendall(b"x" * len(token))
        assert connection.recv(1) == b""
    with socket.create_connection(address) as connection:
        connection.sendall(token)
        request = serialize_node(to_vector("list", ["declarations", to_list({}), None]))
        connection.sendall(struct.pack("=d", len(request)) + request)
        reader = connection.makefile("rb")
        response = unserialize(reader.read(int(struct.unpack("=d", reader.read(8))[0])))
    assert response["value"]["version"] == dilstat.__version__


@pytest.mark.parametrize(
    ("node", "code"),
    [
        (to_doubles([1.5, None, math.nan, -math.inf]), "c(1.5, NA, NA, -Inf)"),
        (to_strings(["Zürich", None, ""]), r'c("Z\u00fcrich", NA, "")'),
        (to_vector("logical", [True, None]), "c(TRUE, NA)"),
        (to_vector("integer", []), "integer()"),
        (to_matrix([[1, 2]], "a", "bc"), "rbind(a = c(b = 1, c = 2))"),
        (
            to_list({"a": None, "b": False}, "k"),
            'structure(list(a = NULL, b = FALSE), class = "k")',
        ),
    ],
)
def test_r_reads_a_serialized_node(r, node, code):
    is_identical = r("function(bytes, x) identical(unserialize(as.raw(unlist(bytes))), x)")
    assert is_identical(list(serialize_node(node)), r(code))[0]


@pytest.mark.parametrize(
    ("code", "expected"),
    [
        ("list(a = 1:2, b = list(a = 'x'), c = NULL)", {"a": [1, 2], "b": {"a": "x"}, "c": None}),
        ("list(c(x = 0.5), c(TRUE, NA), character(), list(1))", [0.5, [True, None], [], [1.0]]),
        (r"c(iconv('\u00fc', 'UTF-8', 'latin1'), '\u4e2d', NA)", ["ü", "中", None]),
        ("as.raw(7)", b"\x07"),
    ],
)
def test_python_reads_what_r_serializes(r, code, expected):
    data = r(f"as.integer(serialize({code}, NULL, xdr = FALSE, version = 2))")
    assert unserialize(bytes(list(data))) == expected
