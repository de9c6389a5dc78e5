"""Runs `ccache nvcc ...` with the content of every file that nvcc will read added to the hash.

ccache hashes the output of `nvcc -E`, which has only the code for one GPU architecture. Without
this, an edit to the host's code or to another architecture's would get the old object back.
"""

import hashlib
import os
import re
import subprocess
import sys
import tempfile
from pathlib import Path


def main() -> int:
    ccache, *command = sys.argv[1:]
    listing, words = [], iter(command)
    for word in words:
        if word in ("-o", "-MT", "-MF"):
            next(words)
        elif word not in ("-c", "-dc", "-MD", "-MMD"):
            listing.append(word)
    rule = subprocess.run([*listing, "-M"], capture_output=True, check=False)
    names = re.findall(rb"(?:\\ |[^\s\\])+", rule.stdout.partition(b" : ")[2])
    files = [Path(os.fsdecode(name.replace(b"\\ ", b" "))) for name in names]
    if rule.returncode or not files or not all(file.is_file() for file in files):
        return subprocess.call(command)  # nvcc reports the error, and nothing is cached.
    with tempfile.NamedTemporaryFile() as digests:
        digests.write(b"".join(hashlib.sha256(file.read_bytes()).digest() for file in files))
        digests.flush()
        extra = ":".join(filter(None, [os.environ.get("CCACHE_EXTRAFILES"), digests.name]))
        return subprocess.call([ccache, *command], env={**os.environ, "CCACHE_EXTRAFILES": extra})


if __name__ == "__main__":
    sys.exit(main())
