"""Triton compiles a kernel. On a GPU the kernel runs, and so does one from torch.compile."""

import os
import sys
import tempfile
from typing import Any

import torch

device = sys.argv[1]
with tempfile.TemporaryDirectory() as cache:  # So that nothing compiled earlier can pass for it.
    os.environ.update(TRITON_CACHE_DIR=cache, TORCHINDUCTOR_CACHE_DIR=cache)
    import triton
    import triton.language as tl
    from triton.backends.compiler import GPUTarget
    from triton.compiler import ASTSource

    def double(values):  # type: ignore[no-untyped-def]  # Triton would read the annotations.
        addresses = values + tl.arange(0, 128)
        tl.store(addresses, 2 * tl.load(addresses))

    kernel: Any = triton.jit(double)
    if device == "cpu":
        source = ASTSource(kernel, {"values": "*fp32"})
        assert triton.compile(source, target=GPUTarget("cuda", 80, 32)).asm["cubin"]
    else:
        numbers = torch.arange(128, device=device).float()
        doubled = numbers.clone()
        kernel[(1,)](doubled)
        assert torch.equal(doubled, 2 * numbers), "the kernel gave wrong values"
        assert torch.equal(torch.compile(lambda x: 2 * x + 1)(numbers), doubled + 1)
