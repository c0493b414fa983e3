"""One connection to a Queue's server, through nats-py."""

import asyncio
import ssl
from collections.abc import AsyncIterator, Mapping
from contextlib import suppress
from datetime import datetime
from typing import Any, NamedTuple

from nats.aio.client import Client
from nats.aio.msg import Msg
from nats.errors import Error as NatsError
from nats.errors import NoRespondersError

from agent_reach import jsontext
from agent_reach.resources import Queue
from executor_svc.ledger.rules import MAX_WAITING
from executor_svc.queues.rules import Message, covers
from reach_providers.shared.servers import ServerAddress

_TIMEOUT = 5.0
# Also how long a consumer takes to notice that it should stop.
_PULL_LASTS = 0.5
_NO_CONSUMER = 10014
_PULL_EXPIRED = ("404", "408")
_ROOM_FOR_HEADERS = 128


class QueueFault(Exception):
    """Why a Queue cannot be served now."""

    def __init__(self, message: str, code: int = 0) -> None:
        super().__init__(message)
        self.code = code


class Login(NamedTuple):
    user: str | None = None
    password: str | None = None
    token: str | None = None
    tls: ssl.SSLContext | None = None

    def __repr__(self) -> str:
        return "Login()"


class JetStream:
    """Its methods raise `QueueFault`."""

    def __init__(self, queue: Queue) -> None:
        self.consumer_created = 0.0
        self._queue = queue
        self._consumer = f"{queue.stream}.{queue.consumer_name}"
        self._client = Client()
        self._arrived: asyncio.Queue[Msg | None] = asyncio.Queue()  # None once it is closed
        self._inbox = self._last_error = ""
        self._largest_result = 0

    @property
    def is_connected(self) -> bool:
        return self._client.is_connected

    async def connect(self, server: ServerAddress, address: str, login: Login) -> None:
        tls = login.tls
        if tls is None and server.origin.startswith("tls:"):
            tls = await asyncio.to_thread(ssl.create_default_context)
        try:
            await self._client.connect(
                f"nats://{f'[{address}]' if ':' in address else address}:{server.port}",
                name="agent-reach",
                user=login.user,
                password=login.password,
                token=login.token,
                tls=tls,
                tls_hostname=server.host,
                error_cb=self._note_error,
                closed_cb=self._note_closed,
                connect_timeout=int(_TIMEOUT),
                ping_interval=10,
                # It would go to servers that this one names, which egress rules have not seen.
                allow_reconnect=False,
                # These two also govern the first connection, and 0 attempts would mean no limit.
                max_reconnect_attempts=1,
                reconnect_time_wait=0,
            )
            self._inbox = self._client.new_inbox()
            await self._client.subscribe(self._inbox, cb=self._take)
        except (NatsError, OSError, ValueError) as error:
            cause = self._last_error or _words(error)
            raise QueueFault(f"Cannot connect to {server.origin} ({cause}).") from None

    async def aclose(self) -> None:
        # nats-py asserts that it has connected, in some of its paths.
        with suppress(NatsError, OSError, AssertionError):
            async with asyncio.timeout(_TIMEOUT):
                await self._client.close()

    async def prepare(self, workspace: str) -> None:
        """Check that results can be stored, and make the consumer or bring it up to date."""
        queue = self._queue
        await self.read_result_limit()
        owner = f"Agent-Reach Queue {workspace}/{queue.env}/{queue.name} as "
        wanted = {
            "durable_name": queue.consumer_name,
            "description": owner + queue.principal,
            "ack_policy": "explicit",
            "ack_wait": round(queue.ack_wait * 1e9),
            "max_deliver": -1,
            "max_ack_pending": MAX_WAITING,
            "filter_subject": queue.subject or "",
        }
        try:
            found = await self._api(f"CONSUMER.INFO.{self._consumer}")
        except QueueFault as fault:
            if fault.code != _NO_CONSUMER:
                raise
            found = {}
        config = found.get("config", {})
        described = config.get("description", "")
        if found and not described.startswith(owner):
            raise QueueFault(
                f"The consumer {queue.consumer_name} of {queue.stream} is not this Queue's. "
                "Name another in `consumer`."
            )
        # A pull that waits is from an executor that still serves the earlier principal.
        is_in_use = found and (found["num_ack_pending"] or found["num_waiting"])
        if is_in_use and described != wanted["description"]:
            raise QueueFault(
                f"Some messages were begun as {described.removeprefix(owner)!r}, and would be "
                "applied again as another principal. Keep that `principal` until they have ended."
            )
        if any(config.get(name, "") != value for name, value in wanted.items()):
            request = {"stream_name": queue.stream, "config": config | wanted}
            found = await self._api(f"CONSUMER.DURABLE.CREATE.{self._consumer}", request)
        self.consumer_created = datetime.fromisoformat(found["created"]).timestamp()

    async def read_result_limit(self) -> None:
        queue = self._queue
        streams = (await self._api("STREAM.NAMES", {"subject": queue.results})).get("streams")
        if not streams:
            raise QueueFault(f"No stream stores the subject {queue.results}. Make one for results.")
        if streams[0] == queue.stream and covers(queue.subject or ">", queue.results):
            raise QueueFault(
                "Results would be read as calls. Store them in another stream, or set `subject`."
            )
        limit = (await self._api(f"STREAM.INFO.{streams[0]}"))["config"].get("max_msg_size", -1)
        self._largest_result = min(each for each in (limit, self._client.max_payload) if each > 0)

    def room_beside(self, headers: Mapping[str, str]) -> int:
        """The size of the largest result that can go with these headers."""
        return self._largest_result - len(jsontext.encode(headers)) - _ROOM_FOR_HEADERS

    async def pull(self, most: int) -> AsyncIterator[tuple[Message, bytes]]:
        """Each message as it comes.

        Not nats-py's `fetch`, which holds messages back to fill its batch, and takes one whose
        publisher set a `Status` header for a notice from the server.
        """
        request = jsontext.encode({"batch": most, "expires": round(_PULL_LASTS * 1e9)})
        try:
            subject = f"$JS.API.CONSUMER.MSG.NEXT.{self._consumer}"
            await self._client.publish(subject, request, reply=self._inbox)
            for _ in range(most):
                async with asyncio.timeout(_PULL_LASTS + _TIMEOUT):
                    arrived = await self._arrived.get()
                if arrived is None:
                    raise ConnectionError("the connection closed")
                headers = arrived.headers or {}
                if not arrived.reply:
                    if headers.get("Status") in _PULL_EXPIRED:
                        return
                    said = headers.get("Description") or headers.get("Status")
                    raise QueueFault(f"NATS stopped delivering ({said}).")
                facts = arrived.metadata
                place = facts.stream, facts.sequence.stream, facts.timestamp.timestamp()
                yield Message(*place, facts.num_delivered, headers, arrived.reply), arrived.data
        except (NatsError, OSError) as error:
            raise self._lost(error) from None

    async def publish_result(self, headers: dict[str, str], body: bytes) -> None:
        """Returns once a stream has stored it."""
        await self._request(self._queue.results, body, headers)

    async def acknowledge(self, message: Message) -> None:
        await self._tell(message, b"+ACK")

    async def keep(self, message: Message) -> None:
        await self._tell(message, b"+WPI")

    async def give_back(self, message: Message, pause: float = 0.0) -> None:
        await self._tell(message, b'-NAK {"delay": %d}' % (pause * 1e9) if pause else b"-NAK")

    async def _tell(self, message: Message, word: bytes) -> None:
        """If the word is lost, the message is delivered again, which does no harm."""
        with suppress(NatsError, OSError):
            await self._client.publish(message.reply, word)

    async def _api(self, subject: str, request: object = None) -> dict[str, Any]:
        body = b"" if request is None else jsontext.encode(request)
        return await self._request(f"$JS.API.{subject}", body, None)

    async def _request(
        self, subject: str, body: bytes, headers: dict[str, str] | None
    ) -> dict[str, Any]:
        try:
            reply = await self._client.request(subject, body, _TIMEOUT, headers=headers)
            answer = dict(jsontext.decode(reply.data))
        except NoRespondersError:
            raise QueueFault(f"JetStream does not serve {subject}.") from None
        except (NatsError, OSError) as error:
            raise self._lost(error) from None
        except (ValueError, TypeError):
            raise QueueFault(f"Something other than JetStream answered on {subject}.") from None
        if refusal := answer.get("error"):
            message = f"NATS refused {subject} ({refusal.get('description')})."
            raise QueueFault(message, refusal.get("err_code", 0))
        return answer

    def _lost(self, error: Exception) -> QueueFault:
        """A missing permission is reported only to the callback, and its request times out."""
        cause, self._last_error = self._last_error or _words(error), ""
        return QueueFault(f"NATS did not answer ({cause}).")

    async def _take(self, message: Msg) -> None:
        self._arrived.put_nowait(message)

    async def _note_closed(self) -> None:
        self._arrived.put_nowait(None)

    async def _note_error(self, error: Exception) -> None:
        self._last_error = _words(error)


def _words(error: Exception) -> str:
    return str(error).removeprefix("nats: ") or "timed out"
