"""A server as a desktop client describes it, split into what a card may hold and its secrets."""

import os
import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any
from urllib.parse import parse_qsl, urlencode, urlsplit

from pydantic import BaseModel, ConfigDict

from agent_reach.resources.credential import origin_of
from reach_core.patterns import Patterns

_REFERENCE = re.compile(r"\$\{(?:env:)?([A-Za-z_]\w*)\}")
_SECRET_NAME = re.compile(r"key|token|secret|passw|pass\b|pwd|auth|credential|bearer|cookie", re.I)
_SECRET_VALUE = re.compile(
    r"://[^/\s]*@"  # a password in a URL
    r"|[0-9a-f]{8}(-[0-9a-f]{4}){3}-"  # a UUID
    r"|(?<![a-z0-9])(?=[a-z]*\d)[a-z0-9]{20,}",  # a long run of letters and digits
    re.I,
)
_HARMLESS = re.compile(r"|\d{1,5}|true|false|debug|info|warn(ing)?|error|/[\w./ :-]*", re.I)


class Described(BaseModel):
    """An entry of `mcpServers`."""

    model_config = ConfigDict(coerce_numbers_to_str=True)

    type: str = ""
    url: str = ""
    headers: dict[str, str] = {}
    command: str = ""
    args: list[str] = []
    env: dict[str, str] = {}
    cwd: str = ""
    disabled: bool = False


@dataclass
class Server:
    name: str
    # The `mcp` part of its cards, apart from the tool.
    fields: dict[str, Any] = field(default_factory=dict)
    credential: dict[str, Any] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)
    # To list its tools with, and never to print.
    variables: dict[str, str] = field(default_factory=dict, repr=False)
    headers: dict[str, str] = field(default_factory=dict, repr=False)
    query: dict[str, str] = field(default_factory=dict, repr=False)
    secrets: list[str] = field(default_factory=list, repr=False)

    def hide(self, what: str, text: str) -> tuple[str, str]:
        """The executor's variable that will hold a secret, and the secret."""
        value = _REFERENCE.sub(lambda found: _variable(found[1]), text)
        if whole := _REFERENCE.fullmatch(text):
            variable = whole[1]
        else:
            variable = re.sub(r"[^A-Z0-9]+", "_", f"MCP_{self.name}_{what}".upper())
        self.secrets.append(value)
        self.notes.append(f"{self.name}: give the executor the value of {what} as {variable}.")
        return variable, value


def separate(name: str, described: Described, plain: Patterns) -> Server:
    """Raises ValueError, without quoting a secret, if no card can stand for the server."""
    if described.disabled:
        raise ValueError("it is disabled")
    if described.type == "sse":
        raise ValueError("it uses the retired HTTP+SSE transport; give its Streamable HTTP URL")
    if bool(described.url) == bool(described.command):
        raise ValueError("it needs exactly one of `url` and `command`")
    server = Server(name)
    (_at_url if described.url else _as_command)(server, described, plain)
    server.fields = {key: value for key, value in server.fields.items() if value}
    return server


def _at_url(server: Server, described: Described, plain: Patterns) -> None:
    url = urlsplit(described.url)
    if _SECRET_VALUE.search(url.path) and "url" not in plain:
        raise ValueError("its URL's path may hold a secret; if it does not, pass `--plain url`")
    origin = origin_of(url._replace(query="", fragment="").geturl())
    schemes: list[dict[str, Any]] = []
    headers, query = {}, []
    for name, text in described.headers.items():
        if _is_plain(name, text, plain):
            headers[name] = text
        elif name.lower() == "authorization" and text.lower().startswith("bearer "):
            variable, value = server.hide("token", text[len("bearer ") :])
            server.headers["authorization"] = f"Bearer {value}"
            schemes.append({"bearer": {"env": variable}})
        else:
            variable, server.headers[name.lower()] = server.hide(name, text)
            schemes.append({"header": {"name": name, "env": variable}})
    for name, text in parse_qsl(url.query, keep_blank_values=True):
        if _is_plain(name, text, plain):
            query.append((name, text))
        else:
            variable, server.query[name] = server.hide(name, text)
            schemes.append({"query": {"name": name, "env": variable}})
    if len(schemes) > 1:
        raise ValueError(
            "several of its headers or parameters may be secrets, and a Credential holds one; "
            "name those that are not with `--plain`"
        )
    if not all(value.isprintable() for value in server.headers.values()):
        raise ValueError("one of its headers holds a control character")
    server.credential = {**schemes[0], "origins": [origin]} if schemes else {}
    server.fields = {"url": url._replace(query=urlencode(query)).geturl(), "headers": headers}


def _as_command(server: Server, described: Described, plain: Patterns) -> None:
    env: dict[str, Any] = {}

    def refer(name: str, text: str) -> None:
        variable, server.variables[name] = server.hide(name, text)
        env[name] = {"env": variable}

    for name, text in described.env.items():
        if _is_plain(name, text, plain):
            env[name] = server.variables[name] = text
        else:
            refer(name, text)
    args = list(described.args)
    for position, text in enumerate(described.args):
        name = f"ARG_{position + 1}"
        if name not in plain and _may_be_secret(described.args, position):
            refer(name, text)
            args[position] = f"${{{name}}}"
    cwd = described.cwd
    if not cwd and any(map(_is_nearby, [described.command, *args])):
        cwd = "."
    server.fields = {
        "command": described.command,
        "args": args,
        "env": env,
        "cwd": cwd and str(Path(cwd).absolute()),
    }


def _is_plain(name: str, text: str, plain: Patterns) -> bool:
    """When in doubt it is a secret: a needless reference costs less than a leak."""
    if name in plain:
        return not _REFERENCE.search(text)
    suspect = _SECRET_NAME.search(name) or _SECRET_VALUE.search(text)
    return not text or (not suspect and _HARMLESS.fullmatch(text) is not None)


def _may_be_secret(args: Sequence[str], position: int) -> bool:
    text, before = args[position], args[position - 1] if position else ""
    if _REFERENCE.search(text):
        return True
    if os.path.lexists(text):
        return False
    labels = re.findall(r"(?<![\w-])[\w-]+(?=\"?[=:])", text)
    if before.startswith("-") and "=" not in before and not text.startswith("-"):
        labels.append(before)
    return bool(_SECRET_VALUE.search(text) or any(map(_SECRET_NAME.search, labels)))


def _is_nearby(word: str) -> bool:
    return not word.startswith("/") and os.path.lexists(word)


def _variable(name: str) -> str:
    if not os.environ.get(name):
        raise ValueError(f"it needs the variable {name}, which is not set")
    return os.environ[name]
