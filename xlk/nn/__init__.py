"""Neural-network functions and layers, with the names of `torch.nn.functional`."""

__all__: list[str] = []
