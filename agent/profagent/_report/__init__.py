"""Findings for the terminal, for the browser and for scripts."""
