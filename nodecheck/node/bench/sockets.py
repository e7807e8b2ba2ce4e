"""Plain TCP between hosts, on ports that the kernel picks, as NCCL and gloo use it."""

from __future__ import annotations

import errno
import socket
import threading
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, Callable

BULK_BYTES = 1 << 17  # fills packets of any MTU
HEADER_BYTES = 40  # of IPv4 and TCP
LOWER_MTUS = (1500, 1200)
_IP_MTU = {socket.AF_INET: (socket.IPPROTO_IP, 14), socket.AF_INET6: (41, 24)}  # Python does not name these
_OUTCOMES = {errno.ECONNREFUSED: "refused", errno.ENETUNREACH: "no route", errno.EINVAL: "no route"}


@dataclass
class Knock:
    outcome: str  # as in `facts.sockets.Attempt`
    source: str | None = None  # the address that the kernel sent from
    mtu: int | None = None
    passing_mtu: int | None = None


def listen(address: str, token: str, patience: float) -> int:
    """Answer those who know the token, for as long as this process lives. Returns the port."""
    server, place = _socket_for(address, 0)
    server.bind(place)
    server.listen(64)

    def answer(peer: socket.socket) -> None:
        with peer, suppress(OSError):
            peer.settimeout(2 * patience)
            if _receive(peer, len(token)) == token.encode():
                peer.sendall(token.encode()[::-1])
                peer.sendall(_receive(peer, BULK_BYTES))

    def serve() -> None:
        while True:
            with suppress(ConnectionError):
                _spawn(answer, server.accept()[0])

    _spawn(serve)
    return int(server.getsockname()[1])


def knock(targets: list[tuple[str, int, str]], patience: float) -> list[Knock]:
    """Try each address, port and token, all at once."""
    knocks = [Knock("unreachable")] * len(targets)

    def examine(index: int) -> None:
        knocks[index] = _examine(*targets[index], patience)

    for thread in [_spawn(examine, index) for index in range(len(targets))]:
        thread.join()
    return knocks


def _examine(address: str, port: int, token: str, patience: float) -> Knock:
    first = _try(address, port, token, patience)
    if first.outcome == "ok":
        return first
    passing = None
    if first.outcome == "stalled":
        lower = (mtu for mtu in LOWER_MTUS if mtu < (first.mtu or 1 << 16))
        passing = next((mtu for mtu in lower if _try(address, port, token, patience / 2, mtu).outcome == "ok"), None)
    again = _try(address, port, token, patience)  # once may be a busy host
    again.passing_mtu = passing if again.outcome == "stalled" else None
    return again


def _try(address: str, port: int, token: str, patience: float, mtu: int | None = None) -> Knock:
    found = Knock("timeout")
    client, place = _socket_for(address, port)
    with client:
        client.settimeout(patience)
        if mtu:
            client.setsockopt(socket.IPPROTO_TCP, socket.TCP_MAXSEG, mtu - HEADER_BYTES)
        try:
            client.connect(place)
            found = Knock("stranger", client.getsockname()[0].partition("%")[0])
            with suppress(OSError):
                found.mtu = client.getsockopt(*_IP_MTU[client.family])
            client.sendall(token.encode())
            if _receive(client, len(token)) == token.encode()[::-1]:
                found.outcome = "stalled"
                client.sendall(bytes(BULK_BYTES))
                if len(_receive(client, BULK_BYTES)) == BULK_BYTES:
                    found.outcome = "ok"
        except OSError as error:
            if found.source is None and error.errno not in (None, errno.ETIMEDOUT):
                found.outcome = _OUTCOMES.get(error.errno or 0, "unreachable")
    return found


def _socket_for(address: str, port: int) -> tuple[socket.socket, Any]:
    family, *_, place = socket.getaddrinfo(address, port, type=socket.SOCK_STREAM, flags=socket.AI_NUMERICHOST)[0]
    return socket.socket(family), place


def _receive(peer: socket.socket, size: int) -> bytes:
    """That many bytes, or fewer if the peer closes."""
    data = b""
    while len(data) < size:
        more = peer.recv(size - len(data))
        if not more:
            break
        data += more
    return data


def _spawn(function: Callable[..., None], *arguments: Any) -> threading.Thread:
    thread = threading.Thread(target=function, args=arguments, daemon=True)
    thread.start()
    return thread
