"""Where generated and unpacked data are kept between runs."""

import os
from pathlib import Path


def cache_folder() -> Path:
    return Path(os.environ.get("CLAP_PYRO_CACHE") or "~/.cache/clap_pyro").expanduser()
