"""`python -m glasspool`, which is the same as the `glasspool` command."""

import sys
from pkgutil import resolve_name

if __name__ == "__main__":
    sys.exit(resolve_name("glasspool.telemetry._console.command:main")())
