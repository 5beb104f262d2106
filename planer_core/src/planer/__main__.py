"""The `planer` command, and `python -m planer`."""

import sys

from planer import PluginError, _lazy


def main(argv: list[str] | None = None) -> int:
    try:
        command = _lazy("__main__.main")
    except PluginError as error:
        sys.exit(f"planer: error: {error}")
    return int(command(argv))


if __name__ == "__main__":
    sys.exit(main())
