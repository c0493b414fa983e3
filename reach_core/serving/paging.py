"""Pages of a list. A token names the last item sent, so a change between pages skips nothing."""

import base64
from collections.abc import Callable, Mapping
from typing import TypeVar

from google.protobuf.message import Message

from agent_reach.errors import ReachError, Reason

T = TypeVar("T")
M = TypeVar("M", bound=Message)

MAX_PAGE_SIZE = 1000
# Half of what a gRPC client accepts by default.
MAX_PAGE_BYTES = 2 * 1024 * 1024


def page(
    items: Mapping[str, T], size: int, token: str, render: Callable[[T], M]
) -> tuple[list[M], str]:
    """The items after the token in the order of their keys, and the next token."""
    try:
        after = base64.b64decode(token, b"-_", validate=True).decode()
    except ValueError:
        raise ReachError(Reason.INVALID_REQUEST, "That page token is not one of ours.") from None
    size = size if 0 < size < MAX_PAGE_SIZE else MAX_PAGE_SIZE
    rendered: list[M] = []
    used = 0
    for key in sorted(key for key in items if key > after):
        if len(rendered) == size or used > MAX_PAGE_BYTES:
            return rendered, base64.urlsafe_b64encode(after.encode()).decode()
        rendered.append(render(items[key]))
        used += rendered[-1].ByteSize()
        after = key
    return rendered, ""
