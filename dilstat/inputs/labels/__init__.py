"""Classify the labels of a test as positive, negative, missing or indeterminate."""
