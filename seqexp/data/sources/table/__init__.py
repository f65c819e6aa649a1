"""`data=table`: CSV and its kin, Parquet and DataFrames.

    reading, formats/ ──► Sheet ──► keys/ ──► cells/ ──► steps/ ──► splits ──► assembly ──► Dataset

Only `source` is imported at first, for the rest needs PyArrow and pandas.
"""

from seqexp.data.sources.table.source import Table

__all__ = ["Table"]
