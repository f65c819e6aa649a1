"""seqexp's version, apart from the package's top so that any layer may import it."""

__version__ = "0.3.0"
