"""`new` and `schema`: help with writing resources by hand."""

import re
from typing import Annotated, Any

import typer

from reach_cli.options import Json
from reach_cli.output import json_text, print_json, say

app = typer.Typer()

# Hidden, because `reach apply FOLDER` reads every other JSON file as a resource.
_SCHEMA_FILE = "./.resources.schema.json"
_CARD = """\
# yaml-language-server: $schema={schema}
# For completion in your editor: reach schema > {schema}
name: {name}
env: {env}
# Agents choose by these words. Say what it does and returns, as its users would.
description: {description}
# examples: ["a request that it answers", "another, in other words"]
# not_for: ["a similar request that it cannot answer"]
# owner: your-team
effect: {effect} # read, write or destructive. Reads are retried; a write is made at most once.
input_schema: # JSON Schema. What the URL does not use goes to the query (GET) or a JSON body.
  type: object
  properties:{properties}
    # limit: {{type: integer, description: How many to return.}}
  required: {required}
entrypoints: # tried in order
  - http:
      method: {method}
      url: {url} # like https://api.example.com/stock/{{sku}}
    # credential: my-api # the name of a Credential, never a secret
    # timeout: 2s
# result: {{select: data, note: "What a model should know to read the answer."}}
# freshness: {{field: as_of, max_age: 30m}}
# rate_limit: 60/m
# fallback_message: "What the agent can say when this is down."
"""


@app.command()
def new(
    name: Annotated[str, typer.Argument(metavar="NAME", help="Like inventory.query.")],
    url: Annotated[
        str, typer.Option("--url", metavar="URL", help="What to call; {x} is an argument.")
    ] = "",
    env: Annotated[str, typer.Option("--env", metavar="ENV", help="The environment.")] = "dev",
    effect: Annotated[
        str, typer.Option("--effect", metavar="EFFECT", help="read (GET), write or destructive.")
    ] = "read",
    as_json: Json = False,
) -> None:
    """Print a commented card to fill in. With --url, it applies as it stands."""
    from agent_reach.resources import parse_card
    from agent_reach.yamltext import parse_yaml
    from reach_core.catalog.card import compile_card

    compile_card(parse_card(next(parse_yaml(_card(name, url or "http://h", env, effect)))[0]))
    text = _card(name, url, env, effect)
    if as_json:
        print_json(next(parse_yaml(text))[0])
    else:
        say(text.rstrip())
        if not url:
            say("Fill in `url` before you apply it.", err=True)


def _card(name: str, url: str, env: str, effect: str) -> str:
    arguments = list(dict.fromkeys(re.findall(r"\{([^{}]+)\}", url)))
    properties = "".join(f"\n    {json_text(each)}: {{type: string}}" for each in arguments)
    # JSON is YAML too, and keeps any text as text.
    return _CARD.format(
        schema=_SCHEMA_FILE,
        name=json_text(name),
        env=json_text(env),
        description=json_text(re.sub(r"[._-]+", " ", name).strip().capitalize() + "."),
        effect=effect if effect.isalpha() else json_text(effect),
        properties=properties or " {} # remove these braces when you add the first",
        required=json_text(arguments),
        method="GET" if effect.lower() == "read" else "POST",
        url=json_text(url),
    )


@app.command()
def schema(as_json: Json = False) -> None:
    """Print the JSON Schema of resource files, for editors."""
    print_json(resources_schema())


def resources_schema() -> dict[str, Any]:
    """In draft 7, which every editor reads. Rules between fields are left to `reach apply`."""
    from pydantic.json_schema import models_json_schema

    from agent_reach.resources import KINDS

    _, generated = models_json_schema(
        [(kind, "validation") for kind in KINDS.values()], ref_template="#/definitions/{model}"
    )
    definitions = generated["$defs"]
    for definition in definitions.values():
        for field in definition.get("properties", {}).values():
            field.pop("title", None)
            _as_duration(field)
    for model in KINDS.values():
        definition = definitions[model.__name__]
        definition["properties"] = {"kind": {"type": "string"}, **definition["properties"]}
        # `apply --env` can fill it in.
        definition["required"] = [name for name in definition["required"] if name != "env"]
    definitions["Grant"] = {"anyOf": [{"type": "string"}, definitions["Grant"]]}
    definitions["Resource"] = {
        "type": "object",
        "properties": {"kind": {"enum": list(KINDS), "default": "Capability"}},
        "allOf": [
            {
                "if": {
                    "properties": {"kind": {"const": kind}},
                    "required": [] if kind == "Capability" else ["kind"],
                },
                "then": {"$ref": f"#/definitions/{model.__name__}"},
            }
            for kind, model in KINDS.items()
        ],
    }
    one = {"$ref": "#/definitions/Resource"}
    return {
        "$schema": "http://json-schema.org/draft-07/schema#",
        "title": "Agent-Reach resources",
        "if": {"type": "array"},
        "then": {"items": one},
        "else": one,
        "definitions": definitions,
    }


def _as_duration(field: dict[str, Any]) -> None:
    """A duration is held as seconds, but written as text."""
    from agent_reach.durations import format_duration

    for each in (field, *field.get("anyOf", ())):
        if each.get("type") == "string":
            for bound in ("ge", "le", "minimum", "maximum"):
                each.pop(bound, None)
            if isinstance(field.get("default"), float):
                field["default"] = format_duration(field["default"])
