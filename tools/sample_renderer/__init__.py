"""A software renderer, in numpy, for the synthetic clips in samples/.

Lengths are in meters and y is up. A character faces +z, with its left hand toward +x.
"""
