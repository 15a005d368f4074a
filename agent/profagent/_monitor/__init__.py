"""Watches a running job: hardware samples, requests, slowdowns and hangs."""
