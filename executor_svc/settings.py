from pydantic import SecretStr
from pydantic_settings import BaseSettings, SettingsConfigDict


class ExecutorSettings(BaseSettings):
    model_config = SettingsConfigDict(env_prefix="REACH_", env_ignore_empty=True, frozen=True)

    # postgresql://USER:PASSWORD@HOST/NAME. Default: SQLite in the state folder.
    database: SecretStr | None = None
    # valkey://HOST:PORT, for quotas that executors share. Default: the database.
    valkey: SecretStr | None = None
