"""Summaries, tables and plots of results. No statistic is computed here."""
