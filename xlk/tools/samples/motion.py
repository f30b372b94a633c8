"""Rows for pyramids, corners, tracking and optical flow."""
