"""One run of `reach add`, from its argument to what it reports."""

import asyncio
import getpass
from dataclasses import dataclass, field
from pathlib import Path
from time import monotonic
from urllib.parse import urlsplit

from agent_reach.client import AsyncClient
from agent_reach.connection import Connection
from agent_reach.errors import ReachError, Reason
from agent_reach.files import read_text
from agent_reach.home import Home, is_local
from agent_reach.management import Changes
from reach_cli.adding import from_address, from_config, paste
from reach_cli.adding.drafts import Document, Draft
from reach_cli.adding.from_address import AddressOptions
from reach_cli.adding.setup import Added, Setup
from reach_cli.stdio_settings import stdio_settings
from reach_cli.web import find_http, find_public_url
from reach_providers.shared.mcp_config.files import McpApp, read_client_file
from reach_providers.shared.names import prefix_from_name

_IS_REACH = "it is Reach itself"
_POLL_SECONDS = 0.5
_NO_FAULTS = (_IS_REACH, "it is disabled")


@dataclass(repr=False)
class Report:
    app: McpApp = McpApp.CLAUDE_CODE
    # The client's config, if that is what was given.
    file: str = ""
    env: str = ""
    principal: str = ""
    api_key: str = ""
    # By the client's name for each server: its Source, and its new entry.
    sources: dict[str, str] = field(default_factory=dict)
    entries: dict[str, Document] = field(default_factory=dict)
    changes: Changes = field(default_factory=list)
    skipped: list[dict[str, str]] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    # The servers that the principal has yet to log in to.
    connect: list[dict[str, str]] = field(default_factory=list)
    # By Credential: when it last did, if ever.
    connected_at: dict[str, str | None] = field(default_factory=dict)

    @property
    def text(self) -> str:
        return paste.config_text(self.app, self.entries)

    @property
    def has_failed(self) -> bool:
        return not self.entries and any(each["reason"] not in _NO_FAULTS for each in self.skipped)

    def skip(self, server: str, reason: object) -> None:
        self.skipped.append({"server": server, "reason": str(reason)})

    def document(self) -> Document:
        names = ("env", "principal", "api_key", "sources", "changes", "skipped", "notes", "connect")
        config = {"config": paste.config_of(self.app, self.entries), "config_text": self.text}
        return {name: getattr(self, name) for name in names} | {"client": self.app} | config


async def add_all(
    place: str, options: AddressOptions, *, env: str, app: McpApp | None, principal: str
) -> Report:
    report = Report()
    async with AsyncClient() as client:
        http = await find_http(client.connection)
        addresses = [each.http for each in await client.connection.members() if each.http]
        public_url = await find_public_url(client.connection)
        local = is_local(client.connection.address, Home().addresses())
        local |= urlsplit(http).hostname in ("127.0.0.1", "::1", "localhost")
        drafts = _drafts(place, options, app, addresses, report, is_local=local)
        report.app = app or report.app
        report.principal = principal or _own_principal(report.app)
        setup = Setup(client, env, report.principal, options.oauth, public_url)
        await setup.open(is_principal_chosen=bool(principal))
        report.env = setup.env
        working: list[Added] = []
        for added in await setup.add(drafts):
            report.changes += added.changes
            if added.fault:
                report.skip(added.draft.label, added.fault)
            else:
                working.append(added)
                report.notes += added.notes
        if working:
            changes, report.api_key = await setup.grant([each.source for each in working])
            report.changes += changes
        for each in working:
            entry = _entry(report, client.connection, public_url, each.source)
            report.sources[each.draft.label] = each.source
            report.entries[each.draft.label] = entry | each.draft.client_fields
            if each.personal_credential:
                await _ask_for_link(client, report, each)
    return report


async def _ask_for_link(client: AsyncClient, report: Report, added: Added) -> None:
    """The one consent is the principal's: it serves both its calls and the Source's readings."""
    credential, label = added.personal_credential, added.draft.label
    found = await client.connect(credential, env=report.env, principal=report.principal)
    if added.has_new_scopes or not found["connection"]["connected"]:
        report.connected_at[credential] = found["connection"].get("connected_at")
        again = f"reach connect {credential} --env {report.env} --principal {report.principal}"
        advice = (
            "Open this link, and its tools work a moment later. It works once, for whoever has it; "
            f"`{again}` gives another."
        )
        report.connect.append(
            {"server": label, "credential": credential, "url": found["url"], "next": advice}
        )
    else:
        await _read(client, report, label)


async def wait_for_connections(report: Report, seconds: float) -> None:
    """Takes each server off `report.connect` once it is connected and read."""
    deadline = monotonic() + seconds
    async with AsyncClient() as client:
        while report.connect and monotonic() < deadline:
            await asyncio.sleep(_POLL_SECONDS)
            own = await client.connections(env=report.env, principal=report.principal)
            since = {each["credential"]: each["connected_at"] for each in own if each["connected"]}
            connected = {name for name, at in since.items() if at != report.connected_at.get(name)}
            for each in [e for e in report.connect if e["credential"] in connected]:
                await _read(client, report, each["server"])
                report.connect.remove(each)


async def _read(client: AsyncClient, report: Report, server: str) -> None:
    """A Source that fails even so is kept, and with it the client and the person's consent."""
    try:
        found = await client.sync(report.sources[server], env=report.env)
    except ReachError as error:
        report.skip(server, error.message)
        del report.entries[server]
    else:
        report.notes.append(f"{server}: connected. Cards: {found['status']['cards']}.")
        report.notes += [*found["notes"], *(f"Flagged {each}" for each in found["flags"])]


def _drafts(
    place: str,
    options: AddressOptions,
    app: McpApp | None,
    addresses: list[str],
    report: Report,
    *,
    is_local: bool,
) -> list[Draft]:
    try:
        if "://" in place:
            if from_config.is_reach({"url": place}, addresses):
                raise ValueError(_IS_REACH)
            return [from_address.draft_of_url(place, options)]
        path = Path(place).expanduser()
        if kind := from_address.kind_of_text(read_text(path)):
            return [from_address.draft_of_file(path, kind, options)]
    except (ValueError, ReachError) as error:
        if isinstance(error, ReachError) and "://" not in place:
            raise
        shown = from_address.shown_address(place)
        message = f"Cannot add {shown}: {str(error).replace(place.partition('?')[0], shown)}"
        raise ReachError(Reason.INVALID_REQUEST, f"{message.rstrip('.')}.") from None
    if (
        options.name
        or options.base_url
        or options.token
        or options.headers
        or options.oauth.is_wanted
    ):
        message = "A config takes no --name, --base-url, --token-env, --header or OAuth option."
        raise ReachError(Reason.INVALID_REQUEST, message)
    file, drafts = read_client_file(path, app), []
    report.app, report.file, report.notes = file.app, place, list(file.notes)
    for label, entry in file.entries.items():
        try:
            if from_config.is_reach(entry, addresses):
                raise ValueError(_IS_REACH)
            drafts.append(from_config.draft_of(file, label, options.plain, is_local=is_local))
        except ValueError as error:
            report.skip(label, error)
    return drafts


def _own_principal(app: McpApp) -> str:
    try:
        user = prefix_from_name(getpass.getuser())
    except (KeyError, OSError):  # a container's user may have no name
        user = "me"
    return f"{user}-{'client' if app is McpApp.OTHER else app}"


def _entry(report: Report, connection: Connection, http: str, source: str) -> Document:
    # A client knows nothing of a private authority or a client certificate, and `reach mcp` does.
    has_own_tls = connection.tls and (connection.tls.ca or connection.tls.cert)
    if report.app in paste.STDIO_APPS or has_own_tls:
        return stdio_settings(["--source", source], report.api_key)
    login = {"Authorization": f"Bearer {report.api_key}"}
    return paste.http_entry(report.app, f"{http}/mcp/{source}", login)
