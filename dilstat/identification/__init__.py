"""Bounds without sampling error."""
