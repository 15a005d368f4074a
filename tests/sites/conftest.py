from cluster.conftest import cluster, lab, reconfigure
from jobs.conftest import plain_run, profiled, script

__all__ = ["cluster", "lab", "plain_run", "profiled", "reconfigure", "script"]
