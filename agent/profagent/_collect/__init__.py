"""The collector: a process with the job owner's ids, which drives `_ship` and `_monitor` for one run on one node."""
