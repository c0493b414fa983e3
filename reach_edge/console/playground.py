"""From an intent to candidates, a form and a result."""

import hashlib
import secrets
from typing import Any

from agent_reach import jsontext
from agent_reach.results import CallRecord
from reach_core.masking.sensitive import declared_by, inherited_by
from reach_edge.console.catalogue import named
from reach_edge.console.forms import arguments_of, fields_of
from reach_edge.console.masking import masked_result
from reach_edge.console.page_request import Page, PageRequest, panel


async def playground(request: PageRequest) -> Page:
    values: dict[str, Any] = {"found": None, "row": None}
    chosen = {"name": request["name"], "env": request["env"]}
    values["needs_env"] = len(request.envs) > 1 and not request["env"]
    if request["intent"].strip() and not values["needs_env"]:
        found = values["found"] = await panel(
            request.client.find(request["intent"], env=request["env"])
        )
        if not (chosen["name"] or isinstance(found, Exception)):
            chosen = {"name": found.match or "", "env": found.env}
    if chosen["name"]:
        row = values["row"] = named(request.with_fields(chosen))
        sensitive: frozenset[str] = frozenset()
        if card := row.entry.card:
            scope = request.catalog.scope(request.caller.workspace, row.env)
            sensitive = declared_by(card).names | inherited_by(scope, card)
        values["inputs"] = fields_of(row.spec.input_schema if row.spec else None, sensitive)
        values["has_secrets"] = bool(sensitive)
        values["form_id"] = secrets.token_urlsafe(12)
    return Page("playground.html", values)


async def send(request: PageRequest) -> Page:
    """The same arguments from the same form are one write, however often they are sent."""
    arguments, key = arguments_of(request.fields), ""
    if request["form_id"]:
        same = jsontext.canonical([request["form_id"], request["name"], arguments])
        key = f"console-{hashlib.sha256(same).hexdigest()[:32]}"
    result = await request.client.call(
        request["name"],
        arguments,
        env=request["env"],
        intent=request["intent"],
        idempotency_key=key,
    )
    # A read is only in the audit log, so it has no page for someone who may not read that.
    has_page = bool(result.call_id) and (
        request.may("ListEvents")
        or isinstance(await panel(request.record(result.call_id)), CallRecord)
    )
    shown = await masked_result(request, request["name"], arguments, result)
    return Page("result.html", {"result": shown, "has_page": has_page})
