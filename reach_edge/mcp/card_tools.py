"""Cards as MCP tools. They come from the executor's mirror, so listing needs no router."""

from itertools import islice
from weakref import WeakKeyDictionary

import mcp_types as types

from agent_reach import jsontext
from agent_reach.tools import Format, alias, define
from agent_reach.tools.definitions import with_select
from agent_reach.tools.generic import READ_RESULT
from agent_reach.v1.router_pb2 import Tool
from reach_core.access.decision import confirmed_for
from reach_core.catalog.caller import Caller
from reach_core.catalog.card import Card
from reach_core.catalog.mcp_definitions import as_listed
from reach_core.catalog.model import Scope
from reach_core.catalog.tools import offer_of
from reach_edge.mcp import fixed
from reach_edge.mcp.protocol import Json, is_valid
from reach_edge.mcp.sources import mcp_of

# Past this, definitions crowd a model's context and some hosts drop tools.
MAX_LISTED = 40


class CardTools:
    def __init__(self) -> None:
        # Each card's latest definition, and the session-confirmed arguments that it omits.
        self._tools: WeakKeyDictionary[Card, tuple[frozenset[str], Tool]] = WeakKeyDictionary()
        self._aliases: WeakKeyDictionary[Scope, dict[str, str]] = WeakKeyDictionary()

    def listing(self, scope: Scope, caller: Caller, *, every: bool) -> list[Json]:
        """Neither health nor policies hide a tool, so a client may keep the list."""
        entries = (each.serving(caller) for each in scope.listings.values())
        offered = (card for each in entries if each.enabled and (card := each.card_for(caller)))
        first = islice(
            (card for card in offered if card.is_tool), None if every else MAX_LISTED + 1
        )
        cards = sorted(first, key=lambda card: card.name)
        # A card never takes a fixed tool's name, since a user may have set that to always allowed.
        clashes = any(alias(card.name) in fixed.KINDS for card in cards)
        if not every and (clashes or len(cards) > MAX_LISTED):
            return [*fixed.DEFINITIONS.values()]
        tools = [self._definition(card, caller) for card in cards]
        own = [fixed.GET_CALL, READ_RESULT, fixed.RUN_READS]  # any program may be PENDING
        if not all(card.is_read for card in cards):
            own += [fixed.RUN_PROGRAM, fixed.CANCEL_CALL]
        return [*tools, *(fixed.DEFINITIONS[name] for name in own)] if tools else []

    def capability(self, scope: Scope, tool: str) -> str:
        """The capability that a tool's name stands for. An unknown name is returned unchanged."""
        if "--" not in tool:
            name = tool.replace("__", ".")
            return name if name in scope.listings else tool
        if (aliases := self._aliases.get(scope)) is None:
            aliases = self._aliases[scope] = {_tool_name(name): name for name in scope.listings}
        return aliases.get(tool, tool)

    def tool(self, card: Card, caller: Caller) -> Tool:
        confirmed = frozenset(confirmed_for(caller, card))
        known = self._tools.get(card)
        if known is None or known[0] != confirmed:
            tool = define(offer_of(card, confirmed), Format.MCP)
            # A write's answer is seldom long, and each argument costs tokens in every request.
            tool = with_select(tool, Format.MCP) if card.is_read else tool
            known = self._tools[card] = confirmed, tool
        return known[1]

    def _definition(self, card: Card, caller: Caller) -> Json:
        definition: Json = jsontext.decode(self.tool(card, caller).definition)
        definition["name"] = _tool_name(card.name)
        listed = as_listed(card.spec, mcp) if (mcp := mcp_of(card)) else {}
        if listed and is_valid(types.Tool, listed | {"inputSchema": {"type": "object"}}):
            # Its server gives MCP clients the whole description, however long.
            if card.spec.description not in definition["description"]:
                definition["description"] = listed.get("description", card.spec.description)
            definition["annotations"] = listed.get("annotations", {}) | definition["annotations"]
            definition |= {key: listed[key] for key in ("icons", "_meta") if key in listed}
        return definition


def _tool_name(capability: str) -> str:
    name = alias(capability)
    return f"{name}--card" if name in fixed.KINDS else name
