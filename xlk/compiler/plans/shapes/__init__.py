"""Outlines, holes and distances of masks; templates; and the background of a scene."""
