"""Moved to seqexp/tracking/provenance.py."""

from seqexp.tracking.provenance import uncommitted as uncommitted
