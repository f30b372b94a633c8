"""Sets the peers up to use every core that xlk does."""

import os

import numpy as np

CORES = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()


def torch():
    import torch

    # A first square root on several threads has given 12-bit results on one of them.
    torch.sqrt(torch.ones(8))
    torch.set_num_threads(CORES)
    torch.set_grad_enabled(False)
    return torch


def onnx_op(op, inputs, *, constants=None, domain="", opset=21, **attributes):
    """One ONNX Runtime node as a function, with its inputs and a reused output bound ahead.

    `inputs` and `constants` map names to arrays, in the node's order. Constants may be pre-packed.
    """
    import onnxruntime
    from onnx import helper, numpy_helper

    def declare(name, array):
        kind = helper.np_dtype_to_tensor_dtype(array.dtype)
        return helper.make_tensor_value_info(name, kind, array.shape)

    constants = constants or {}
    graph = helper.make_graph(
        [helper.make_node(op, [*inputs, *constants], ["result"], domain=domain, **attributes)],
        op,
        [declare(name, array) for name, array in inputs.items()],
        [helper.make_empty_tensor_value_info("result")],
        [numpy_helper.from_array(array, name) for name, array in constants.items()],
    )
    opsets = [helper.make_opsetid("", opset), helper.make_opsetid("com.microsoft", 1)]
    model = helper.make_model(graph, opset_imports=opsets, ir_version=10)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = CORES
    options.log_severity_level = 3
    session = onnxruntime.InferenceSession(
        model.SerializeToString(), options, providers=["CPUExecutionProvider"]
    )
    result = np.array(session.run(None, inputs)[0])
    binding = session.io_binding()
    for name, array in inputs.items():
        binding.bind_cpu_input(name, array)
    binding.bind_output("result", "cpu", 0, result.dtype, result.shape, result.ctypes.data)

    def run():
        session.run_with_iobinding(binding)
        return result

    return run
