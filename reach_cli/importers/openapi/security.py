"""Security schemes as references to Credentials, and drafts of those."""

import re
from typing import Any
from urllib.parse import urljoin

from reach_cli.importers.openapi.operations import Operation
from reach_cli.importers.openapi.source import Node, Source, mapping, sequence


class Security:
    def __init__(self, source: Source) -> None:
        self._source = source
        root = source.root
        self._schemes = mapping(
            root.get("securityDefinitions")
            or mapping(root.get("components")).get("securitySchemes")
        )

    def schemes_for(self, operation: Operation) -> list[str]:
        """The schemes of the requirement that is simplest to meet."""
        stated = sequence(operation.fields.get("security", self._source.root.get("security")))
        options = [list(each) for each in stated if mapping(each)]
        return min(options, key=self._effort, default=[])

    def carries(self, name: str, parameter: Node) -> bool:
        """Whether a parameter is where the scheme's key goes."""
        scheme = self._scheme(name)
        return all(
            str(scheme.get(key)).lower() == str(parameter.get(key)).lower()
            for key in ("in", "name")
        )

    def draft(self, name: str, credential: str, base_url: str) -> Node:
        """The part of a Credential that says how its secret is sent."""
        scheme = self._scheme(name)
        secret = {"env": re.sub(r"\W|^(?=\d)", "_", credential).upper()}
        kind, key = str(scheme.get("type")), scheme.get("name")
        how = str(scheme.get("scheme", kind)).lower()
        if kind == "apiKey" and scheme.get("in") == "cookie":
            return {"header": {"name": "Cookie", "prefix": f"{key}=", **secret}}
        if kind == "apiKey":
            return {"query" if scheme.get("in") == "query" else "header": {"name": key, **secret}}
        if how == "basic":
            return {"basic": {"username": "USERNAME", "password": secret}}
        if kind == "mutualTLS":
            return {"tls": {"certificate": "/path/to/client.pem", "key": "/path/to/client.key"}}
        if kind == "http" and how != "bearer":
            return {
                "header": {"name": "Authorization", "prefix": f"{scheme.get('scheme')} ", **secret}
            }
        flow: Any = mapping(scheme.get("flows")).get("clientCredentials")
        if url := mapping(scheme if scheme.get("flow") == "application" else flow).get("tokenUrl"):
            client = {"client_id": "CLIENT_ID", "client_secret": secret}
            return {"oauth2": {"token_url": urljoin(f"{base_url}/", str(url)), **client}}
        return {"bearer": secret}

    def _scheme(self, name: str) -> Node:
        return self._source.follow(self._schemes.get(name))

    def _effort(self, names: list[str]) -> tuple[int, bool]:
        scheme = self._scheme(names[0])
        is_one_secret = (
            scheme.get("type") == "apiKey" or str(scheme.get("scheme")).lower() == "bearer"
        )
        return len(names), not is_one_secret
