"""Self-contained HTML pages: text is escaped, and pictures given as bytes are embedded."""

import base64
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from clap_pyro.files import write_atomically


def write_page(template: str, contents: Mapping[str, Any], out: Path) -> Path:
    from jinja2 import Environment, PackageLoader

    templates = Environment(
        loader=PackageLoader("clap_pyro.reports", "templates"),
        autoescape=True,
        finalize=lambda value: embedded(value) if isinstance(value, bytes) else value,
    )
    write_atomically(out, templates.get_template(template).render(contents))
    return out


def embedded(picture: bytes) -> str:
    kind = {b"GI": "gif", b"\xff\xd8": "jpeg"}.get(picture[:2], "png")
    return f"data:image/{kind};base64,{base64.b64encode(picture).decode()}"
