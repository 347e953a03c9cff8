"""Adds the README and the notebooks to the site, and typesets its formulas: `make docs`."""

import html
import json
import re
from pathlib import Path

from latex2mathml.converter import convert
from mkdocs.structure.files import File

ROOT = Path(__file__).parents[1]


def output_as_markdown(output):
    data = output.get("data", {})
    if "image/png" in data:
        image = "".join(data["image/png"]).strip()
        return f'<img alt="The plot that this code draws" src="data:image/png;base64,{image}">'
    text = "".join(data.get("text/plain", output.get("text", "")))
    return f"```text\n{text.rstrip()}\n```"


def notebook_as_markdown(path):
    parts = []
    for cell in json.loads(path.read_text("utf-8"))["cells"]:
        source = "".join(cell["source"])
        parts.append(f"```python\n{source}\n```" if cell["cell_type"] == "code" else source)
        parts += map(output_as_markdown, cell.get("outputs", []))
    return "\n\n".join(parts)


def on_files(files, config):
    pages = {"index.md": (ROOT / "README.md").read_text("utf-8")}
    pages["CHANGELOG.md"] = (ROOT / "CHANGELOG.md").read_text("utf-8")
    for path in (ROOT / "notebooks").glob("*.ipynb"):
        pages[f"notebooks/{path.stem}.md"] = notebook_as_markdown(path)
    for name, text in pages.items():
        files.append(File.generated(config, name, content=text))


def on_page_markdown(markdown, **_):
    """Links are written for the repository, where `notebooks` is beside `docs` and not in it."""
    markdown = re.sub(r"\]\((\.\./)?docs/", r"](\1", markdown)
    markdown = markdown.replace("](../README.md", "](index.md")
    return markdown.replace("](../notebooks/", "](notebooks/").replace(".ipynb)", ".md)")


def on_page_content(content, **_):
    """Browsers draw MathML themselves, so formulas need no script and no network."""

    def typeset(match):
        display = "block" if match[1] == "div" else "inline"
        formula = convert(html.unescape(match[2]), display=display)
        if unknown := re.findall(r"\\[a-zA-Z]+", formula):
            raise ValueError(f"cannot typeset {unknown} in {match[2]}")
        return f'<{match[1]} class="arithmatex">{formula}</{match[1]}>'

    pattern = r'<(div|span) class="arithmatex">\\[\[(](.*?)\\[\])]</\1>'
    return re.sub(pattern, typeset, content, flags=re.DOTALL)
