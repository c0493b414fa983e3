"""Templates, which escape every value, and how they write numbers, times and JSON."""

import re
from datetime import UTC, datetime
from pathlib import Path
from typing import Any
from urllib.parse import urlencode

import msgspec
from jinja2 import Environment, FileSystemLoader, StrictUndefined

from agent_reach import jsontext
from agent_reach.durations import roughly
from agent_reach.errors import ReachError, shorten
from reach_core import timeline
from reach_core.percentages import percent
from reach_edge.console.page_request import address_of
from reach_edge.console.plots import PERIODS
from reach_edge.console.states import state_after, state_of

# These hide or reorder text, so that an approver would read other arguments than are sent.
_DECEIVING = re.compile("[\u200b\u200e\u200f\u202a-\u202e\u2060-\u2069\ufeff]")


def _json(value: Any, indent: int = 2) -> str:
    return _spelled_out(msgspec.json.format(jsontext.encode(value), indent=indent).decode())


def _spelled_out(text: str) -> str:
    return _DECEIVING.sub(lambda found: f"\\u{ord(found[0]):04x}", text)


def _moment(value: str | int) -> str:
    return value if isinstance(value, str) else datetime.fromtimestamp(value, UTC).isoformat()


def _link(path: str, *given: dict[str, Any], **more: Any) -> str:
    fields = {name: value for each in (*given, more) for name, value in each.items()}
    query = urlencode({name: value for name, value in fields.items() if value})
    return f"{path}?{query}" if query else path


templates = Environment(
    loader=FileSystemLoader(Path(__file__).with_name("templates")),
    autoescape=True,
    undefined=StrictUndefined,
    auto_reload=False,
    trim_blocks=True,
    lstrip_blocks=True,
)
templates.filters |= {
    "json": _json,
    "spelled_out": _spelled_out,
    "around_call_ids": re.compile(r"(?<=call )([0-9a-f]{24})\b").split,
    "moment": _moment,
    "percent": percent,
    "shorten": shorten,
    "number": lambda value: f"{value:,.10g}",
    "ms": lambda value: roughly(value / 1000) if value else "–",
}
templates.tests["problem"] = lambda value: isinstance(value, ReachError)
templates.globals |= {
    "link": _link,
    "periods": list(PERIODS),
    "timeline": timeline,
    "address_of": address_of,
    "state_of": state_of,
    "state_after": state_after,
}
