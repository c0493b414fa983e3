"""Each pyproject.toml declares what its packages import, and nothing else."""

import ast
import sys
from functools import cache
from importlib import metadata

import pytest

from tests.support.packages import ROOT, SDK, lower_bounds, pyproject

PACKAGES = pyproject(ROOT)["tool"]["hatch"]["build"]["targets"]["wheel"]["packages"]

# Needed, though no import statement names them.
LOADED_INDIRECTLY = {
    "defusedxml": "openpyxl uses it when it is installed",
    "httptools": "uvicorn's HTTP parser, which is chosen by name",
    "sentence-transformers": "imported by name",
    "tzdata": "zoneinfo reads it on a machine that has no time zones",
}

# A distribution without code of its own, and the one that it pins.
SHIPPED_IN = {"pydantic-monty": "pydantic-monty-client"}


@cache
def imports_of(package):
    """From each dotted name that is imported from another project to a file that imports it."""
    found = {}
    for path in (ROOT / package).rglob("*.py"):
        for node in ast.walk(ast.parse(path.read_bytes())):
            if isinstance(node, ast.Import):
                found |= {each.name: path for each in node.names}
            elif isinstance(node, ast.ImportFrom) and not node.level:
                found |= {f"{node.module}.{each.name}": path for each in node.names}
    own = {*PACKAGES, *sys.stdlib_module_names}
    return {name: path for name, path in found.items() if name.partition(".")[0] not in own}


@cache
def modules_of(distribution):
    if distribution in LOADED_INDIRECTLY:
        return set()
    return {
        ".".join([*file.parts[:-1], file.name.partition(".")[0]]).removesuffix(".__init__")
        for file in metadata.files(SHIPPED_IN.get(distribution, distribution))
        if file.suffix in (".py", ".so")
    }


def provides(distribution, name):
    # By file, since distributions share namespaces such as `google` and `opentelemetry`.
    parts = name.split(".")
    return any(".".join(parts[: n + 1]) in modules_of(distribution) for n in range(len(parts)))


@pytest.mark.parametrize(
    ("folder", "packages"), [(ROOT, PACKAGES), (SDK, ["agent_reach"])], ids=["reach", "sdk"]
)
def test_what_is_imported_is_declared_with_a_lower_bound(folder, packages):
    declared = lower_bounds(folder)
    imported = {name: path for each in packages for name, path in imports_of(each).items()}
    providers = {name: {each for each in declared if provides(each, name)} for name in imported}

    undeclared = {name: imported[name] for name in imported if not providers[name]}
    unused = set(declared).difference(LOADED_INDIRECTLY, *providers.values())
    unbounded = [name for name, bound in declared.items() if bound is None]
    assert (undeclared, unused, unbounded) == ({}, set(), [])


def test_the_sdk_has_the_version_of_reach_and_fits_wherever_reach_does():
    for field in ("version", "requires-python"):
        assert pyproject(SDK)["project"][field] == pyproject(ROOT)["project"][field]
    whole = lower_bounds(ROOT)
    assert [name for name, bound in lower_bounds(SDK).items() if bound > whole[name]] == []


def test_the_image_is_built_from_every_package():
    assert {f"!{name}" for name in PACKAGES} <= set((ROOT / ".dockerignore").read_text().split())
