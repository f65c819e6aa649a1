"""The running seqexp as a wheel, for a logged model to install. A build backend would take seconds, and the network."""

from __future__ import annotations

import base64
import hashlib
import io
import subprocess
import tomllib
import zipfile
from contextlib import suppress
from functools import cache
from importlib import metadata
from pathlib import Path

from seqexp.base.passwords import secrets_in
from seqexp.base.version import __version__
from seqexp.config.defaults import CONF

_ROOT = Path(__file__).parents[2]
"""The checkout, or site-packages."""
_SUFFIXES = (".py", ".yaml", ".html", ".css", ".js", ".typed")
_WHEEL = "Wheel-Version: 1.0\nGenerator: seqexp\nRoot-Is-Purelib: true\nTag: py3-none-any\n"
_ENTRY_POINTS = "[console_scripts]\nseqexp = seqexp.__main__:main\n"


@cache
def own_wheel() -> tuple[str, bytes]:
    """The wheel's file name and content. Its version ends in the code's digest, so pip takes no other for it."""
    files = dict(sorted(_sources().items()))
    version = f"{__version__}+g{hashlib.sha256(_record(files).encode()).hexdigest()[:12]}"
    python, requirements, licence = _project()
    fields = ["Metadata-Version: 2.1", "Name: seqexp", f"Version: {version}", f"Requires-Python: {python}"]
    fields += [f"Requires-Dist: {requirement}" for requirement in requirements]
    about = {"METADATA": "\n".join(fields) + "\n", "WHEEL": _WHEEL, "entry_points.txt": _ENTRY_POINTS}
    info = f"seqexp-{version}.dist-info"
    files |= {f"{info}/{name}": text.encode() for name, text in (about | {"licenses/LICENSE": licence}).items()}
    files[f"{info}/RECORD"] = f"{_record(files)}{info}/RECORD,,\n".encode()
    wheel = io.BytesIO()
    with zipfile.ZipFile(wheel, "w") as archive:
        for name, content in files.items():
            archive.writestr(zipfile.ZipInfo(name), content, zipfile.ZIP_DEFLATED)
    return f"seqexp-{version}-py3-none-any.whl", wheel.getvalue()


def _sources() -> dict[str, bytes]:
    """By their names in the wheel."""
    folders = {name: _ROOT / name for name in ("seqexp", "hydra_plugins/seqexp_sweeper")} | {"seqexp/conf": CONF}
    private = _untracked("seqexp", "--ignored", "--exclude-standard") | _untracked("conf")
    return {
        f"{name}/{path.relative_to(folder).as_posix()}": path.read_bytes()
        for name, folder in folders.items()
        for path in folder.rglob("*")
        if path.suffix in _SUFFIXES and path.is_file() and path not in private and not _is_config_with_a_key(path)
    }


def _is_config_with_a_key(path: Path) -> bool:
    return path.suffix == ".yaml" and bool(secrets_in(path.read_text("utf-8", "replace")))


def _untracked(folder: str, *filters: str) -> set[Path]:
    """What a user keeps to themselves in a checkout, such as an experiment of their own."""
    if (_ROOT / ".git").exists():
        command = ["git", "ls-files", "-z", "--others", *filters, folder]
        with suppress(FileNotFoundError):  # git is not installed
            listed = subprocess.run(command, cwd=_ROOT, capture_output=True, text=True).stdout
            return {_ROOT / name for name in listed.split("\0")}
    return set()


def _project() -> tuple[str, list[str], str]:
    """The versions of Python, the requirements and the licence. A checkout need not be installed."""
    if CONF.parent == _ROOT:
        project = tomllib.loads((_ROOT / "pyproject.toml").read_text("utf-8"))["project"]
        return project["requires-python"], project["dependencies"], (_ROOT / "LICENSE").read_text("utf-8")
    installed = metadata.distribution("seqexp")
    requirements = [line for line in installed.requires or [] if "extra ==" not in line]
    return installed.metadata["Requires-Python"], requirements, installed.read_text("licenses/LICENSE") or ""


def _record(files: dict[str, bytes]) -> str:
    lines = []
    for name, content in files.items():
        digest = base64.urlsafe_b64encode(hashlib.sha256(content).digest()).rstrip(b"=").decode()
        lines.append(f'"{name}",sha256={digest},{len(content)}\n')
    return "".join(lines)
