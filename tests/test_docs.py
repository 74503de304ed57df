"""The manual's links lead somewhere, and its commands exist."""

import re
import shlex

import pytest
from conftest import ROOT
from typer.main import get_command

from uavbench.cli.main import app

PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted((ROOT / "docs").rglob("*.md"))]
CODE_BLOCK = re.compile(r"^ *```.*?\n(.*?)^ *```", re.DOTALL | re.MULTILINE)


def anchors(page):
    """The anchors that GitHub gives a page's headings."""
    headings = re.findall(r"^#+ (.+)", CODE_BLOCK.sub("", page.read_text()), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def broken_links(page):
    broken = []
    for link in re.findall(r"\]\(([^)\s]+)\)", CODE_BLOCK.sub("", page.read_text())):
        if link.startswith(("http://", "https://")):
            continue
        name, _, anchor = link.partition("#")
        target = page.parent / name if name else page
        if not target.exists() or (anchor and anchor not in anchors(target)):
            broken.append(link)
    return broken


def unknown_words(arguments):
    """The command or the options among these arguments that uavbench does not have."""
    command, words = get_command(app), shlex.split(arguments, comments=True)
    while hasattr(command, "commands") and words and not words[0].startswith("-"):
        name = words.pop(0)
        if name not in command.commands:
            return [name]
        command = command.commands[name]
    known = {"--help"}
    for parameter in command.params:
        known.update(parameter.opts, parameter.secondary_opts)
    options = [word.partition("=")[0] for word in words if word.startswith("--")]
    return [option for option in options if option not in known]


def unknown_in_commands(page):
    code = "\n".join(CODE_BLOCK.findall(page.read_text())).replace("\\\n", " ")
    # A command starts a line, or follows `&&`, a prompt or a launcher such as srun.
    calls = re.findall(r"(?:^ *|&& |\$ |^srun .*? )uavbench ([^\n|&;]+)", code, re.MULTILINE)
    return [word for arguments in calls for word in unknown_words(arguments)]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_every_link_leads_somewhere(page):
    assert broken_links(page) == []


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_every_command_and_option_exists(page):
    assert unknown_in_commands(page) == []


def test_mistakes_in_a_page_are_found(tmp_path):
    page = tmp_path / "page.md"
    page.write_text(
        "## `run`, and more\n[a](#run-and-more) [b](page.md#comment) [c](gone.md)\n"
        "```sh\n# comment\nuavbench run smoke --dry-run \\\n  --wet-run  # --unread\n"
        "cd x && uavbench data chekc x\nsrun --gpus 1 uavbench status x --json --gpus=1\n```\n"
    )
    assert broken_links(page) == ["page.md#comment", "gone.md"]
    assert unknown_in_commands(page) == ["--wet-run", "chekc", "--gpus"]
