"""The `planer` command, and `python -m planer`."""

import sys

from planer import PluginError, _lazy


def main() -> int:
    try:
        command = _lazy("__main__.main")
    except PluginError as error:
        sys.exit(f"planer: error: {error}")
    return int(command())


if __name__ == "__main__":
    sys.exit(main())
