"""The summary table of each kind of result, built from shared panels."""
