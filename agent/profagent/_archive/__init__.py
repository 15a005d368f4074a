"""Runs in the archive: their records, their states, and retention."""
