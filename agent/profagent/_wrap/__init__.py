"""The per-rank wrapper, `profagent run`."""
