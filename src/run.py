"""Run this checkout's convsmith: `python -m src.run model=pyramidnet_bottleneck`."""

import sys
from pathlib import Path

if __name__ == "__main__":
    sys.path.insert(0, str(Path(__file__).resolve().parent))
    from convsmith.cli import main

    sys.exit(main())
