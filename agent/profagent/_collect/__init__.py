"""From the spool to the archive, always with the owner's ids. It serves the agent and `run` alike."""
