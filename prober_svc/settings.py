"""The prober's settings, each read from `REACH_PROBER_<NAME>`."""

from pydantic import PositiveFloat
from pydantic_settings import BaseSettings, SettingsConfigDict


class ProberSettings(BaseSettings):
    model_config = SettingsConfigDict(env_prefix="REACH_PROBER_", frozen=True, allow_inf_nan=False)

    # The most seconds between two pings of a provider that answers.
    ping_interval: PositiveFloat = 5.0
    # Seconds between the overlapping checks that follow a first failure.
    recheck_interval: PositiveFloat = 0.5
