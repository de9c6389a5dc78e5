"""Check that DDP and FSDP end with the weights that one process gets on the whole batch."""

import torch
import torch.distributed as dist
from harness import expect_equal, run
from torch import nn

STEPS = 3
ROWS_PER_RANK = 4
LEARNING_RATE = 0.5


def make_model(device, seed=0):
    torch.manual_seed(seed)
    # Odd widths, so that FSDP must pad its shards.
    return nn.Sequential(nn.Linear(5, 7), nn.Tanh(), nn.Linear(7, 3)).to(device)


def batches(device, rows):
    generator = torch.Generator().manual_seed(1)
    total = ROWS_PER_RANK * dist.get_world_size()
    for _ in range(STEPS):
        inputs = torch.randn(total, 5, generator=generator)[rows].to(device)
        yield inputs, torch.randn(total, 3, generator=generator)[rows].to(device)


def train(model, device, rows):
    for inputs, targets in batches(device, rows):
        model.zero_grad()
        nn.functional.mse_loss(model(inputs).float(), targets).backward()
        with torch.no_grad():
            for parameter in model.parameters():
                parameter -= LEARNING_RATE * parameter.grad


def own_rows():
    first = dist.get_rank() * ROWS_PER_RANK
    return slice(first, first + ROWS_PER_RANK)


def expect_whole_batch_weights(what, weights, device, tolerance=1e-5):
    alone = make_model(device)
    train(alone, device, slice(None))
    for name, wanted in alone.named_parameters():
        expect_equal(f"{what} {name}", weights[name].detach(), wanted.detach(), tolerance)


def ddp(device):
    # Each rank starts from other weights, so DDP must also broadcast those of rank 0.
    model = nn.parallel.DistributedDataParallel(make_model(device, seed=dist.get_rank()))
    train(model, device, own_rows())
    expect_whole_batch_weights("DDP", dict(model.module.named_parameters()), device)


def train_sharded(device, dtype, replicas=None):
    # Imported here because it is slow, and DDP alone should not need it.
    from torch.distributed.device_mesh import init_device_mesh
    from torch.distributed.fsdp import MixedPrecisionPolicy, fully_shard

    size = dist.get_world_size()
    shape = (replicas, size // replicas) if replicas else (size,)
    mesh = init_device_mesh(device.type, shape, mesh_dim_names=("copies", "shards")[-len(shape) :])
    model = make_model(device)
    for module in (model[0], model[2], model):
        fully_shard(module, mesh=mesh, mp_policy=MixedPrecisionPolicy(param_dtype=dtype))
    train(model, device, own_rows())
    return {name: shard.full_tensor() for name, shard in model.named_parameters()}


def fsdp(device):
    expect_whole_batch_weights("FSDP", train_sharded(device, torch.float32), device)


def fsdp_bfloat16(device):
    weights = train_sharded(device, torch.bfloat16)
    expect_whole_batch_weights("FSDP in bfloat16", weights, device, tolerance=5e-3)


def fsdp_on_a_mesh(device):
    """With four ranks, the mesh is 2 x 2: sharded within a host, and replicated across hosts."""
    weights = train_sharded(device, torch.float32, replicas=2 - dist.get_world_size() % 2)
    expect_whole_batch_weights("FSDP on a mesh", weights, device)


CHECKS = [ddp, fsdp, fsdp_bfloat16, fsdp_on_a_mesh]

if __name__ == "__main__":
    run(__doc__, CHECKS)
