"""The manual's links, length, commands and example files."""

import re
import shlex

import pytest
from typer.main import get_command

from gate.cli.app import _add_commands, app
from tests.support.manual import PAGES, ROOT, read_blocks, remove_blocks

MOST_WORDS = 19_600
GUIDES = [ROOT / "README.md", *sorted(ROOT.glob("docs/how-to/*.md"))]


def name(page):
    return str(page.relative_to(ROOT))


def list_anchors(page):
    """Return the anchors that GitHub gives the page's headings."""
    headings = re.findall(r"^#+ (.*)", remove_blocks(page.read_text()), re.M)
    slugs = [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings]
    return {
        f"{slug}-{earlier}" if (earlier := slugs[:at].count(slug)) else slug
        for at, slug in enumerate(slugs)
    }


def list_links(page):
    """Return each relative link as its file and its anchor."""
    prose = re.sub(r"`[^`\n]*`", "", remove_blocks(page.read_text()))
    links = [link.partition("#") for link in re.findall(r"\]\((?!\w+:)([^)\s]+)\)", prose)]
    return [((page.parent / path).resolve() if path else page, anchor) for path, _, anchor in links]


@pytest.mark.parametrize("page", PAGES, ids=name)
def test_every_link_and_anchor_resolves(page):
    broken = [
        f"{file}#{anchor}"
        for file, anchor in list_links(page)
        if not file.exists() or (anchor and anchor not in list_anchors(file))
    ]
    assert broken == []


def test_the_readme_links_to_every_page():
    linked = {file for file, _ in list_links(ROOT / "README.md")}
    assert [name(page) for page in PAGES if page not in linked] == ["README.md"]


def test_the_manual_stays_short():
    assert sum(len(page.read_text().split()) for page in PAGES) <= MOST_WORDS


def list_gate_commands(page):
    """Return the arguments of each `gate` command in the page's blocks and sentences."""
    blocks = [block for block in read_blocks(page) if block.language in ("sh", "console")]
    lines = "".join(block.text for block in blocks).replace("\\\n", " ")
    commands = re.findall(r"^(?:\$ )?(?:scripts/)?gate (.*)", lines, re.M)
    # A sentence may name a command without its arguments.
    commands += re.findall(r"`gate (\w+ [^`]+)`", remove_blocks(page.read_text()))
    return [shlex.split(command, comments=True) for command in commands]


@pytest.mark.parametrize("page", GUIDES, ids=name)
def test_the_command_line_accepts_each_command(page):
    _add_commands("")
    for words in list_gate_commands(page):
        command, arguments = get_command(app), list(words)
        while arguments and arguments[0] in getattr(command, "commands", ()):
            command = command.commands[arguments.pop(0)]
        assert not hasattr(command, "commands"), f"no such command: {words}"
        command.make_context("gate", arguments)  # raises on a wrong option or argument


EXAMPLES = [
    pytest.param(block, id=f"{page.stem}:{block.file}")
    for page in GUIDES
    for block in read_blocks(page)
    if block.language == "yaml"
]


@pytest.mark.parametrize("block", EXAMPLES)
def test_each_example_file_is_valid(space, block):
    space.write(block.file, block.text)
    checked = space.gate("validate", "--offline", TEAMS_WEBHOOK="json://127.0.0.1")
    assert (checked.status, "warning" in checked.text) == (0, False), checked.text


def test_the_whole_site_file_gives_the_cron_entry(space):
    blocks = read_blocks(ROOT / "docs/how-to/set-up-a-site.md")
    space.write("gate.yaml", next(block.text for block in blocks if block.file == "gate.yaml"))
    exported = space.gate("schedule", "export", "--to", "cron").stdout
    [entry] = [line for line in exported.splitlines() if not line.startswith("#")]
    assert entry.startswith("0 1 * * * ")
    assert "gate schedule run nightly" in entry
    assert str(space.home.path / "schedules/nightly.log") in entry
