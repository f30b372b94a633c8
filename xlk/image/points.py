"""Transforms that are fitted to points, and points that are moved or smoothed."""

__all__: list[str] = []
