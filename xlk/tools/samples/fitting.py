"""Rows for fitted transforms and small systems of equations."""
