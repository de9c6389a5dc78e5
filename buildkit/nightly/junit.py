"""Nights as JUnit XML: a suite for each site, and a case for each step."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path
from xml.etree.ElementTree import Element, SubElement, indent, tostring

from buildkit.files import check_replaceable
from buildkit.nightly import mail
from buildkit.nightly.notices import Notice


def check_junit_path(path: Path) -> None:
    """Refuses to overwrite anything but an earlier night's JUnit file."""
    check_replaceable(path, b'<testsuites name="buildkit nightly"', "--junit")


def junit_xml(notices: Sequence[Notice]) -> str:
    root = Element("testsuites", name="buildkit nightly")
    root.extend(map(_suite, notices))
    _count(root)
    indent(root)
    return f'<?xml version="1.0" encoding="utf-8"?>\n{mail.printable(tostring(root, "unicode"))}\n'


def _suite(notice: Notice) -> Element:
    night, failure = notice.night, notice.night.failure
    suite = Element(
        "testsuite",
        name=night.site,
        hostname=night.host,
        timestamp=f"{night.started:%Y-%m-%dT%H:%M:%S}",
        time=f"{(night.finished - night.started).total_seconds():.2f}",
    )

    def case(name: str, seconds: float = 0) -> Element:
        return SubElement(suite, "testcase", classname=night.site, name=name, time=f"{seconds:.2f}")

    cases = {step.name: case(step.name, step.seconds) for step in night.steps}
    for step in night.steps:
        if step.status == "skipped":
            SubElement(cases[step.name], "skipped", message=step.detail)
    if failure:
        failed = cases[failure.step] if failure.step in cases else case(failure.step or "night")
        tag = "failure" if night.outcome == "failed" else "skipped"
        SubElement(failed, tag, message=failure.error.partition("\n")[0]).text = mail.text(notice)
    else:
        SubElement(suite, "system-out").text = mail.text(notice)
    _count(suite)
    return suite


def _count(element: Element) -> None:
    tags = {"tests": "testcase", "failures": "failure", "errors": "error", "skipped": "skipped"}
    for attribute, tag in tags.items():
        element.set(attribute, str(len(element.findall(f".//{tag}"))))
