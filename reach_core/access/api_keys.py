"""The form of an API key: `reach_<id>_<secret>`. Only its id and its hash are ever stored."""

import re
import secrets
from hashlib import sha256

_PREFIX = "reach_"
_ID = slice(len(_PREFIX), len(_PREFIX) + 12)

is_key = re.compile(rf"{_PREFIX}[0-9a-f]{{12}}_[0-9A-Za-z]{{32,128}}").fullmatch


def new_key() -> str:
    return f"{_PREFIX}{secrets.token_hex(6)}_{secrets.token_hex(24)}"


def key_id(key: str) -> str:
    return key[_ID]


def key_digest(key: str) -> str:
    # A key is 192 random bits, so a slow hash would add cost to every call and no safety.
    return sha256(key.encode()).hexdigest()
