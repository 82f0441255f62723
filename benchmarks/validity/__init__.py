"""Measurements of size, power and coverage: `make validity`, or `make validity STUDY=name`."""
