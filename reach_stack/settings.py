from pathlib import Path
from typing import Literal

from pydantic import Field, SecretStr
from pydantic_settings import BaseSettings, SettingsConfigDict

from agent_reach.home import Home


class StackSettings(BaseSettings):
    model_config = SettingsConfigDict(env_prefix="REACH_", env_ignore_empty=True, frozen=True)

    home: Path = Field(default_factory=lambda: Home().path)
    services: tuple[str, ...] = ("registry", "router", "executor", "prober")
    host: str = "127.0.0.1"
    port: int = Field(7470, ge=0, le=65535)
    http_port: int = Field(7471, ge=0, le=65535)
    # The host that others reach this process by, if not `host`.
    advertise: str = ""
    # etcd's endpoints. Empty runs a private etcd in the state folder.
    etcd: str = ""
    # The registry's address, for a process without one. Empty reads it from the state folder.
    url: str = ""
    # Both default to the files in the state folder, which the registry makes if they are missing.
    admin_key: SecretStr | None = None
    service_key: SecretStr | None = None
    log_level: Literal["debug", "info", "warning", "error"] = "info"
