"""Distills the face network from CenterFace."""
