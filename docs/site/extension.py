"""What Sphinx adds to the pages: the contents, the reference, notebooks and mathematics."""

import re
from pathlib import Path

import reference
import tutorials
from docutils import nodes
from docutils.utils.math.latex2mathml import tex2mathml
from numpy.typing import ArrayLike
from sphinx.util.logging import getLogger
from sphinx.util.typing import stringify_annotation


def write_generated_files(app):
    folder = Path(app.srcdir, "reference")
    folder.mkdir(exist_ok=True)
    for old in folder.iterdir():
        old.unlink()
    for module, names in reference.entries().items():
        (folder / f"{module}.rst").write_text(reference.page(module, names), "utf-8")
    for name in tutorials.PAGES:
        (folder / f"{name}.ipynb").write_text(tutorials.notebook(name), "utf-8")


def extend_page(app, name, source):
    if name == "index":
        source[0] += contents(source[0], app.env.found_docs)
    elif name == "api":
        source[0] += toctree(
            [f"reference/{module}" for module in reference.entries()], "maxdepth: 1"
        )
    elif name.startswith("tutorials/"):
        link = f"[Download this page as a notebook](../reference/{Path(name).name}.ipynb)"
        source[0] = source[0].replace("\n", f"\n\n{link}\n", 1)


def contents(index, pages):
    """The sidebar follows the first page's sections and lists. Any other page comes last."""
    sections = {
        section.partition("\n")[0]: re.findall(r"^- \[.*?\]\((\S+)\.md\)", section, re.MULTILINE)
        for section in index.split("\n## ")[1:]
    }
    listed = {"index"}.union(*sections.values())
    sections["More"] = sorted(p for p in pages - listed if not p.startswith("reference/"))
    return "".join(toctree(v, "hidden:", f"caption: {k}") for k, v in sections.items() if v)


def toctree(pages, *options):
    return "\n".join(["\n```{toctree}", *(f":{option}" for option in options), *pages, "```\n"])


def shorten_signature(app, kind, name, value, options, signature, returned):
    """NumPy's ``ArrayLike`` would be spelt out as a union of its private types."""
    spelt_out = stringify_annotation(ArrayLike, "smart")
    return signature and signature.replace(spelt_out, "ArrayLike"), returned


def check_reference(app, environment):
    described = environment.domains["py"].objects
    for module, names in reference.entries().items():
        for name, home in names.items():
            if f"{home}.{name}" not in described:
                getLogger(__name__).warning("%s.%s has no entry in the reference.", module, name)


def write_mathml(translator, node):
    """Browsers draw MathML themselves, so a page needs no script from the network."""
    translator.body.append(tex2mathml(node.astext(), as_block=isinstance(node, nodes.math_block)))
    raise nodes.SkipNode


def setup(app):
    app.add_html_math_renderer("mathml", (write_mathml, None), (write_mathml, None))
    app.connect("builder-inited", write_generated_files)
    app.connect("source-read", extend_page)
    app.connect("autodoc-process-signature", shorten_signature)
    app.connect("env-check-consistency", check_reference)
