"""Run the programs in the released manual on today's code, shortened.

    python scripts/released_manual.py                  every page
    python scripts/released_manual.py README export    only these

The pages come from the release's commit, so this needs the repository's history. Each runs as a test, in an empty
folder with a store of its own. A block that fails is a fault, unless CHANGELOG.md has its upgrade step. Such a step
is listed in UPGRADES, and is applied to the block before it runs.
"""

from __future__ import annotations

import argparse
import subprocess
import sys
from pathlib import Path
from typing import Any, NamedTuple

import pytest

ROOT = Path(__file__).resolve().parents[1]
sys.path.insert(0, str(ROOT))

from tests.manual import blocks, run_page  # noqa: E402

RELEASE = "262ccfe"


class Upgrade(NamedTuple):
    """A step of CHANGELOG.md, as an edit of one page."""

    page: str
    old: str
    new: str
    step: str
    """The words in which CHANGELOG.md asks for it."""


UPGRADES: list[Upgrade] = []


def git(*arguments: str) -> str:
    return subprocess.run(["git", *arguments], cwd=ROOT, check=True, stdout=subprocess.PIPE, encoding="utf-8").stdout


def released_pages() -> dict[str, str]:
    """The text of each page that has a block to run, by the page's name."""
    paths = git("ls-tree", "--name-only", RELEASE, "README.md", "docs/").splitlines()
    pages = {Path(path).stem: git("show", f"{RELEASE}:{path}") for path in paths if path.endswith(".md")}
    return {name: text for name, text in pages.items() if blocks(text)}


PAGES = released_pages()


def upgraded(name: str) -> str:
    """The page's text after its upgrade steps."""
    text, changelog = PAGES[name], (ROOT / "CHANGELOG.md").read_text("utf-8")
    for upgrade in UPGRADES:
        if upgrade.page == name:
            assert upgrade.step in changelog, f"CHANGELOG.md lacks the step {upgrade.step}"
            assert upgrade.old in text, f"The page {name} lacks {upgrade.old}"
            text = text.replace(upgrade.old, upgrade.new)
    return text


@pytest.mark.parametrize("name", PAGES)
def test_page(name: str, workspace: Any, monkeypatch: pytest.MonkeyPatch) -> None:
    run_page(upgraded(name), workspace, monkeypatch)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("pages", nargs="*", type=lambda page: Path(page).stem, help=", ".join(PAGES))
    names = parser.parse_args().pages or list(PAGES)
    if unknown := [name for name in names if name not in PAGES]:
        parser.error(f"The release has no page {unknown[0]} with blocks to run. Choose from {', '.join(PAGES)}.")
    for upgrade in UPGRADES:
        if upgrade.page in names:
            print(f"{upgrade.page}: by CHANGELOG.md's step {upgrade.step}, `{upgrade.old}` becomes `{upgrade.new}`")
    tests = [f"{Path(__file__).resolve()}::test_page[{name}]" for name in names]
    command = [sys.executable, "-m", "pytest", "-p", "tests.conftest", "-v", "--tb=short", *tests]
    return subprocess.run(command, cwd=ROOT).returncode


if __name__ == "__main__":
    sys.exit(main())
