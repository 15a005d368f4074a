"""From the spool to the archive: repair, compress, summarise and store."""
