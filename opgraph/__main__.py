"""`python -m opgraph`."""

import sys

from opgraph.cli import main

if __name__ == "__main__":
    sys.exit(main())
