"""Read tables that are already counted: typed counts, crosstabs and sheets of studies."""
