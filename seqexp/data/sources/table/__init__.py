"""`data=table`: CSV and its kin, Parquet and DataFrames.

    layout, delimited, reading ──► Sheet ──► numbers, words, times ──► grouping ──► cuts ──► assembly ──► Dataset

Only `source` is imported at first, for the rest needs PyArrow and pandas.
"""

from seqexp.data.sources.table.source import Table

__all__ = ["Table"]
