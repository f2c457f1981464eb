"""The stages of one file: planning and running a scan, rendering, and storing the results."""
