"""Reading the secrets that credentials refer to."""

import base64
import os
import ssl
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from pathlib import Path

from agent_reach.errors import ReachError, Reason
from agent_reach.resources.credential import Credential, CredentialTls, HeaderSecret, Secret
from agent_reach.resources.workspace import SecretSources
from agent_reach.tls import Tls
from executor_svc.credentials.token_endpoint import OAuthClient
from reach_core.catalog.model import Catalog
from reach_core.catalog.records import DEFAULT_WORKSPACE
from reach_core.patterns import Patterns
from reach_core.providers.adapter import Auth
from reach_core.providers.masking import secrets_of_path, spellings

_MAX_SECRET_BYTES = 16 * 1024
_EVERYTHING = SecretSources(env=["*"], folders=["/."], vault=["*"])
_NOTHING = SecretSources()


@dataclass(frozen=True, slots=True)
class SecretAccess:
    """What one workspace may read."""

    env: Sequence[str]
    folders: Sequence[str]
    # From a stored secret's name to its value. Raises ValueError.
    stored: Callable[[str], str]
    vault_paths: Sequence[str] = ()
    # The same from a field in Vault. None if the executor has no Vault.
    vault: Callable[[str], str] | None = None


def sources_of(catalog: Catalog, workspace: str) -> SecretSources:
    """The executor's variables and folders that a workspace may read."""
    known = catalog.workspaces.get(workspace)
    if known and known.secrets is not None:
        return known.secrets
    return _EVERYTHING if workspace == DEFAULT_WORKSPACE else _NOTHING


def read_credential(
    credential: Credential, sources: SecretAccess
) -> tuple[Auth, OAuthClient | None]:
    """What goes to the provider, and what goes to a token endpoint.

    Raises CREDENTIAL_FAILED, naming where the secret should be but never what it is.
    """
    headers: dict[str, str] = {}
    query, secrets, client = {}, [], None
    try:
        if credential.bearer and not credential.bearer.per_user:
            secrets = [read_secret(credential.bearer, sources)]
            headers["authorization"] = f"Bearer {secrets[0]}"
        elif credential.basic:
            password = read_secret(credential.basic.password, sources)
            token = base64.b64encode(f"{credential.basic.username}:{password}".encode()).decode()
            secrets = [password, token]
            headers["authorization"] = f"Basic {token}"
        elif credential.oauth2:
            stored = credential.oauth2.client_secret
            secret = read_secret(stored, sources) if stored else ""
            # A provider with a private CA may well take its tokens from a public issuer.
            token_tls = _tls_context(credential.tls, sources, public_too=True)
            client = OAuthClient(credential.name, credential.oauth2, secret, token_tls)
            secrets = [secret, client.basic]
        for header in (each for each in credential.header_secrets if not each.per_user):
            # People also store the header's whole value.
            secrets.append(read_secret(header, sources).removeprefix(header.prefix))
            _add_header(headers, header, secrets[-1])
        for parameter in (each for each in credential.query_secrets if not each.per_user):
            secrets.append(read_secret(parameter, sources))
            query[parameter.name] = secrets[-1]
        path = read_secret(credential.path, sources) if credential.path else ""
        secrets += secrets_of_path(path)
        tls = _tls_context(credential.tls, sources, public_too=False)
        files = _tls_files(credential.tls, sources) if credential.tls else None
    except ValueError as error:
        raise ReachError(
            Reason.CREDENTIAL_FAILED, f"Credential {credential.name!r} cannot be used: {error}"
        ) from None
    return Auth(headers, query, tls, spellings(*secrets), tls_files=files, path=path), client


def with_token(shared: Auth, credential: Credential, token: str) -> Auth:
    """Puts a person's token in its place, beside the parts that everyone shares."""
    headers, query = dict(shared.headers), dict(shared.query)
    if header := next((each for each in credential.header_secrets if each.per_user), None):
        _add_header(headers, header, token)
    elif parameter := next((each for each in credential.query_secrets if each.per_user), None):
        query[parameter.name] = token
    else:
        headers["authorization"] = f"Bearer {token}"
    return replace(shared, headers=headers, query=query)


def _add_header(headers: dict[str, str], header: HeaderSecret, secret: str) -> None:
    name, value = header.name.lower(), header.prefix + secret
    headers[name] = f"{headers[name]}; {value}" if name in headers else value  # cookies


def read_text(secret: Secret, sources: SecretAccess) -> str:
    """One that is stored or in Vault may have several lines, as a private key does."""
    if secret.secret:
        return sources.stored(secret.secret)
    if not secret.vault:
        return read_secret(secret, sources)
    path = secret.vault.partition("#")[0]
    if not is_within(path, sources.vault_paths):
        raise ValueError(_out_of_bounds(f"{path} in Vault", "vault"))
    if sources.vault is None:
        raise ValueError(f"{path} is in Vault, and the executor has no REACH_VAULT_URL")
    if "\0" in (value := sources.vault(secret.vault)):
        raise ValueError(f"the secret {secret.vault} holds a NUL character")
    return value


def is_within(path: str, allowed: Sequence[str]) -> bool:
    return any(each in ("*", path) or path.startswith(f"{each}/") for each in allowed)


def read_secret(secret: Secret, sources: SecretAccess) -> str:
    if name := secret.secret or secret.vault:
        if not (value := read_text(secret, sources)).isprintable():
            raise ValueError(f"the secret {name} must be one line to be used here")
        return value
    source = f"the executor's variable {secret.env}" if secret.env else f"the file {secret.file}"
    if secret.env and secret.env not in Patterns(sources.env):
        raise ValueError(_out_of_bounds(source, "env"))
    try:
        if secret.file:
            path = allowed_file(secret.file, sources)
            with path.open("rb") as file:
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


def allowed_file(name: str, sources: SecretAccess) -> Path:
    """The permission is checked first, so that a refusal does not tell which files exist."""
    path = Path(os.path.realpath(name))
    if not any(path.is_relative_to(os.path.realpath(folder)) for folder in sources.folders):
        raise ValueError(_out_of_bounds(f"the file {name}", "folders"))
    if not path.is_file():  # reading a pipe would stall every call
        raise ValueError(f"the file {name} does not exist on the executor's machine")
    return path


def _out_of_bounds(source: str, setting: str) -> str:
    return (
        f"its workspace may not read {source}; an admin of {DEFAULT_WORKSPACE!r} can allow it "
        f"in the Workspace's `secrets.{setting}`"
    )


def _tls_files(tls: CredentialTls, sources: SecretAccess) -> Tls:
    names = (tls.ca, tls.certificate, tls.key)
    return Tls(*(allowed_file(name, sources) if name else None for name in names))


def _tls_context(
    tls: CredentialTls | None, sources: SecretAccess, *, public_too: bool
) -> ssl.SSLContext | None:
    if tls is None:
        return None
    try:
        paths = {field: allowed_file(name, sources) for field, name in tls if name}
        versions = tuple((file.st_mtime_ns, file.st_ino) for file in map(Path.stat, paths.values()))
        resolved = CredentialTls(**{field: str(path) for field, path in paths.items()})
        return _load_tls(resolved, public_too, versions)
    except OSError as error:
        cause = (
            f"{error.filename}: {error.strerror}" if error.filename else "not a matching PEM set"
        )
        raise ValueError(f"its `tls` files cannot be loaded ({cause})") from None


# Connections are pooled by context, so it stays the same object until a file is replaced.
@lru_cache(maxsize=1024)
def _load_tls(tls: CredentialTls, public_too: bool, _versions: object) -> ssl.SSLContext:
    context = ssl.create_default_context(cafile=tls.ca)
    if public_too and tls.ca:
        context.load_default_certs()
    if tls.certificate:
        context.load_cert_chain(tls.certificate, tls.key, password="")  # never prompt
    return context
