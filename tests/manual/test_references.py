"""No block of the manual goes untested, and what its prose names exists."""

import pkgutil
import re
from pathlib import Path

import pytest
import typer

from executor_svc.settings import ExecutorSettings, VaultSettings
from prober_svc.settings import ProberSettings
from reach_cli.main import build_app
from reach_stack.settings import StackSettings
from router_svc.settings import RouterSettings
from tests.manual.pages import NOT_RUN, PAGES, ROOT, blocks, prose, runnable

# Options in the prose that are other programs'.
FOREIGN_OPTIONS = {"--client-cert-auth", "--quota-backend-bytes", "--token"}


def spans(page):
    return [" ".join(each.split()) for each in re.findall(r"`([^`]+)`", prose(page))]


def options_in(text):
    return set(re.findall(r"(?<![\w-])--[a-z][a-z-]*", text))


def options_of(command):
    own = {name for each in command.params for name in (*each.opts, *each.secondary_opts)}
    below = map(options_of, getattr(command, "commands", {}).values())
    return own.union(*below, {"--help"})


@pytest.fixture(scope="module")
def reach():
    return typer.main.get_command(build_app())


def test_every_page_with_a_block_is_followed_by_a_test():
    tests = "".join(each.read_text() for each in Path(__file__).parent.glob("test_*.py"))
    followed = set(re.findall(r'^@follows\("(.+)"\)', tests, re.M))
    assert followed == {page for page in PAGES if runnable(page)}
    assert {page for page, _ in NOT_RUN} <= set(PAGES)


def test_every_named_command_and_option_exists(reach):
    anywhere = options_of(reach) | {"--workspace"} | FOREIGN_OPTIONS
    named, unknown = set(), []
    for page in PAGES:
        for span in spans(page):
            if span.startswith("--") and page != "docs/reference/benchmarks.md":
                unknown += [(page, each) for each in options_in(span) - anywhere]
            elif typed := re.match(r"(?:\w+=\S+ )*reach (?:--workspace \S+ )?(.*)", span):
                commands = [reach]
                for word in typed[1].split():
                    if not (word[0].islower() and hasattr(commands[0], "commands")):
                        break
                    commands = [commands[0].commands.get(each) for each in word.split("\\|")]
                    assert all(commands), (page, span)
                    named.add(word)
                known = set().union(*map(options_of, commands))
                unknown += [(page, span, each) for each in options_in(typed[1]) - known]
    assert unknown == []
    assert named >= reach.commands.keys()


def test_every_named_variable_is_read():
    read = {
        f"{settings.model_config['env_prefix']}{field}".upper()
        for settings in (
            StackSettings,
            ExecutorSettings,
            VaultSettings,
            ProberSettings,
            RouterSettings,
        )
        for field in settings.model_fields
    }
    source = ("agent_reach", "reach_cli", "reach_core", "benchmarks")
    for folder in (*source, "tests/chaos", "tests/integration"):
        for file in (ROOT / folder).rglob("*.py"):
            read.update(re.findall(r"""["'](REACH_\w+)["']""", file.read_text()))
    for page in PAGES:
        named = re.findall(r"\bREACH_\w+", "\n".join([*spans(page), *blocks(page)]))
        assert set(named) <= read, page


@pytest.mark.parametrize("name", [*PAGES, "CHANGELOG.md"])
def test_every_link_leads_somewhere(name):
    page = ROOT / name
    for link in re.findall(r"\]\((?!https?://)([^)]+)\)", page.read_text()):
        path, _, anchor = link.partition("#")
        target = page.parent / path if path else page
        assert target.exists(), link
        if anchor:
            headings = re.findall(r"^#+ (.*)", prose(target), re.M)
            anchors = [re.sub(r"[^\w\- ]", "", h.lower()).replace(" ", "-") for h in headings]
            assert anchor in anchors, link


def test_the_contents_list_every_page():
    listed = {f"docs/{each}" for each in re.findall(r"\]\(([^)]+)\)", prose("docs/README.md"))}
    assert {page for page in PAGES if page.startswith("docs/")} - listed == {"docs/README.md"}


def is_source_path(word):
    """Paths under `./` and `.venv/` are the reader's own."""
    if not re.fullmatch(r"[\w.][\w.*/-]*", word) or word.startswith(("./", ".venv/")):
        return False
    top, slash, _ = word.partition("/")
    return word.endswith((".py", ".sh", "/")) or bool(slash and (ROOT / top).is_dir())


@pytest.mark.parametrize("name", [*PAGES, "CHANGELOG.md"])
def test_every_named_source_path_exists(name):
    """A path is written from the repository's root, or from the page's own folder."""
    paths = filter(is_source_path, " ".join(spans(name)).split())
    folders = ROOT, (ROOT / name).parent
    assert [each for each in paths if not any(any(f.glob(each)) for f in folders)] == []


@pytest.mark.parametrize("name", [*PAGES, "CHANGELOG.md"])
def test_every_named_module_and_its_attribute_exists(name):
    packages = "|".join(each.parent.name for each in ROOT.glob("*/__init__.py"))
    for dotted in re.findall(rf"(?<![\w./])(?:{packages})(?:\.\w+)+", " ".join(spans(name))):
        pkgutil.resolve_name(dotted)
