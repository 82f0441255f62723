"""The Python process that serves one R session. R/inst/start_server.py starts it.

R does not embed Python, because that needs a shared library which some builds lack. The server
listens on the loopback interface until a client sends its random token, and then answers that
client alone until it disconnects. Each message is a byte count, as a double, and a serialized R
value.
"""

import io
import os
import secrets
import signal
import socket
import struct
import sys
import threading
from _thread import interrupt_main
from contextlib import redirect_stderr, redirect_stdout, suppress
from queue import SimpleQueue

from dilstat.r.bridge import call
from dilstat.r.nodes import Node, to_list, to_strings
from dilstat.r.serialization import serialize_node, unserialize

_BYTE_COUNT = struct.Struct("=d")
_CONNECT_TIMEOUT_SECONDS = 60
_TOKEN_TIMEOUT_SECONDS = 5


def serve_r_session() -> None:
    """Print the port, token and process ID on one line, and answer the requests of R."""
    token = secrets.token_hex(16)
    with socket.create_server(("127.0.0.1", 0)) as listener:
        print("listening", listener.getsockname()[1], token, os.getpid(), flush=True)
        os.dup2(os.open(os.devnull, os.O_WRONLY), 1)  # nothing reads the pipe from here on
        connection = _accept_client(listener, token.encode())
    connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job ignores it
    requests: SimpleQueue[bytes] = SimpleQueue()
    threading.Thread(target=_receive_requests, args=(connection, requests), daemon=True).start()
    console = _RConsole(connection)
    with (
        suppress(ConnectionError, KeyboardInterrupt),
        redirect_stdout(console),
        redirect_stderr(console),
    ):
        while request := requests.get():
            _send_node(connection, _answer_request(request))


def _receive_requests(connection: socket.socket, requests: SimpleQueue[bytes]) -> None:
    """Queue each request. When R disconnects, interrupt any computation and queue an empty one."""
    with suppress(ConnectionError), connection.makefile("rb") as reader:
        while prefix := reader.read(_BYTE_COUNT.size):
            requests.put(reader.read(int(_BYTE_COUNT.unpack(prefix)[0])))
    interrupt_main()
    requests.put(b"")


def _accept_client(listener: socket.socket, token: bytes) -> socket.socket:
    """Return the first connection that sends `token`. Exit if no client connects in time."""
    listener.settimeout(_CONNECT_TIMEOUT_SECONDS)
    while True:
        try:
            connection, _ = listener.accept()
        except TimeoutError:
            sys.exit()
        connection.settimeout(_TOKEN_TIMEOUT_SECONDS)
        with suppress(OSError):
            if secrets.compare_digest(connection.recv(len(token)), token):
                connection.settimeout(None)
                return connection
        connection.close()


def _answer_request(request: bytes) -> Node:
    """Return the R list that answers `request`: an operation, its arguments and R's directory."""
    try:
        operation, arguments, directory = unserialize(request)
    except TypeError as error:
        return to_list({"error": str(error), "kind": "TypeError"})
    with suppress(OSError, TypeError):  # R's directory may have been deleted
        os.chdir(directory)
    response = call(operation, arguments)
    return to_list(response | {"warnings": to_strings(response["warnings"])})


def _send_node(connection: socket.socket, node: Node) -> None:
    message = serialize_node(node)
    connection.sendall(_BYTE_COUNT.pack(len(message)) + message)


class _RConsole(io.StringIO):
    """A stream that sends its text, such as a progress bar, to R's console as a bare string."""

    def __init__(self, connection: socket.socket) -> None:
        super().__init__()
        self._connection = connection

    def write(self, text: str) -> int:
        _send_node(self._connection, text)
        return len(text)
