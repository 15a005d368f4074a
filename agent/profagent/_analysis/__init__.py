"""From a table of events to a rank's summary, and from summaries to findings."""
