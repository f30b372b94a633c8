"""What moves between two frames: corners, tracked points and optical flow."""

__all__: list[str] = []
