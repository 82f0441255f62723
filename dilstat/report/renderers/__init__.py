"""Renderers of tables (text, LaTeX, HTML, Markdown, CSV, Word) and of plots (matplotlib)."""
