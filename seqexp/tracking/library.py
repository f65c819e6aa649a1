"""Moved to seqexp/tracking/client.py."""

from seqexp.tracking.client import using_mlflow as using_mlflow
