"""Errors, warnings, argument checks and progress bars, and code formatted for Python or R."""
