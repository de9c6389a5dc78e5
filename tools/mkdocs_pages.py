"""A MkDocs hook that gives the site the repository's own layout.

MkDocs reads only docs/. With this, README.md is the home page, and the same relative links work
on the site and in a clone.
"""

from __future__ import annotations

from pathlib import Path

from mkdocs.config.defaults import MkDocsConfig
from mkdocs.structure.files import File, Files

_PUBLISHED = ("README.md", "CONTRIBUTING.md", "CHANGELOG.md", "docs/**/*.*", "examples/*.py")


def on_files(files: Files, config: MkDocsConfig) -> Files:
    root = Path(config.docs_dir).parent
    theme = [file for file in files if file.src_dir != config.docs_dir]
    paths = (path.relative_to(root) for pattern in _PUBLISHED for path in root.glob(pattern))
    ours = [
        File(str(path), str(root), config.site_dir, config.use_directory_urls) for path in paths
    ]
    return Files([*theme, *ours])
