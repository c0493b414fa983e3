from starlette.applications import Starlette
from starlette.types import ASGIApp

from reach_edge.doors import Doors


def make_app(doors: Doors) -> ASGIApp:
    return Starlette()
