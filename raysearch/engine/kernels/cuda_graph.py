"""Replay a sequence of kernel launches as one CUDA graph."""

from collections.abc import Callable
from functools import cache

import torch

from raysearch.imports import gc_paused


def capture_cuda_graph(function: Callable[[], None], device: str) -> Callable[[], None]:
    """Wrap `function` so that, on a GPU, its second and later calls replay a CUDA graph.

    `function` must work in place on fixed buffers, and must not synchronize with the host.
    """
    if not device.startswith("cuda"):
        return function
    graph, stream, call_count = torch.cuda.CUDAGraph(), _get_capture_stream(), 0

    def replay() -> None:
        nonlocal call_count
        call_count += 1
        if call_count == 1:  # Allocates the buffers and cuBLAS's workspace, which a capture cannot.
            stream.wait_stream(torch.cuda.current_stream())
            with torch.cuda.stream(stream):
                function()
            torch.cuda.current_stream().wait_stream(stream)
            return
        if call_count == 2:
            # Collecting an earlier pack's graph during the capture would invalidate it.
            with gc_paused(), torch.cuda.graph(graph, stream=stream):
                function()
        graph.replay()

    return replay


@cache
def _get_capture_stream() -> torch.cuda.Stream:
    """Return the stream shared by all graphs, because cuBLAS keeps a workspace per stream."""
    return torch.cuda.Stream()
