"""A model of the still parts of a scene."""

__all__: list[str] = []
