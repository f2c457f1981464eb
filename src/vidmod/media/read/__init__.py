"""Demuxes, decodes and samples video files."""
