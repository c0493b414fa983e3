"""By which host a process is reached: by others, and from its own machine."""

from collections.abc import Sequence

from reach_core.serving.server import is_loopback

_LOOPBACK_OF = {"0.0.0.0": "127.0.0.1", "::": "::1"}


def local_host(listening: str) -> str:
    return _LOOPBACK_OF.get(listening, listening)


def public_host(host: str, machine: str, certified: Sequence[str]) -> str:
    """`host`, unless it means every address: then a name that the certificate, if any, has."""
    if host not in _LOOPBACK_OF:
        return host
    exact = [name for name in certified if "*" not in name]
    return machine if machine in exact else min(exact, key=is_loopback, default=machine)
