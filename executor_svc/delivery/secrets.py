"""Reading the secrets that credentials refer to."""

import base64
import os
import ssl
from functools import lru_cache
from pathlib import Path
from urllib.parse import quote, quote_plus

from agent_reach.errors import ReachError, Reason
from agent_reach.resources.credential import Credential, Secret, Tls
from executor_svc.adapters.base import Auth

_MAX_SECRET_BYTES = 16 * 1024
# Masking anything shorter would garble ordinary data, and it is no secret anyway.
_SHORTEST_MASKED = 6


def read_credential(credential: Credential) -> Auth:
    """Raises CREDENTIAL_FAILED, naming where the secret should be but never what it is."""
    headers, query, secrets = {}, {}, []
    try:
        if credential.bearer:
            secrets = [read_secret(credential.bearer)]
            headers["authorization"] = f"Bearer {secrets[0]}"
        elif credential.header:
            secrets = [read_secret(credential.header)]
            headers[credential.header.name.lower()] = credential.header.prefix + secrets[0]
        elif credential.query:
            secrets = [read_secret(credential.query)]
            query[credential.query.name] = secrets[0]
        elif credential.basic:
            password = read_secret(credential.basic.password)
            token = base64.b64encode(f"{credential.basic.username}:{password}".encode()).decode()
            secrets = [password, token]
            headers["authorization"] = f"Basic {token}"
        tls = _tls_context(credential.tls) if credential.tls else None
    except ValueError as error:
        raise ReachError(
            Reason.CREDENTIAL_FAILED, f"Credential {credential.name!r} cannot be used: {error}"
        ) from None
    return Auth(headers, query, tls, spellings(*secrets))


def spellings(*secrets: str) -> tuple[str, ...]:
    forms = {form for each in secrets for form in (each, quote(each, ""), quote_plus(each))}
    return tuple(sorted((f for f in forms if len(f) >= _SHORTEST_MASKED), key=len, reverse=True))


def read_secret(secret: Secret) -> str:
    source = f"the executor's variable {secret.env}" if secret.env else f"the file {secret.file}"
    try:
        if secret.file:
            if not Path(secret.file).is_file():  # reading a pipe would stall every call
                raise ValueError(f"{source} does not exist on the executor's machine")
            with Path(secret.file).open("rb") as file:
                value = file.read(_MAX_SECRET_BYTES + 1).decode("utf-8-sig")
        else:
            value = os.environ.get(secret.env or "", "")
    except OSError as error:
        raise ValueError(f"{source} cannot be read ({error.strerror})") from None
    except UnicodeDecodeError:
        raise ValueError(f"{source} is not UTF-8 text") from None
    if not value.strip():
        raise ValueError(f"{source} is empty or not set")
    if len(value) > _MAX_SECRET_BYTES or not value.strip().isprintable():
        raise ValueError(f"{source} must hold one line of at most 16 KiB")
    return value.strip()


def _tls_context(tls: Tls) -> ssl.SSLContext:
    try:
        files = [Path(path).stat() for path in (tls.ca, tls.certificate, tls.key) if path]
        return _load_tls(tls, tuple((file.st_mtime_ns, file.st_ino) for file in files))
    except OSError as error:
        cause = (
            f"{error.filename}: {error.strerror}" if error.filename else "not a matching PEM set"
        )
        raise ValueError(f"its `tls` files cannot be loaded ({cause})") from None


# Connections are pooled by context, so it stays the same object until a file is replaced.
@lru_cache(maxsize=1024)
def _load_tls(tls: Tls, _versions: object) -> ssl.SSLContext:
    context = ssl.create_default_context(cafile=tls.ca)
    if tls.certificate:
        context.load_cert_chain(tls.certificate, tls.key, password="")  # never prompt
    return context
