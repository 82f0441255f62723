"""Results as R objects, through rpy2. Importing this module needs neither R nor rpy2.

`DilationModel` takes rpy2's data frames, factors, tables and formulas without it.
"""

from dilstat.r.rpy2_conversion import from_r, read_rds, save_rds, to_r

__all__ = ["from_r", "read_rds", "save_rds", "to_r"]
