"""Distills the person network from DETR and SAM 2."""
