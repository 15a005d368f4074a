"""profagent has no Python API: its public surface is the commands, their JSON, the site file and the archive."""

__version__ = "0.2.0"
