"""Layers in which each output pixel gathers a few input pixels, the same ones for every channel."""
