"""Neural-network functions and layers, with the names of `torch.nn.functional`."""

from xlk.nn import (
    activations,
    attention,
    channels,
    convolution,
    layers,
    norms,
    pooling,
    qlinear,
    regions,
    sampling,
    transposed,
    volumes,
)
from xlk.nn.activations import *
from xlk.nn.attention import *
from xlk.nn.channels import *
from xlk.nn.convolution import *
from xlk.nn.layers import *
from xlk.nn.norms import *
from xlk.nn.pooling import *
from xlk.nn.qlinear import *
from xlk.nn.regions import *
from xlk.nn.sampling import *
from xlk.nn.transposed import *
from xlk.nn.volumes import *

__all__: list[str] = []
__all__ += activations.__all__
__all__ += attention.__all__
__all__ += channels.__all__
__all__ += convolution.__all__
__all__ += layers.__all__
__all__ += norms.__all__
__all__ += pooling.__all__
__all__ += qlinear.__all__
__all__ += regions.__all__
__all__ += sampling.__all__
__all__ += transposed.__all__
__all__ += volumes.__all__
