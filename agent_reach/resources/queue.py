"""A JetStream stream whose messages are calls."""

from typing import Annotated

from pydantic import AfterValidator, Field

from agent_reach.identifiers import origin_of
from agent_reach.resources.base import Name, Resource, Seconds, matching

_TOKEN = r"[!-)+-\-/-=?-~]+"  # printable ASCII without `*`, `.` and `>`

NatsName = Annotated[
    str, matching(r"[A-Za-z0-9_-]{1,128}", "use up to 128 letters, digits, `_` and `-`")
]


def _server(url: str) -> str:
    # The URL is not quoted, since people paste passwords in these.
    scheme, _, place = url.removesuffix("/").partition("://")
    if scheme not in ("nats", "tls") or not place or set(place) & set("@/?#, "):
        raise ValueError("name one server, like nats://host or tls://host:4222, with no password")
    origin_of(url if place.rpartition(":")[2].isdecimal() else f"{scheme}://{place}:4222")
    return url


def _long_enough(seconds: float) -> float:
    if not 1 <= seconds <= 3600:
        raise ValueError("must be from 1s to 1h")
    return seconds


class Queue(Resource):
    env: Name
    url: Annotated[str, AfterValidator(_server)]
    # Its `origins` must list the server, and its `cards` this Queue's name.
    credential: Name | None = None
    stream: NatsName
    # Which of the stream's messages are calls. Default: all.
    subject: (
        Annotated[
            str,
            matching(rf"(({_TOKEN}|\*)\.)*({_TOKEN}|\*|>)", "write a subject like calls.>"),
        ]
        | None
    ) = None
    # The durable consumer that Reach makes. Default: the Queue's name, with `_` for each `.`.
    consumer: NatsName | None = None
    # Where results are published. A stream must store this subject.
    results: Annotated[
        str,
        matching(
            rf"(?![$_]){_TOKEN}(\.{_TOKEN})*",
            "write a subject like results.orders, with no wildcard and no leading $ or _",
        ),
    ]
    # Whoever can publish to the stream calls with this principal's rights.
    principal: Name
    # Calls under way at once, at each executor.
    concurrency: Annotated[int, Field(ge=1, le=256)] = 16
    # How many more deliveries a call gets after a failure that may pass.
    retries: Annotated[int, Field(ge=0, le=1000)] = 10
    # How long the messages of an executor that has died wait for another.
    ack_wait: Annotated[Seconds, AfterValidator(_long_enough)] = 30.0
    enabled: bool = True

    @property
    def consumer_name(self) -> str:
        return self.consumer or self.name.replace(".", "_")
