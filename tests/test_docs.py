"""The manual is true: its examples run, its commands exist, and its links lead somewhere."""

import os
import re
import shlex
import subprocess
import sys
from pathlib import Path

import pytest

from nodecheck.cli import main
from tests.judging import catalogue
from tests.running import ROOT

DOCS = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
PAGES = [*DOCS, *sorted((ROOT / "playbooks").glob("*.md"))]


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```$", page.read_text(), re.MULTILINE | re.DOTALL)


def pages_with(language):
    return pytest.mark.parametrize(
        "page", [page for page in DOCS if blocks(page, language)], ids=lambda page: page.name
    )


@pytest.fixture
def shell(tmp_path):
    """Runs a line in an empty folder that has the examples."""
    (tmp_path / "examples").symlink_to(ROOT / "examples")
    env = {**os.environ, "PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}"}
    return lambda line: subprocess.run(["bash", "-c", line], cwd=tmp_path, env=env, capture_output=True, text=True)


@pages_with("console")
def test_commands_print_what_is_shown(page, shell):
    """In what is shown, `...` stands for any text."""
    for block in blocks(page, "console"):
        for command, shown in re.findall(r"^\$ (.*)\n((?:(?!\$ ).*\n)*)", block, re.MULTILINE):
            result = shell(command)
            assert result.returncode != 2, result.stderr
            assert "Traceback" not in result.stderr
            pattern = ".*".join(re.escape(part.strip("\n")) for part in shown.split("..."))
            assert re.fullmatch(pattern, result.stdout.strip("\n"), re.DOTALL), f"$ {command}\n{result.stdout}"


@pages_with("python")
def test_python_is_from_an_example_or_runs(page, shell):
    examples = "".join(path.read_text() for path in (ROOT / "examples").rglob("*.py"))
    for block in blocks(page, "python"):
        if block not in examples:
            result = shell(f"python -c {shlex.quote(block)}")
            assert result.returncode == 0, result.stderr


def test_the_settings_shown_are_the_example():
    assert blocks(ROOT / "docs/settings.md", "toml")[0] == (ROOT / "examples/nodecheck.toml").read_text()


def test_every_option_check_and_cause_that_a_command_names_exists():
    names = catalogue().names
    sources = [*PAGES, *(ROOT / "checks").glob("*.py"), *(ROOT / "nodecheck/knowledge").rglob("*.py")]
    wrong = []
    for page in sources:
        for command, rest in re.findall(rf"nodecheck ({'|'.join(main.commands)})\b([^`#|;&\n]*)", page.read_text()):
            rest = re.sub(r"'[^']*'", "", rest).partition('"')[0].partition(". ")[0]
            known = {"--help", *(option for param in main.commands[command].params for option in param.opts)}
            named = set(re.findall(r"(?<= )--?[a-z][a-z-]*", rest)) - known
            named |= set(re.findall(r"--(?:only|skip) ([a-z][\w.-]*\w)", rest)) - names - {"host.scratch"}
            if command == "explain":
                named |= set(re.findall(r"^ ([a-z]+-[\w-]+)", rest)) - {*catalogue().causes, "scratch-unusable"}
            wrong += [f"{page.name}: {command} {name}" for name in named]
    assert wrong == []


def test_links_lead_somewhere_and_the_readme_lists_every_page():
    def linked(page):
        return {(page.parent / link).resolve() for link in re.findall(r"\]\((?!http)([^)#]+)", page.read_text())}

    assert [(page.name, target) for page in PAGES for target in linked(page) if not target.exists()] == []
    assert set(DOCS[1:]) <= linked(DOCS[0])


def test_the_reference_of_checks_is_current():
    generated = subprocess.check_output([sys.executable, ROOT / "scripts/reference.py"], text=True)
    assert (ROOT / "docs/checks.md").read_text() == generated, "run: python scripts/reference.py > docs/checks.md"
