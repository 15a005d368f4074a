"""Typed records of what the hooks, the wrapper and the probe write, and which process is which rank."""
