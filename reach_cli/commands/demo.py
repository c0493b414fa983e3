"""`demo`."""

from typing import Annotated

import typer

from reach_cli.options import Json

app = typer.Typer()


@app.command()
def demo(
    stay: Annotated[
        bool, typer.Option("--stay", help="Afterwards, keep it running to explore.")
    ] = False,
    as_json: Json = False,
) -> None:
    """Run the whole story on a stack of its own, with a small shop."""
    from reach_cli.demo.run import run_demo

    raise typer.Exit(run_demo(stay=stay, as_json=as_json))
