"""`Provider`: keeps a service's cards registered for as long as the service runs."""

import os
import secrets
from collections.abc import Iterable, Mapping
from contextlib import suppress
from typing import Any, Self

from agent_reach.connection import Connection
from agent_reach.durations import set_seconds
from agent_reach.errors import ReachError
from agent_reach.lease import Lease
from agent_reach.resources import Capability, load_cards, parse_card
from agent_reach.tls import Tls
from agent_reach.v1.registry_pb2 import RegisterRequest

Card = Capability | Mapping[str, Any]


class Provider:
    """Registers cards under one lease, as an async context manager.

    Enter it once your server listens: it returns when the cards are callable. It registers again
    by itself after an outage. On exit it withdraws the cards at once, then waits until Reach has
    no request under way to this instance, so that you can close your server without a failed call.

    `cards` are cards, their dictionaries, or the path of a card file. `ttl` is how many seconds
    they stay in routing if this process dies. `patience` is how long to wait at the start for a
    registry that is not up yet. `url`, `api_key` and `tls` are as for a client.
    """

    def __init__(
        self,
        cards: Iterable[Card] | Card | str | os.PathLike[str],
        url: str | None = None,
        api_key: str | None = None,
        *,
        instance: str | None = None,
        ttl: float = 15.0,
        patience: float = 10.0,
        tls: Tls | None = None,
    ) -> None:
        if isinstance(cards, str | os.PathLike):
            cards = load_cards(cards)
        listed: list[Card] = [cards] if isinstance(cards, Capability | Mapping) else list(cards)
        self.instance = instance or secrets.token_hex(4)
        self._request = RegisterRequest()
        registration = self._request.registration
        registration.instance = self.instance
        set_seconds(registration.ttl, ttl)
        for card in listed:
            parsed = card if isinstance(card, Capability) else parse_card(card)
            registration.capabilities.append(parsed.to_proto())
        self._patience = patience
        self._connection = Connection(url, api_key, tls=tls)

    async def __aenter__(self) -> Self:
        self._lease = Lease(self._connection, self._request)
        try:
            revision = await self._lease.acquire(self._patience)
            with suppress(ReachError):  # registered all the same
                await self._connection.settle(revision)
        except BaseException:
            await self.__aexit__()
            raise
        return self

    async def __aexit__(self, *_: object) -> None:
        try:
            if (revision := await self._lease.withdraw()) is not None:
                with suppress(ReachError):  # withdrawn all the same
                    await self._connection.settle(revision, drain_instance=self.instance)
        finally:
            await self._connection.close()
