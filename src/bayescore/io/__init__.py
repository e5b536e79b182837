"""Tables of any size, and graphical models in the BIF and UAI formats."""

from bayescore.io._bif import read_bif, write_bif
from bayescore.io._tables import Table, read_table
from bayescore.io._uai import read_uai, read_uai_evidence, write_uai, write_uai_evidence

__all__ = [
    "Table",
    "read_bif",
    "read_table",
    "read_uai",
    "read_uai_evidence",
    "write_bif",
    "write_uai",
    "write_uai_evidence",
]
