"""Starts the shop's servers and tells a running Reach about them."""

import asyncio
import secrets
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from dataclasses import dataclass
from datetime import timedelta
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from agent_reach.client import AsyncClient
from agent_reach.errors import ReachError
from reach_cli.demo.shop.documents import documents
from reach_cli.demo.shop.order_desk import OrderDesk
from reach_cli.demo.shop.services import Inventory, Weather

ENV = "demo"


@dataclass
class Shop:
    primary: Inventory
    replica: Inventory
    weather: Weather
    order_desk: OrderDesk
    token: str
    agent_key: str
    applied: list[dict[str, Any]]

    async def restore(self) -> None:
        """Bring up whatever is down, and serve fresh data."""
        self.weather.data_age = timedelta()
        await self.primary.start()
        await self.order_desk.start()


@asynccontextmanager
async def open_shop(admin: AsyncClient, *, ttl: float = 15.0) -> AsyncIterator[Shop]:
    """The shop, with its order desk yet to be started. On exit its resources are deleted."""
    async with AsyncExitStack() as cleanup:
        token = secrets.token_urlsafe()
        token_file = Path(cleanup.enter_context(TemporaryDirectory(prefix="reach-shop-")), "token")
        await asyncio.to_thread(token_file.write_text, token)
        primary = await cleanup.enter_async_context(Inventory(token))
        replica = await cleanup.enter_async_context(Inventory(token))
        weather = await cleanup.enter_async_context(Weather())
        static = documents(
            "inventory.yaml",
            "weather.yaml",
            "principals.yaml",
            PRIMARY=primary.origin,
            REPLICA=replica.origin,
            WEATHER=weather.origin,
            TOKEN_FILE=str(token_file),
        )
        applied = await admin.apply(static)
        # A card outlives its provider, so the order desk's are deleted too.
        cleanup.push_async_callback(_delete, admin, documents("orders.yaml", ORDERS="") + static)
        desk_key = await admin.create_api_key("shop-order-desk")
        desk = await cleanup.enter_async_context(OrderDesk(admin.connection.address, desk_key, ttl))
        agent_key = await admin.create_api_key("shop-agent")
        yield Shop(primary, replica, weather, desk, token, agent_key, applied)


async def _delete(admin: AsyncClient, resources: list[dict[str, Any]]) -> None:
    for each in resources:
        with suppress(ReachError):  # Reach has stopped, or someone deleted it first
            kind, env = each.get("kind", "Capability"), each.get("env", "")
            await admin.delete(each["name"], kind=kind, env=env)
