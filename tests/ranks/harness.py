"""What the rank programs share: arguments, start-up and comparing."""

import argparse
import faulthandler
import warnings
from datetime import timedelta

import torch
import torch.distributed as dist


def expect_equal(what, got, wanted, tolerance=0.0):
    torch.testing.assert_close(
        got.cpu(), wanted.cpu(), rtol=tolerance, atol=tolerance, msg=lambda why: f"{what}: {why}"
    )


def expect_error(words, operation, *arguments, **options):
    try:
        operation(*arguments, **options)
    except RuntimeError as error:
        assert words in str(error), f"the error lacks {words!r}: {error}"
    else:
        raise AssertionError(f"no error, but expected one with {words!r}")


def start(arguments):
    assert dist.is_mpi_available(), "torch has no MPI backend"
    dist.init_process_group("mpi", timeout=arguments.timeout)
    size = dist.get_world_size()
    assert size == arguments.world_size, f"world size is {size}, not {arguments.world_size}"
    if arguments.device == "cpu":
        return torch.device("cpu")
    module = torch.get_device_module(arguments.device)
    device = torch.device(arguments.device, dist.get_rank() % module.device_count())
    module.set_device(device)
    return device


def run(description, checks):
    """Call each check with this rank's device. Rank 0 prints a line for each that passes."""
    by_name = {check.__name__: check for check in checks}
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("world_size", type=int, help="how many ranks there must be")
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--timeout", type=lambda text: timedelta(seconds=float(text)))
    parser.add_argument("--skip", action="append", choices=by_name, default=[])
    parser.add_argument("--only", action="append", choices=by_name, help="run just this check")
    arguments = parser.parse_args()
    torch.set_num_threads(1)
    # Newer torch renames the _tensor collectives; the old names work in every release.
    warnings.simplefilter("ignore", FutureWarning)
    device = start(arguments)
    for name in arguments.only or [name for name in by_name if name not in arguments.skip]:
        faulthandler.dump_traceback_later(600, exit=True)
        by_name[name](device)
        dist.barrier()
        if dist.get_rank() == 0:
            print(f"ok {name}", flush=True)
    dist.destroy_process_group()
