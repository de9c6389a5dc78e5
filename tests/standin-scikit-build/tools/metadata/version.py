from pathlib import Path


def dynamic_metadata(settings, project):
    return {"version": Path("version.txt").read_text().strip()}
