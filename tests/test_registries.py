"""The manifest's choices and the classes behind them are listed in different packages."""

import inspect
from typing import get_args

import pytest

from buildkit.gpu import VENDORS
from buildkit.gpu.base import GpuVendor
from buildkit.mpi import FAMILIES
from buildkit.schedulers import SCHEDULERS
from buildkit.schedulers.base import BatchSystem
from buildkit.site.archs import ARCH_SYNTAX
from buildkit.site.model import MANAGED_VARIABLES, Flavor, Gpu
from buildkit.site.scheduler import SchedulerKind


def test_each_choice_in_the_manifest_has_a_class():
    vendors = set(get_args(Gpu.model_fields["vendor"].annotation)) - {"none", "auto"}
    assert vendors == set(VENDORS) == set(ARCH_SYNTAX)
    assert set(get_args(Flavor)) == set(FAMILIES)
    assert set(get_args(SchedulerKind)) == set(SCHEDULERS)


@pytest.mark.parametrize("name", VENDORS)
def test_a_vendor_is_complete_and_its_variables_are_managed(name):
    vendor = VENDORS[name]
    assert [a for a in inspect.get_annotations(GpuVendor) if not hasattr(vendor, a)] == []
    own = {vendor.use_variable, vendor.archs_variable, vendor.home_variables[0]}
    assert own <= set(MANAGED_VARIABLES)


@pytest.mark.parametrize("name", SCHEDULERS)
def test_a_scheduler_is_complete(name):
    missing = [a for a in inspect.get_annotations(BatchSystem) if not hasattr(SCHEDULERS[name], a)]
    assert missing == ["runner"]  # Each instance has its own.
