"""The job queue: its database, its state transitions and the tasks that it runs."""
