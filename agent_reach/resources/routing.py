"""How sure the router must be in one environment."""

from typing import Annotated, Literal

from pydantic import Field

from agent_reach.resources.base import Name, Resource


class Routing(Resource):
    """`reach calibrate` writes it."""

    name: Literal["default"]
    env: Name
    # With less confidence than this, nothing fits.
    threshold: Annotated[float, Field(ge=0, le=1)]
