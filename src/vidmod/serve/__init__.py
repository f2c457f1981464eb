"""The HTTP API and the review page, which share one job queue."""
