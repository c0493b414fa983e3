"""A typed function as a capability, registered for as long as this process runs."""

from agent_reach import Refused, capability, serve


@capability("shipping.days", effect="read", examples=["when will my parcel arrive?"])
def days(city: str, express: bool = False) -> int:
    """How many days a parcel takes to reach a city."""
    if city not in ("Beijing", "Shanghai"):
        raise Refused(f"We do not deliver to {city}.")
    return 1 if express else 3


if __name__ == "__main__":
    serve(days, env="demo")
