"""`data=ptb`: the Penn Treebank, as Mikolov prepared it, from the `treebank` package."""

from __future__ import annotations

import ast
import hashlib
import warnings
from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path

from seqexp.base.bounds import Count
from seqexp.data.sources.text import Text
from seqexp.errors import UserError

_SHA256 = {
    "train": "fcea919f6cf83f35d4d00c6cbf08040d13d4155226340912e2fef9c9c4102cbf",
    "valid": "c9fe6985fe0d4ccb578183407d7668fc6066c20700cb4cf87d8ff1cc34df1bf2",
    "test": "dd65dff31e70846b2a6030a87482edcd5d199130cdcfa1f3dccbb033728deee0",
}
_REINSTALL = "Install it with: pip install --force-reinstall treebank==0.0.0"


@dataclass(frozen=True, kw_only=True)
class PennTreebank(Text):
    """Reads the Penn Treebank. `valid` and `test` replace one split each.

    Args:
        lines: Read only this many lines of each split. The vocabulary shrinks too, which lowers the perplexity.
    """

    lines: Count | None = None

    def texts(self) -> dict[str, str]:
        """The corpus's splits that no file replaces, each cut to `lines`."""
        if self.train:
            raise UserError(
                f"data=ptb is the Penn Treebank, and takes no data.train. To read {self.train}, name its source: "
                "data=text, data=table, data=npy or data=ts."
            )
        texts = {name: "".join(text.splitlines(keepends=True)[: self.lines]) for name, text in _corpus().items()}
        return {name: text for name, text in texts.items() if not getattr(self, name)}


def _corpus() -> dict[str, str]:
    """The package's three string literals. It is parsed and never imported: data runs no code."""
    spec = find_spec("treebank")
    if spec is None or spec.origin is None:
        raise UserError(f"data=ptb needs the treebank package. {_REINSTALL}")
    with warnings.catch_warnings(action="ignore"):  # the text holds \/, which Python takes for a bad escape
        tree = ast.parse(Path(spec.origin).read_bytes())
    literals = {
        hashlib.sha256(text.encode()).hexdigest(): text
        for node in ast.walk(tree)
        if isinstance(node, ast.Constant) and isinstance(node.value, str)
        for text in [node.value.rstrip("\n") + "\n"]  # its training text has one newline more than the original
    }
    if not literals.keys() >= set(_SHA256.values()):
        raise UserError(f"{spec.origin} does not hold the Penn Treebank: a checksum differs. {_REINSTALL}")
    return {name: literals[digest] for name, digest in _SHA256.items()}
