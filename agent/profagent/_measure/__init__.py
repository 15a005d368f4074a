"""What findings share: steps, the division of a step, the summary of a rank, and the evidence of a run."""
