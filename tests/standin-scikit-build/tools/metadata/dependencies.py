import os


def dynamic_metadata(settings, project):
    further = os.environ.get("PYTORCH_EXTRA_INSTALL_REQUIREMENTS", "").split("|")
    return {"dependencies": ["six", "setuptools>=77.0.3", *filter(None, further)]}
