"""Tensors on any OpenCL device, through kernels that are generated at run time and cached."""

from math import e, inf, nan, pi

from xlk import functions, image, nn, quant, random
from xlk.dtypes import (
    bfloat16,
    float8_e4m3fn,
    float16,
    float32,
    float64,
    int8,
    int16,
    int32,
    int64,
    uint8,
    uint16,
    uint32,
    uint64,
)
from xlk.dtypes import bool_ as bool
from xlk.errors import CompileError, DeviceError, Error, ModelError, OutOfMemoryError
from xlk.functions import (
    assembly,
    casting,
    creation,
    custom,
    elementwise,
    host,
    indexing,
    inspection,
    interop,
    products,
    reductions,
    subscript,
    views,
)
from xlk.functions.assembly import *
from xlk.functions.casting import *
from xlk.functions.creation import *
from xlk.functions.custom import *
from xlk.functions.elementwise import *
from xlk.functions.host import *
from xlk.functions.indexing import *
from xlk.functions.inspection import *
from xlk.functions.interop import *
from xlk.functions.products import *
from xlk.functions.reductions import *
from xlk.functions.views import *
from xlk.models import load_model
from xlk.quant import *
from xlk.runtime.device import Device
from xlk.runtime.general_plans import warming
from xlk.runtime.op_cache import cache_info, clear_cache
from xlk.runtime.profiler import profile
from xlk.runtime.programs import no_compile
from xlk.runtime.selection import (
    devices,
    get_device,
    memory_info,
    release_memory,
    set_default_device,
    synchronize,
    use_device,
)
from xlk.streaming import stream
from xlk.tensor import Tensor
from xlk.tracing import jit

__version__ = "0.1.0"
__array_api_version__ = "2024.12"
__array_namespace_info__ = inspection.NamespaceInfo
_unpickle = interop._unpickle

newaxis = None

__all__ = [
    "CompileError", "Device", "DeviceError", "Error", "ModelError", "OutOfMemoryError", "Tensor",
    "bfloat16", "bool", "cache_info", "clear_cache", "devices", "e", "float8_e4m3fn", "float16",
    "float32", "float64", "get_device", "image", "inf", "int8", "int16", "int32", "int64", "jit",
    "load_model", "memory_info", "nan", "newaxis", "nn", "no_compile", "pi", "profile", "random",
    "release_memory", "set_default_device", "stream", "synchronize", "uint8", "uint16", "uint32",
    "uint64", "use_device", "warming",
]  # fmt: skip
__all__ += assembly.__all__
__all__ += indexing.__all__
__all__ += inspection.__all__
__all__ += interop.__all__
__all__ += casting.__all__
__all__ += creation.__all__
__all__ += custom.__all__
__all__ += elementwise.__all__
__all__ += host.__all__
__all__ += views.__all__
__all__ += products.__all__
__all__ += quant.__all__
__all__ += reductions.__all__
