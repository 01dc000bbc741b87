"""Prevent a process from connecting to, or resolving, any host other than 127.0.0.1."""

import socket
from contextlib import ExitStack
from unittest import mock

HOST = "127.0.0.1"


class NetworkBlockedError(RuntimeError):
    """A blocked host was used. This is not an OSError, so that no HTTP library retries it."""


def block_network():
    """Make connections to other hosts, and lookups of them, raise `NetworkBlockedError`.

    The guard is active at once. Closing the returned `ExitStack` removes it.
    """
    stack = ExitStack()
    for name in ("connect", "connect_ex", "sendto"):
        guarded_method = _wrap_socket_method(getattr(socket.socket, name))
        stack.enter_context(mock.patch.object(socket.socket, name, guarded_method))
    for name in ("getaddrinfo", "gethostbyname", "gethostbyname_ex", "gethostbyaddr"):
        stack.enter_context(
            mock.patch.object(socket, name, _wrap_host_lookup(getattr(socket, name)))
        )
    return stack


def _require_loopback(host):
    if host != HOST:
        raise NetworkBlockedError(f"Tests may reach only {HOST}, not {host!r}.")


def _wrap_socket_method(method):
    """Return the socket `method` with a check of the address in its last argument."""

    def call_if_loopback(self, *args):
        if self.family in (socket.AF_INET, socket.AF_INET6):
            _require_loopback(args[-1][0])
        return method(self, *args)

    return call_if_loopback


def _wrap_host_lookup(lookup):
    """Return the function `lookup` with a check of the host in its first argument."""

    def call_if_loopback(host, *args, **kwargs):
        _require_loopback(host)
        return lookup(host, *args, **kwargs)

    return call_if_loopback
