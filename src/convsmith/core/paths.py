"""Where the YAML files are: beside the code in a checkout, and inside the package once it is installed."""

from pathlib import Path

_PACKAGE = Path(__file__).resolve().parents[1]
IS_CHECKOUT = not (_PACKAGE / "resources").is_dir()
HOME = _PACKAGE.parents[1] if IS_CHECKOUT else _PACKAGE / "resources"  # holds conf/ and experiments/
