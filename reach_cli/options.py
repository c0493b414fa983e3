"""Options that several commands share."""

from typing import Annotated

import typer

Json = Annotated[bool, typer.Option("--json", help="Print one JSON document, for errors too.")]
Env = Annotated[
    str,
    typer.Option(
        "--env", metavar="ENV", help="The environment. Needed only where there are several."
    ),
]
