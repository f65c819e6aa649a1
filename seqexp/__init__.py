"""Experiments on recurrent networks."""

from typing import TYPE_CHECKING, Any

from seqexp.base.version import __version__

if TYPE_CHECKING:
    from seqexp.api import analyze_run, describe_data, fit, load

__all__ = ["__version__", "analyze_run", "describe_data", "fit", "load"]


def __getattr__(name: str) -> Any:
    """On first use, so that importing any part of the package does not import all of it."""
    if name not in __all__:
        raise AttributeError(f"module 'seqexp' has no attribute {name!r}")
    from seqexp import api

    return getattr(api, name)
