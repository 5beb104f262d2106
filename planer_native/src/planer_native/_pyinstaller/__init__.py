"""Makes PyInstaller bundle the compiled libraries, which no import leads it to."""

import os


def hook_folders() -> list[str]:
    """The `pyinstaller40` entry point."""
    return [os.path.dirname(__file__)]
