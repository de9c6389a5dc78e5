"""The generated pages of the manual. `./invoke lint` checks the links."""

from tests.driver import ROOT
from tools.generate_task_docs import task_reference


def test_the_task_reference_is_up_to_date():
    assert (ROOT / "docs/tasks.md").read_text() == task_reference(), "Run ./invoke docs."
