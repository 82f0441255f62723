"""Tests, confidence intervals and confidence sets. The modules here serve several models."""
