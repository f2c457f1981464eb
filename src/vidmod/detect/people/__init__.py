"""Person detection and segmentation, for the `people` mask."""
