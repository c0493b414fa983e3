"""Small documents for tests."""


def card(name, *urls, effect="read", entrypoint=None, **fields):
    """A card with one HTTP entrypoint for each URL; `entrypoint` holds fields for all of them."""
    extra = dict(entrypoint or {})
    http = extra.pop("http", {})
    return {
        "name": name,
        "env": "prod",
        "description": f"The capability {name}.",
        "effect": effect,
        "entrypoints": [{"http": {"url": url, **http}, **extra} for url in urls],
        **fields,
    }


def schema(*required, **properties):
    """An object schema; a property is a type's name or a schema."""
    described = {k: {"type": v} if isinstance(v, str) else v for k, v in properties.items()}
    return {"type": "object", "properties": described, "required": list(required)}


def principal(name, *allow, **fields):
    return {"kind": "Principal", "name": name, "allow": list(allow), **fields}


def credential(name, *origins, cards=("*",), **fields):
    return {
        "kind": "Credential",
        "name": name,
        "env": "prod",
        "origins": list(origins),
        "cards": list(cards),
        **fields,
    }
