"""The body of an answer as a JSON value."""

import base64
from email.message import Message
from functools import lru_cache
from typing import Any

from agent_reach import jsontext
from executor_svc.adapters.xmltext import decode_xml, xml_charset


def decode_body(body: bytes, content_type: str) -> Any:
    """Raises ValueError if the body is not what its type says."""
    if not body:
        return None
    media, charset = _parse_type(content_type)
    is_json = media.endswith(("/json", "+json"))
    is_xml = media.endswith(("/xml", "+xml"))
    if is_xml:
        charset = xml_charset(body, charset)
    if charset in ("", "utf-8", "utf8"):
        charset = "utf-8-sig"
    if is_json and charset == "utf-8-sig" and not body.startswith(b"\xef"):
        return _json(body)
    if not (is_json or is_xml or media.startswith("text/")):
        return {"media_type": media, "base64": base64.b64encode(body).decode()}
    try:
        text = body.decode(charset)
    except (UnicodeError, LookupError):
        raise ValueError(f"it is not {charset.removesuffix('-sig')} text") from None
    if is_json:
        return _json(text)
    if text.lstrip().startswith(("{", "[")):  # many servers send JSON under another type
        try:
            return jsontext.decode(text)
        except ValueError:
            pass
    # Pages and pictures are documents, whose order and mixed text JSON would lose.
    is_data = is_xml and not media.endswith(("/xhtml+xml", "/svg+xml"))
    return decode_xml(text) if is_data else text


def json_or_text(text: str) -> Any:
    """Text of no stated type. `1.10` and `12e3` may be codes, which a number would not spell."""
    try:
        value = jsontext.decode(text)
    except ValueError:
        return text
    is_exact = isinstance(value, dict | list | str) or jsontext.encode(value) == text.encode()
    return value if is_exact else text


def _json(text: str | bytes) -> Any:
    try:
        return jsontext.decode(text)
    except ValueError as error:
        raise ValueError(f"it is not valid JSON ({error})") from None


@lru_cache(maxsize=256)
def _parse_type(content_type: str) -> tuple[str, str]:
    header = Message()
    header["content-type"] = content_type
    return header.get_content_type(), header.get_content_charset("")
