"""Rows for shapes, templates and backgrounds."""
