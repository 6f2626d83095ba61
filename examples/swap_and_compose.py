"""Edits with the bundled models: two colour swaps, and a matrix composed from three others."""

import argparse
from pathlib import Path

import clap_pyro
from clap_pyro.analysis import Strip, save_picture

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--out", type=Path, default=Path("runs/pictures"))
out = parser.parse_args().out

# The sprite networks put appearance last in the code.
for name, file in (("boba-1", "boba-1-swap.gif"), ("boba-2", "boba-2-swap.png")):
    model = clap_pyro.load(name)
    count = 6 if name == "boba-1" else 1
    videos, donors = (clap_pyro.generate(name, count, seed) for seed in (1, 2))
    laws, donor_laws = clap_pyro.parse_laws(model, videos), clap_pyro.parse_laws(model, donors)
    laws[-1] = donor_laws[-1]
    blocks = [
        [Strip("path from", video), Strip("colour from", donor), Strip("result", frames, True)]
        for video, donor, frames in zip(
            videos.to_array(), donors.to_array(), clap_pyro.render_laws(model, laws), strict=True
        )
    ]
    save_picture(out / file, blocks)
    print(out / file)

model, matrices = clap_pyro.load("crpm-triangle"), clap_pyro.generate("crpm-triangle", 50, seed=1)
factors = clap_pyro.evaluate(model, matrices, repeats=1)["factors"]
donors = [(matrices[row], [match["concept"]]) for row, match in enumerate(factors.values())]
strips = [Strip(f"{name} from", matrices[row].to_array()[0]) for row, name in enumerate(factors)]
strips.append(Strip("composed", clap_pyro.edit(model, matrices[0], donors)[0], drawn=True))
save_picture(out / "composition.png", [strips])
print(out / "composition.png")
