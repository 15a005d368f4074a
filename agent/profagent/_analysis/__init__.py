"""From traces to summaries, and from summaries to a verdict, a comparison or a survey of many runs."""
