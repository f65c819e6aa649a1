"""The command line: parsing, Hydra's entry, and the exit status."""

from seqexp.cli.command import report, run_command
from seqexp.config.composing import compose
from seqexp.config.invocation import Invocation, write_result

__all__ = ["Invocation", "compose", "report", "run_command", "write_result"]
