"""Pieces of HTML, with which models, laws and sequences show themselves in a notebook."""

import base64
import io
from collections.abc import Iterable, Sequence
from html import escape

import numpy as np
from PIL import Image

_ROWS, _SIDE = 4, 56


def table(title: str, rows: Iterable[Sequence[object]]) -> str:
    """A row's first cell is its heading. Every cell is text."""
    style = 'style="text-align:left;padding:2px 8px"'
    body = "".join(
        f"<tr><th {style}>{escape(str(heading))}</th>"
        + "".join(f"<td {style}>{escape(str(cell))}</td>" for cell in cells)
        + "</tr>"
        for heading, *cells in rows
    )
    return f"<b>{escape(title)}</b><table>{body}</table>"


def frame_cell(pixels: np.ndarray | None, index: int, label: object) -> str:
    """A frame's thumbnail over its label. A missing frame has no ``pixels``."""
    picture = "missing"
    if pixels is not None:
        image = Image.fromarray(pixels[..., 0] if pixels.shape[-1] == 1 else pixels)
        image.thumbnail((2 * _SIDE, 2 * _SIDE))
        image.save(buffer := io.BytesIO(), "png")
        picture = _img(buffer, f"frame {index}", _SIDE)
    return f'<td style="text-align:center;padding:1px">{picture}<br>{label}</td>'


def contact_sheet(title: str, rows: Iterable[Iterable[str]]) -> str:
    """Rows of :func:`frame_cell`."""
    body = "".join(f"<tr>{''.join(cells)}</tr>" for cells in rows)
    return f"<b>{escape(title)}</b><table>{body}</table>"


def point_chart(title: str, x: np.ndarray, z: np.ndarray, mask: np.ndarray) -> str:
    """The first sequences' values, ``(sequence, point, dim)``, against their first input."""
    from matplotlib.figure import Figure

    figure = Figure(figsize=(5, 2.4), layout="constrained")
    axes = figure.add_subplot(xlabel="scaled input", ylabel="value")
    for row, real in enumerate(mask[:_ROWS]):
        order = np.argsort(x[row, real, 0])
        lines = axes.plot(x[row, real, 0][order], z[row, real][order], ".-", color=f"C{row}", lw=1)
        lines[0].set_label(f"sequence {row}")
    figure.legend(loc="outside right center", frameon=False)
    figure.savefig(buffer := io.BytesIO(), format="png", dpi=150)
    return f"<b>{escape(title)}</b><br>{_img(buffer, title, 500)}"


def _img(png: io.BytesIO, text: str, width: int) -> str:
    source = base64.b64encode(png.getvalue()).decode()
    return f'<img src="data:image/png;base64,{source}" alt="{escape(text)}" width="{width}">'
