"""A card and its arguments as an HTTP request. Free of I/O."""

from typing import Any, NamedTuple
from urllib.parse import quote

from agent_reach import jsontext
from executor_svc.adapters.base import Outbound
from executor_svc.adapters.http_templates import template_body
from reach_core.catalog.transports.http import HttpPlan
from reach_core.catalog.urls import as_text

_WITHOUT_BODY = frozenset({"GET", "HEAD", "DELETE", "OPTIONS"})


class HttpRequest(NamedTuple):
    method: str
    url: str
    headers: dict[str, str]
    body: bytes | None


def http_plan(outbound: Outbound) -> HttpPlan:
    plan = outbound.target.endpoint.plan
    assert isinstance(plan, HttpPlan)
    return plan


def build_request(outbound: Outbound) -> HttpRequest:
    plan, arguments, auth = http_plan(outbound), outbound.arguments, outbound.auth
    http, template = plan.spec, plan.url
    headers = {"accept": "application/json, */*;q=0.5"}
    query: dict[str, Any] = {}
    body: dict[str, Any] = {}
    cookies = []
    has_body = plan.method not in _WITHOUT_BODY
    for name, value in arguments.items():
        if placement := http.arguments.get(name):
            name = placement.name or name
            if placement.to in ("query", "body"):
                (query if placement.to == "query" else body)[name] = value
            elif value is not None and placement.to == "header":
                headers[name.lower()] = as_text(value)
            elif value is not None:
                cookies.append(f"{name}={quote(as_text(value), '')}")
        elif name not in template.variables:
            (body if has_body else query)[name] = value

    if cookies:
        headers["cookie"] = "; ".join(cookies)
    payload = None
    if http.template:
        payload, headers["content-type"] = template_body(http.template, arguments, body)
    elif has_body or body:
        payload, headers["content-type"] = jsontext.encode(body), "application/json"
    for name, value in http.headers.items():
        headers[name.lower()] = value
    headers.update(outbound.headers)
    headers.update(auth.headers)
    url = template.origin(arguments) + template.path_and_query(arguments)
    if query or auth.query:
        # An argument never overrides or repeats what the card or its credential fixes.
        pairs = {name: value for name, value in query.items() if name not in template.query_names}
        url = with_query(url, pairs | dict(auth.query))
    return HttpRequest(plan.method, url, headers, payload)


def with_query(url: str, query: dict[str, Any]) -> str:
    pairs = [
        f"{quote(name, '')}={quote(as_text(each), '')}"
        for name, value in query.items()
        for each in (value if isinstance(value, list) else [value])
        if each is not None
    ]
    return f"{url}{'&' if '?' in url else '?'}{'&'.join(pairs)}" if pairs else url
