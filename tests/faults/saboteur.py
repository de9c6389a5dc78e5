"""Runs the real command, and brings about a real fault at a chosen moment of it.

Usage: saboteur.py PLAN COMMAND ARGUMENT...

A moment is the Nth change to a file, or start of a program, counted from a step's beginning. With
no `fault` in the plan, the moments of each step are only counted.
"""

import atexit
import collections
import json
import os
import runpy
import signal
import subprocess
import sys
import threading
from pathlib import Path

from buildkit.pipeline.step_log import StepLog

_CHANGES = {"os.rename", "os.remove", "os.mkdir", "os.symlink", "os.rmdir", "os.chmod", "os.utime"}

plan = json.loads(sys.argv[1])
notes = Path(plan["notes"])
counts = collections.Counter()
step, countdown, has_struck = "start", None, False


def strike():
    notes.write_text(json.dumps({"step": step, "pid": os.getpid()}))
    home = os.environ["BUILDKIT_HOME"]
    if plan["fault"] == "full disk":
        for _ in range(100):  # A child may write between the two calls.
            space = os.statvfs(home)
            size = f"size={(space.f_blocks - space.f_bfree) * space.f_frsize}"
            if not subprocess.run(
                ["mount", "-o", f"remount,{size}", home], capture_output=True
            ).returncode:
                break
    elif plan["fault"] == "read-only":
        subprocess.run(["mount", "--bind", "-o", "ro", home, home], check=True)
    else:
        os.kill(os.getpid(), signal.Signals[plan["fault"]])


def watch(event, arguments):
    global countdown, has_struck
    writes = event == "open" and arguments[2] & (os.O_WRONLY | os.O_RDWR)
    if has_struck or not (writes or event in _CHANGES or event == "subprocess.Popen"):
        return
    if "__pycache__" in str(arguments[0]) or arguments[0] == os.devnull:
        return
    counts[step] += 1
    if countdown is None and step == plan.get("step"):
        countdown = plan["moment"]
    if countdown is not None and (countdown := countdown - 1) < 0:
        has_struck = True
        if event == "subprocess.Popen":  # While the program runs.
            timer = threading.Timer(plan["delay"], strike)
            timer.daemon = True
            timer.start()
        else:
            strike()


def announcing(begin):
    def begin_step(self, name, exit_code):
        global step
        step = name
        return begin(self, name, exit_code)

    return begin_step


StepLog.step = announcing(StepLog.step)
if "fault" not in plan:
    atexit.register(lambda: notes.write_text(json.dumps(dict(counts))))
sys.addaudithook(watch)
sys.argv = sys.argv[2:]
runpy.run_path(sys.argv[0], run_name="__main__")
