from pathlib import Path
from urllib.parse import urlsplit

from pydantic import Field, SecretStr
from pydantic_settings import BaseSettings, SettingsConfigDict

from agent_reach.errors import ReachError, Reason
from reach_core.serving.server import is_loopback

_SHORTEST_KEY = 32


class ExecutorSettings(BaseSettings):
    model_config = SettingsConfigDict(env_prefix="REACH_", env_ignore_empty=True, frozen=True)

    # postgresql://USER:PASSWORD@HOST/NAME. Default: SQLite in the state folder.
    database: SecretStr | None = None
    # valkey://HOST:PORT, for quotas that executors share. Default: the database.
    valkey: SecretStr | None = None
    # Encrypts stored secrets. After commas, earlier keys that only decrypt. Default: a key in etcd.
    encryption_key: SecretStr | None = None

    @property
    def encryption_keys(self) -> list[str]:
        given = self.encryption_key.get_secret_value().split(",") if self.encryption_key else []
        keys = [each.strip() for each in given]
        if any(len(each) < _SHORTEST_KEY for each in keys):
            raise ReachError(
                Reason.INVALID_REQUEST,
                f"REACH_ENCRYPTION_KEY needs at least {_SHORTEST_KEY} random characters. "
                "`openssl rand -hex 32` makes a key.",
            )
        return keys


class VaultSettings(BaseSettings):
    """Vault or OpenBao, and one way to log in to it."""

    model_config = SettingsConfigDict(env_prefix="REACH_VAULT_", env_ignore_empty=True, frozen=True)

    url: str = ""
    namespace: str = ""
    ca: Path | None = None
    # Allows clear text beyond loopback.
    insecure: bool = False
    # Seconds between readings of each secret.
    refresh: float = Field(30.0, ge=0.1)
    token: SecretStr | None = None
    token_file: Path | None = None
    # AppRole.
    role_id: str = ""
    secret_id: SecretStr | None = None
    # Kubernetes, or any method that takes a role and a JWT.
    role: str = ""
    jwt_file: Path = Path("/var/run/secrets/kubernetes.io/serviceaccount/token")
    # Where the method is mounted. Default: `approle` or `kubernetes`.
    auth_mount: str = ""

    def check(self) -> None:
        url = urlsplit(self.url)
        if url.scheme not in ("http", "https") or not url.hostname or "@" in url.netloc:
            fault = "REACH_VAULT_URL must be like https://vault.example.com:8200."
        elif url.scheme == "http" and not (self.insecure or is_loopback(url.hostname)):
            fault = (
                "Reaching Vault without TLS would expose its secrets. Give REACH_VAULT_URL an "
                "https address, or set REACH_VAULT_INSECURE=1 if something else encrypts them."
            )
        elif sum(map(bool, (self.token, self.token_file, self.role_id, self.role))) != 1:
            fault = (
                "Vault needs exactly one of REACH_VAULT_TOKEN, REACH_VAULT_TOKEN_FILE, "
                "REACH_VAULT_ROLE_ID and REACH_VAULT_ROLE."
            )
        elif bool(self.role_id) != bool(self.secret_id):
            fault = "REACH_VAULT_ROLE_ID and REACH_VAULT_SECRET_ID go together."
        elif self.ca and not self.ca.is_file():
            fault = f"REACH_VAULT_CA names {self.ca}, which is not a file."
        else:
            return
        raise ReachError(Reason.INVALID_REQUEST, fault)
