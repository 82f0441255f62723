"""The one stored format of results, which `save`, `dilstat.load` and R's objects share."""
