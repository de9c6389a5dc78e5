"""`torch.simulated`, the counterpart of `torch.cuda` for the SIMULATED device.

`import torch` calls `register` through an entry point, as it does for real out-of-tree devices.
"""

import contextlib
import ctypes
import sys
from pathlib import Path

import torch

NAME = "simulated"
_CYCLES_PER_MICROSECOND = 2000
_MEMORY_BYTES = 2**30

library = ctypes.CDLL(str(Path(__file__).with_name("device.so")), mode=ctypes.RTLD_GLOBAL)

device_count = library.simulated_device_count
Stream, Event = torch.Stream, torch.Event
current_device = torch.accelerator.current_device_index
set_device = torch.accelerator.set_device_index
current_stream = torch.accelerator.current_stream
set_stream = torch.accelerator.set_stream
synchronize = torch.accelerator.synchronize


def register():
    torch.utils.rename_privateuse1_backend(NAME)
    torch._register_device_module(NAME, sys.modules[__name__])


def is_available():
    return device_count() > 0


def is_initialized():
    return True


def stream(chosen):
    return chosen or contextlib.nullcontext()


def mem_get_info(device=None):
    return _MEMORY_BYTES, _MEMORY_BYTES


def get_device_properties(device):
    return None


def manual_seed_all(seed):
    """The device draws from the CPU's generator."""


def _is_in_bad_fork():
    return False


def _sleep(cycles):
    library.simulated_sleep(ctypes.c_int64(cycles // _CYCLES_PER_MICROSECOND))
