"""Trains a small GPT with DistributedDataParallel, on GPUs if there are any.

    buildkit launch --per-node 2 -- python examples/train_gpt.py --steps 200 --exchange fp16

With --checkpoint it saves when the job's time limit is near, and a requeued job resumes:

    buildkit launch --submit --requeue 5 -- python examples/train_gpt.py --checkpoint gpt.pt

Nothing here is particular to buildkit: with --backend gloo or nccl it also runs under torchrun.
"""

import argparse
import hashlib
import os
import signal
import sys
import time
from pathlib import Path

import torch
import torch.distributed as dist
from gpt import Gpt
from torch import Tensor
from torch.nn.parallel import DistributedDataParallel

HALF_TYPES = {"fp16": torch.float16, "bf16": torch.bfloat16}


def positive(text: str) -> int:
    if int(text) < 1:
        raise argparse.ArgumentTypeError("must be 1 or more")
    return int(text)


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    add = parser.add_argument
    add("--backend", default="mpi")
    add("--device", choices=["cpu", "cuda"], default="cuda" if torch.cuda.is_available() else "cpu")
    add("--text", type=Path, default=Path(argparse.__file__), help="default: Python's argparse.py")
    add(
        "--exchange",
        choices=["fp32", *HALF_TYPES],
        default="fp32",
        help="gradients' type on the way",
    )
    add("--report-every", type=positive, default=10, metavar="N", help="steps between timings")
    add("--checkpoint", type=Path, help="resume from it, and save to it when stopped or done")
    add("--steps", type=positive, default=100)
    add("--batch", type=positive, default=8, help="sequences on each rank")
    add("--context", type=positive, default=64)
    add("--heads", type=positive, default=4, help="each is 16 wide")
    add("--layers", type=positive, default=2)
    add("--learning-rate", type=float, default=3e-3)
    arguments = parser.parse_args()
    if not arguments.text.is_file() or arguments.text.stat().st_size <= arguments.context:
        parser.error(f"--text must be a file of more than {arguments.context} bytes")
    return arguments


# DDP checks these annotations by identity, so this file cannot postpone their evaluation.
def average_in_16_bits(dtype: torch.dtype, bucket: dist.GradBucket) -> torch.futures.Future[Tensor]:
    gradients = bucket.buffer()
    # Divided first, so that the sum stays within the type's range.
    packed = (gradients / dist.get_world_size()).to(dtype)
    summed = dist.all_reduce(packed, async_op=True).get_future()
    return summed.then(lambda _: gradients.copy_(packed))


def join_ranks(backend: str, device_type: str) -> torch.device:
    device = torch.device("cpu")
    if device_type == "cuda":
        device = torch.device("cuda", int(os.environ.get("LOCAL_RANK", 0)))
        torch.cuda.set_device(device)  # First, because a GPU-aware MPI binds to the current one.
    dist.init_process_group(backend)
    if dist.get_world_size() != int(os.environ.get("WORLD_SIZE", dist.get_world_size())):
        sys.exit("The launcher does not suit this MPI: each rank would train alone.")
    return device


def ranks_agree(model: torch.nn.Module, device: torch.device) -> bool:
    """Whether every rank holds the same weights, bit for bit."""
    digest = hashlib.sha256()
    for weights in model.parameters():
        digest.update(bytes(weights.detach().cpu().flatten().view(torch.uint8).tolist()))
    mine = torch.tensor(list(digest.digest()), device=device)
    everyones = [torch.empty_like(mine) for _ in range(dist.get_world_size())]
    dist.all_gather(everyones, mine)
    return all(torch.equal(theirs, mine) for theirs in everyones)


def save(state: dict[str, object], path: Path) -> None:
    """Through another name, so that being killed meanwhile leaves the last checkpoint whole."""
    part = path.with_name(f"{path.name}.{os.getpid()}.part")
    torch.save(state, part)
    part.replace(path)


def train(model: torch.nn.Module, arguments: argparse.Namespace, device: torch.device) -> None:
    rank, ranks = dist.get_rank(), dist.get_world_size()
    text = torch.frombuffer(bytearray(arguments.text.read_bytes()), dtype=torch.uint8)
    windows = text.unfold(0, arguments.context + 1, 1)
    optimizer = torch.optim.AdamW(model.parameters(), lr=arguments.learning_rate)
    checkpoint, step, stops = arguments.checkpoint, 0, []
    if checkpoint and checkpoint.exists():
        state = torch.load(checkpoint, map_location=device, weights_only=True)
        model.load_state_dict(state["model"])
        optimizer.load_state_dict(state["optimizer"])
        step = state["step"]
        if rank == 0:
            print(f"Resuming after step {step}.", flush=True)
    for number in (signal.SIGINT, signal.SIGTERM) if checkpoint else ():
        signal.signal(number, lambda number, _: stops.append(number))
    losses, since = [], time.perf_counter()
    while step < arguments.steps:
        step += 1
        own_draws = torch.Generator().manual_seed(step * ranks + rank)  # The same after a resume.
        chosen = torch.randint(len(windows), (arguments.batch,), generator=own_draws)
        loss = model(windows[chosen].to(device).long())
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        losses.append(loss.detach())
        if step % arguments.report_every == 0 or step == arguments.steps:
            total = torch.stack(losses).mean()
            dist.all_reduce(total)
            mean = total.item() / ranks  # Waits for the GPU, so the clock is read after it.
            seconds = (time.perf_counter() - since) / len(losses)
            rate = ranks * arguments.batch * arguments.context / seconds
            if rank == 0:
                timing = f"{1000 * seconds:.1f} ms a step, {rate:,.0f} tokens/s"
                print(f"step {step}: loss {mean:.4f}, {timing}", flush=True)
            losses, since = [], time.perf_counter()
        if checkpoint:
            # The ranks get a signal at slightly different times, and must stop at the same step.
            votes = torch.tensor([len(stops)], device=device)
            dist.all_reduce(votes)
            if votes.item():
                break
    if checkpoint and rank == 0:
        state = {"model": model.state_dict(), "optimizer": optimizer.state_dict(), "step": step}
        save(state, checkpoint)
        print(f"Saved step {step} in {checkpoint}.", flush=True)


def main() -> None:
    arguments = parse_arguments()
    device = join_ranks(arguments.backend, arguments.device)
    torch.manual_seed(dist.get_rank())  # DDP then gives all ranks the first one's weights.
    heads, layers = arguments.heads, arguments.layers
    gpt = Gpt(context=arguments.context, width=16 * heads, heads=heads, layers=layers).to(device)
    model = DistributedDataParallel(gpt)
    if arguments.exchange in HALF_TYPES:
        model.register_comm_hook(HALF_TYPES[arguments.exchange], average_in_16_bits)
    train(model, arguments, device)
    if not ranks_agree(gpt, device):
        sys.exit("The ranks' weights differ.")
    if dist.get_rank() == 0:
        print(f"All {dist.get_world_size()} ranks hold the same weights ({device.type}).")
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
