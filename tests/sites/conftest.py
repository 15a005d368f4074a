from cluster.conftest import cluster, lab, reconfigure
from jobs.conftest import profiled, script

__all__ = ["cluster", "lab", "profiled", "reconfigure", "script"]
