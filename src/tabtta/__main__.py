"""`python -m tabtta` is the tabtta command."""

import sys

from tabtta.cli import main

if __name__ == "__main__":
    sys.exit(main())
