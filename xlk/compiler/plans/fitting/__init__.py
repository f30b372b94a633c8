"""Transforms that are fitted to points, and small systems of equations."""
