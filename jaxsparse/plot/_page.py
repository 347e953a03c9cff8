"""One HTML file that needs no other. Everything that is put into a template is escaped."""

import base64
import io
import os
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any

import jinja2
import matplotlib
from matplotlib.figure import Figure

from jaxsparse._runtime.archive import replacing


def write_page(template: str, path: str | os.PathLike[str], /, **values: Any) -> None:
    """Fill one of this folder's templates."""
    templates = jinja2.Environment(
        loader=jinja2.PackageLoader("jaxsparse", "plot"),
        autoescape=True,
        trim_blocks=True,
        lstrip_blocks=True,
        undefined=jinja2.StrictUndefined,
    )
    page = templates.get_template(template).render(**values)
    with replacing(Path(os.path.expanduser(path))) as file:
        file.write(page.encode(errors="xmlcharrefreplace"))


def picture(draw: Callable[..., Any], result: Any) -> str:
    """A plot as an address that holds it. Its text stays text, so the browser's fonts set it."""
    figure, file = Figure((4.6, 4.6), layout="constrained"), io.BytesIO()
    style: Any = {"svg.fonttype": "none", "svg.hashsalt": "jaxsparse"}
    with matplotlib.rc_context(style), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")
        draw(result, ax=figure.subplots())
        figure.savefig(file, format="svg", metadata={"Date": None})
    return f"data:image/svg+xml;base64,{base64.b64encode(file.getvalue()).decode()}"
