"""`python -m planer`."""

import sys

from planer._cli import main

if __name__ == "__main__":
    sys.exit(main())
