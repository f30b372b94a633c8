"""Corners, tracked points and optical flow."""
