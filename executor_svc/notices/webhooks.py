"""One signed request to a webhook, as Standard Webhooks specifies it."""

import base64
import hmac
import time

import aiohttp
from aiohttp.http_exceptions import HttpProcessingError
from yarl import URL

from agent_reach.resources import Webhook
from agent_reach.resources.credential import http_url
from agent_reach.resources.workspace import SecretSources
from agent_reach.v1.alert_pb2 import NotifyResponse
from executor_svc.adapters.http import fault_in_words
from executor_svc.delivery.secrets import read_secret
from executor_svc.egress.guard import EgressDenied

_TIMEOUT = 10.0
_SHORTEST_KEY = 24


async def post(
    session: aiohttp.ClientSession, webhook: Webhook, sources: SecretSources, id_: str, body: bytes
) -> NotifyResponse:
    try:
        url, key = _url(webhook, sources), _key(read_secret(webhook.secret, sources))
    except ValueError as error:
        return NotifyResponse(fault=f"It cannot be used: {error}")
    timestamp = str(int(time.time()))
    signature = hmac.digest(key, f"{id_}.{timestamp}.".encode() + body, "sha256")
    headers = {
        "content-type": "application/json",
        "webhook-id": id_,
        "webhook-timestamp": timestamp,
        "webhook-signature": f"v1,{base64.b64encode(signature).decode()}",
    }
    timeout = aiohttp.ClientTimeout(total=_TIMEOUT)
    try:
        async with session.post(
            url, data=body, headers=headers, allow_redirects=False, timeout=timeout
        ) as response:
            status = response.status
    except EgressDenied as denied:
        return NotifyResponse(fault=str(denied))
    except (aiohttp.ClientError, HttpProcessingError, OSError, UnicodeError) as error:
        # A Webhook has no Credential, so the advice after the semicolon is not for it.
        said = fault_in_words(error, _TIMEOUT).message.partition(";")[0]
        return NotifyResponse(fault=said.replace("provider", "receiver"))
    fault = "" if status // 100 == 2 else f"The receiver answered {status}"
    return NotifyResponse(fault=fault, status=status)


def _url(webhook: Webhook, sources: SecretSources) -> URL:
    text = read_secret(webhook.url_from, sources) if webhook.url_from else webhook.url or ""
    try:
        return URL(http_url(text), encoded=True)
    except ValueError:  # its message quotes the URL
        raise ValueError("its URL must be http or https, in ASCII, without a user") from None


def _key(secret: str) -> bytes:
    try:
        key = base64.b64decode(secret.removeprefix("whsec_"), validate=True)
    except ValueError:
        key = b""
    if len(key) < _SHORTEST_KEY:
        raise ValueError(
            f"its `secret` must be at least {_SHORTEST_KEY} bytes in base64; "
            "make one with `echo whsec_$(openssl rand -base64 32)`"
        )
    return key
