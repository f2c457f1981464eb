"""An alias of `vidmod ablate`: python tools/ablate.py MODEL DATASET -o DIR."""

import sys

from vidmod.cli import main

if __name__ == "__main__":
    sys.argv.insert(1, "ablate")
    main()
