"""Devices, queues, buffers and caches. The only package that calls pyopencl."""
