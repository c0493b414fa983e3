"""Following a paged answer, up to the card's cap and never off the entrypoint's origin."""

import re
from collections.abc import Awaitable, Callable
from dataclasses import replace
from time import monotonic
from typing import Any
from urllib.parse import parse_qsl, quote, urljoin, urlsplit

from agent_reach import jsontext
from agent_reach.errors import Reason
from agent_reach.resources.credential import origin_of
from agent_reach.resources.transports.http import Pages
from executor_svc.adapters.base import MAX_ANSWER_BYTES, Answer, Outbound
from executor_svc.adapters.http_request import HttpRequest, build_request, http_plan, with_query
from reach_core.expressions import EvaluationError

Exchange = Callable[[HttpRequest, Outbound], Awaitable[Answer]]

_LINK = re.compile(r"<([^<>]*)>([^<]*)")
_IS_NEXT = re.compile(r"""\brel\s*=\s*(?:"[^"]*\bnext\b|next\b)""", re.IGNORECASE)


async def read_pages(exchange: Exchange, outbound: Outbound, pages: Pages) -> Answer:
    """The first page's answer, with every page's items in its list."""
    deadline, request = monotonic() + outbound.timeout, build_request(outbound)
    first: Answer | None = None
    gathered: list[Any] = []
    seen, size = set(), 0
    for _ in range(pages.max_pages):
        seen.add((request.url, request.body))
        page = await exchange(
            request, replace(outbound, timeout=max(deadline - monotonic(), 0.001), sink=None)
        )
        if page.reason or page.unreadable:
            return page
        if (items := _items(page.data, pages.items)) is None:
            if first is None and outbound.target.card.refused:
                return page  # it may be a refusal with a good status
            page.unreadable = f"it has no list at `{pages.items}`"
            return page
        if first is None:
            first, gathered = page, items
        else:
            gathered += items
        try:
            following = _following(request, outbound, pages, page, len(gathered)) if items else None
        except (ValueError, EvaluationError) as error:
            page.reason, page.message = (
                Reason.UPSTREAM_ERROR,
                f"Its next page cannot be read: {error}",
            )
            page.data = None
            return page
        if following is None:
            return first
        size += len(jsontext.encode(items))
        if size > MAX_ANSWER_BYTES or (following.url, following.body) in seen:
            break
        request = following
    assert first is not None
    first.warnings += (f"cut: the data may be incomplete: it stops after {len(seen)} pages.",)
    return first


def _items(data: Any, path: str) -> list[Any] | None:
    for field in path.split(".") if path else ():
        data = data.get(field) if isinstance(data, dict) else None
    return data if isinstance(data, list) else None


def _following(
    request: HttpRequest, outbound: Outbound, pages: Pages, page: Answer, count: int
) -> HttpRequest | None:
    cursor = http_plan(outbound).cursor
    found = cursor.of(page.data) if cursor else None
    if pages.by == "link":
        link = (
            found
            if cursor
            else next(
                (url for url, rest in _LINK.findall(page.link) if _IS_NEXT.search(rest)), None
            )
        )
        return _at_link(request, outbound, str(link)) if link else None
    if pages.by == "offset":
        found = int(outbound.arguments.get(pages.parameter) or 0) + count
    elif found is None or found is False or found == "":
        return None
    return build_request(replace(outbound, arguments=outbound.arguments | {pages.parameter: found}))


def _at_link(request: HttpRequest, outbound: Outbound, link: str) -> HttpRequest:
    url = quote(urljoin(request.url, link).partition("#")[0], "%/:?[]@!$&'()*+,;=")
    try:
        stays = origin_of(url) == origin_of(request.url)
    except ValueError:
        stays = False
    if not stays:
        raise ValueError("it is on another origin")
    present = dict(parse_qsl(urlsplit(url).query))
    missing = {name: value for name, value in outbound.auth.query.items() if name not in present}
    return request._replace(url=with_query(url, missing))
