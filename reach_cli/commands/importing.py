"""`import`."""

import typer

from reach_cli.importers.a2a.command import app as a2a
from reach_cli.importers.grpc.command import app as grpc
from reach_cli.importers.mcp.command import app as mcp
from reach_cli.importers.openapi.command import app as openapi

app = typer.Typer()
sources = typer.Typer()
app.add_typer(sources, name="import", help="Write cards from a description that you already have.")
for source in (openapi, grpc, mcp, a2a):
    sources.add_typer(source)
