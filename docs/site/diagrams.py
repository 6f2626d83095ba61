"""Redraw the diagrams from the code, with Graphviz's dot: python docs/site/diagrams.py"""

import re
from pathlib import Path

import graphviz
import networkx
import pyro

import clap_pyro

IMAGES = Path(__file__).parents[1] / "images"
PACKAGE = Path(clap_pyro.__file__).parent
_RE_EXPORTING = PACKAGE / "analysis" / "__init__.py"
_USED_EVERYWHERE = {"errors", "files", "__init__", "__main__"}


def plates() -> graphviz.Digraph:
    trained = clap_pyro.load("boba-1")
    episode = trained.episode(clap_pyro.generate("boba-1", 2), hide=[4, 5], with_answers=True)
    return pyro.render_model(trained.network.model, model_args=(episode,))


def rooms() -> graphviz.Digraph:
    """Which room imports which, less the arrows that others imply."""
    imports = networkx.DiGraph()
    for path in sorted(set(PACKAGE.rglob("*.py")) - {_RE_EXPORTING}):
        room = Path(path.relative_to(PACKAGE).parts[0]).stem
        used = re.findall(r"^\s*(?:from|import) clap_pyro\.(\w+)", path.read_text("utf-8"), re.M)
        pairs = ((room, other) for other in used if other != room)
        imports.add_edges_from(pair for pair in pairs if _USED_EVERYWHERE.isdisjoint(pair))
    style = {"shape": "box", "style": "rounded,filled", "fillcolor": "#e7f5ff", "height": "0.3"}
    graph = graphviz.Digraph(graph_attr={"ranksep": "0.22"}, node_attr=style)
    graph.edges(sorted(networkx.transitive_reduction(imports).edges))
    return graph


if __name__ == "__main__":
    for draw in (plates, rooms):
        diagram = draw()
        diagram.graph_attr["fontname"] = diagram.node_attr["fontname"] = "Helvetica"
        (IMAGES / f"{draw.__name__}.svg").write_bytes(diagram.pipe(format="svg"))
