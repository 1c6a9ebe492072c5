"""A driver that runs Python on CPU tensors in place of binaries. Triton's compiler stays real."""

import ctypes
from types import SimpleNamespace

import torch
import triton
from triton_support import AbsentGpu


def memory(argument, count, dtype=torch.float32):
    """What a kernel sees behind a pointer argument, whichever way that was passed."""
    argument = getattr(argument, "base", argument)
    address = argument if isinstance(argument, int) else argument.data_ptr()
    raw = (ctypes.c_char * (count * dtype.itemsize)).from_address(address)
    return torch.frombuffer(raw, dtype=dtype)


class StandInGpu(AbsentGpu):
    """`execute(metadata, *arguments)` stands for a launch, and gives its milliseconds."""

    def __init__(self):
        super().__init__()
        self.execute = None
        self.shared = 232448
        self.free = 2**40
        self.capturing = self.busy = False
        self.most_threads = lambda shared: 1024
        self.launches = []
        self.clock = 0.0

    def install(self, setattr=setattr):
        # Kernels die after the test, when there is no driver to unload them from.
        triton.compiler.CompiledKernel.__del__ = lambda kernel: None
        setattr(type(triton.runtime.driver), "active", self)
        if "active" in vars(triton.runtime.driver):  # an attribute in Triton 3.4
            setattr(triton.runtime.driver, "active", self)
        return self

    def get_device_properties(self, device):
        return {"max_shared_mem": self.shared}

    def load_binary(self, name, binary, shared, device):
        return object(), binary, 32, 0, self.most_threads(shared)

    def launcher_cls(self, source, metadata):
        def launch(x, y, z, stream, function, packed, launch_metadata, enter, leave, *arguments):
            assert packed[:3] == (metadata.num_warps, metadata.num_ctas, metadata.shared)
            self.launches.append(metadata)
            self.clock += self.execute(metadata, *arguments) or 1.0

        return launch

    def get_active_torch_device(self):
        return torch.device("cpu")

    def get_empty_cache_for_benchmark(self):
        return torch.empty(2)

    def get_benchmarker(self):
        def benchmark(call, quantiles):
            call()
            start = self.clock
            call()
            return [self.clock - start] * len(quantiles)

        return benchmark

    def get_device_interface(self):
        """Has no `synchronize`: a trial must never wait for the whole device."""
        return SimpleNamespace(
            current_stream=lambda: SimpleNamespace(cuda_stream=0),
            is_current_stream_capturing=lambda: self.capturing,
            mem_get_info=lambda: (self.free, self.free),
            memory_reserved=lambda: 0,
            memory_allocated=lambda: 0,
            Event=lambda enable_timing=False: Event(self),
        )


class Event:
    def __init__(self, gpu):
        self.gpu = gpu

    def record(self):
        self.time = self.gpu.clock

    def query(self):
        return not self.gpu.busy

    def synchronize(self):
        assert not self.gpu.busy, "this would hang"

    def elapsed_time(self, end):
        return end.time - self.time
