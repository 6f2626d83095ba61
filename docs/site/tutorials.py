"""A tutorial's one source is its Markdown page. This runs it, or makes a notebook of it.

To redraw a tutorial's pictures: python docs/site/tutorials.py own-data
"""

import re
import shutil
import sys
import tempfile
from contextlib import chdir
from pathlib import Path

DOCS = Path(__file__).resolve().parents[1]
PAGES = {page.stem: page for page in sorted(DOCS.glob("tutorials/*.md"))}
PICTURE = re.compile(r"!\[.*\]\(\.\./images/tutorials/(.+)\)")


def python_blocks(name: str) -> list[str]:
    return re.findall(r"```python\n(.*?)```", PAGES[name].read_text("utf-8"), re.DOTALL)


def run(name: str) -> dict:
    """Run a page's Python in the current folder, and return its variables."""
    variables = {"__name__": "tutorial"}
    exec(compile("\n".join(python_blocks(name)), f"{name}.md", "exec"), variables)
    return variables


def pictures(name: str) -> list[str]:
    return PICTURE.findall(PAGES[name].read_text("utf-8"))


def notebook(name: str) -> str:
    """As JSON. It shows the reader's own pictures and output, in place of the page's."""
    import jupytext

    text = re.sub(r"```text\n.*?```\n", "", PAGES[name].read_text("utf-8"), flags=re.DOTALL)
    text = PICTURE.sub(r'```python\nfrom IPython import display\n\ndisplay.Image("\1")\n```', text)
    text = re.sub(r"\[([^]\n]+)\]\([\w./-]+\.(?:md|py)[#\w-]*\)", r"\1", text)
    text = re.sub(
        r"(```sh\n.*?```\n)", r"<!-- #region -->\n\1<!-- #endregion -->\n", text, flags=re.S
    )
    book = jupytext.reads(text, "md")
    book.metadata = {"kernelspec": {"name": "python3", "display_name": "Python 3"}}
    return jupytext.writes(book, "ipynb")


if __name__ == "__main__":
    sys.path.append(str(DOCS.parent / "examples"))
    for name in sys.argv[1:] or PAGES:
        with tempfile.TemporaryDirectory() as scratch, chdir(scratch):
            run(name)
            for picture in pictures(name):
                shutil.copy(picture, DOCS / "images" / "tutorials")
