"""Every error of buildkit's own that can reach a job's log has a rule.

The messages are read from the source. One that is new must start with "buildkit: ", "The MPI
backend" or "torch-mpi-backend", come with a `fix`, or get a rule in shipped/buildkit.yaml.
"""

import ast
import re

from buildkit import errors
from tests.diagnose.logs import findings_in
from tests.driver import ROOT

PACKAGE = ROOT / "buildkit"
#: These never run in a job, or their callers word the error.
ELSEWHERE = ("collector", "collector_parts", "make_wheel", "text")


def _text(node, constants):
    """The message, with a word for each value in it."""
    if isinstance(node, ast.JoinedStr):
        return "".join(_text(part, constants) or "x" for part in node.values)
    if isinstance(node, ast.FormattedValue):
        return _text(node.value, constants)
    if isinstance(node, ast.BinOp):
        return _text(node.left, constants)
    if isinstance(node, ast.Attribute) and node.attr == "strerror":
        return "Permission denied"
    if isinstance(node, ast.Name):
        return constants.get(node.id)
    return node.value if isinstance(node, ast.Constant) and isinstance(node.value, str) else None


def python_errors(source):
    """Each error as a log would show it."""
    nodes = list(ast.walk(ast.parse(source)))
    assignments = (node for node in nodes if isinstance(node, ast.Assign))
    constants = {ast.unparse(node.targets[0]): _text(node.value, {}) for node in assignments}
    handlers = (node for node in nodes if isinstance(node, ast.ExceptHandler) and node.type)
    caught = {name for node in handlers for name in re.findall(r"\w+", ast.unparse(node.type))}
    caught |= {"PermissionError"} if "OSError" in caught else set()
    raised = {node.exc for node in nodes if isinstance(node, ast.Raise)}
    for call in (node for node in nodes if isinstance(node, ast.Call) and node.args):
        name, text = ast.unparse(call.func), _text(call.args[0], constants)
        keywords = {keyword.arg: ast.unparse(keyword.value) for keyword in call.keywords}
        if hasattr(errors, name) and name.endswith("Error"):
            yield f"error: {text or 'x'}" + "\nfix: x" * ("fix" in keywords)
        elif text and (name == "sys.exit" or keywords.get("file") == "sys.stderr"):
            yield text
        elif text and call in raised and name not in caught and not name.startswith("_"):
            yield f"{name}: {text}"


def _unknown(messages):
    assert messages
    causes = {text: [f.cause for f in findings_in(f"{text}\n")[:1]] for text in messages}
    return [text for text, found in causes.items() if found in ([], ["unknown"])]


def test_every_python_error_is_known():
    files = [
        file
        for folder in ("payload", "launch", "releases")
        for file in (PACKAGE / folder).rglob("*.py")
        if not {file.stem, file.parent.name} & set(ELSEWHERE)
    ]
    assert _unknown({text for file in files for text in python_errors(file.read_text())}) == []


def test_a_new_error_without_a_rule_is_noticed():
    source = 'raise RuntimeError(f"no {x}")\nsys.exit("no")\nraise InputError("no")'
    assert len(_unknown(set(python_errors(source)))) == 3
