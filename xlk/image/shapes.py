"""Outlines, holes and distances of masks, and the search for a template."""

__all__: list[str] = []
