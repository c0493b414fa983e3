"""Taking secrets out of what a provider sent back."""

from typing import Any

from agent_reach import jsontext

MASK = "***"


def mask_secrets(data: Any, secrets: tuple[str, ...]) -> Any:
    # Searching the encoded form is far cheaper than a walk, and nearly always finds nothing.
    text = jsontext.encode(data)
    found = [secret for secret in secrets if jsontext.encode(secret)[1:-1] in text]
    return _masked(data, found) if found else data


def _masked(value: Any, secrets: list[str]) -> Any:
    if isinstance(value, dict):
        return {_masked(key, secrets): _masked(each, secrets) for key, each in value.items()}
    if isinstance(value, list):
        return [_masked(each, secrets) for each in value]
    if isinstance(value, str):
        for secret in secrets:
            value = value.replace(secret, MASK)
        return value
    return MASK if any(secret in str(value) for secret in secrets) else value
