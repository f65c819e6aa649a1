"""The command line: parsing, Hydra's entry, and the exit status."""

from seqexp.config.composing import compose as compose
