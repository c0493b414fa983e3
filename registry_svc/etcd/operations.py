"""Writes, and how to split many of them into transactions that etcd accepts."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field

# etcd's default limits on one request.
MAX_OPERATIONS = 128
MAX_REQUEST_BYTES = 1536 * 1024

# A batch stops short of them, so that its caller can add a few operations and comparisons.
BATCH_OPERATIONS = MAX_OPERATIONS - 8
BATCH_BYTES = MAX_REQUEST_BYTES - 256 * 1024

_FRAMING_BYTES = 32  # tags, lengths and a lease id


@dataclass(frozen=True, slots=True)
class Put:
    key: str
    value: bytes = field(repr=False)
    lease: int = 0  # 0 detaches the key from any lease that it had


@dataclass(frozen=True, slots=True)
class Delete:
    key: str
    prefix: bool = False


Operation = Put | Delete


def batches(ops: Iterable[Operation]) -> Iterator[list[Operation]]:
    """Split operations, in order, into transactions. One over `BATCH_BYTES` goes alone."""
    batch: list[Operation] = []
    used = 0
    for op in ops:
        size = _wire_size(op)
        if batch and (len(batch) == BATCH_OPERATIONS or used + size > BATCH_BYTES):
            yield batch
            batch, used = [], 0
        batch.append(op)
        used += size
    if batch:
        yield batch


def _wire_size(op: Operation) -> int:
    key_size = len(op.key.encode())
    # A deletion by prefix carries both ends of its range.
    return _FRAMING_BYTES + key_size + (len(op.value) if isinstance(op, Put) else key_size)
