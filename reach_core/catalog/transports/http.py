import re
from typing import Any

from agent_reach.errors import Violation, pointer
from agent_reach.resources import Capability, Effect, Entrypoint
from reach_core.catalog.transports.plan import Plan, check_described
from reach_core.catalog.transports.templates import check_xml, names_in, not_in_xml
from reach_core.catalog.urls import UrlTemplate, as_text
from reach_core.expressions import projection

# A value that the card fixes may be a key. One that is a `{placeholder}` is not.
_FIXED_VALUE = re.compile(r"=(?!\{[^{}]*\}(?:&|$))[^&]*")
_MUTATION = re.compile(r"(?:^|\})\s*mutation\b")


class HttpPlan(Plan):
    def __init__(self, card: Capability, entrypoint: Entrypoint) -> None:
        assert entrypoint.http is not None
        http = self.spec = entrypoint.http
        is_read, template = card.effect is Effect.READ, http.template
        self.method = http.method or ("GET" if is_read and not template else "POST")
        self.url = UrlTemplate(http.url, card.input_schema)
        self.origins, self.variables = self.url.origins, self.url.variables
        place, mark, query = http.url.strip().partition("?")
        self.address = f"{self.method} {place}{mark}{_FIXED_VALUE.sub('=***', query)}"
        if not self.origins[0].startswith(("http://", "https://")):
            raise ValueError("the URL must start with http:// or https://")
        authority = "/".join(http.url.split("/")[:3])
        for name, conversion in card.normalize.items():
            if conversion.converts and f"{{{name}}}" in authority:
                raise ValueError(f"{name!r} picks the host, so `normalize` cannot convert it")
        if is_read and self.method in ("PUT", "PATCH", "DELETE"):
            raise ValueError(f"{self.method} changes things, so the card's effect cannot be read")
        self._in_headers = [
            name for name, place in http.arguments.items() if place.to in ("header", "cookie")
        ]
        self._in_xml = names_in(template.xml) if template else frozenset()
        self.in_template = self._in_xml | names_in(template and template.data)
        check_described(card, [*http.arguments, *self.in_template])
        if template and template.xml:
            check_xml(template.xml)
        if is_read and template and _MUTATION.search(re.sub("#.*", "", template.graphql or "")):
            raise ValueError("a mutation changes things, so the card's effect cannot be read")
        if http.pages and not is_read:
            raise ValueError("`pages` is for reads only")
        self.cursor = projection(http.pages.cursor) if http.pages and http.pages.cursor else None

    def violations(self, arguments: dict[str, Any]) -> list[Violation]:
        found = self.url.violations(arguments) if self.url.variables else []
        for name in self._in_headers:
            if not as_text(arguments.get(name)).isprintable():
                found.append(Violation(pointer([name]), "cannot hold control characters"))
        for name in self._in_xml:
            if not_in_xml(as_text(arguments.get(name))):
                found.append(Violation(pointer([name]), "holds a character that XML cannot"))
        return found
