"""Camera sweeps of a rendered room under the paper's MPI3D protocol, and two swaps of laws.

It uses the bundled model, or a run of your own: clap-pyro train room --out RUN
"""

import argparse
from pathlib import Path

import clap_pyro
from clap_pyro.analysis import Strip, save_picture
from clap_pyro.data import builtin

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("model", nargs="?", default="room")
parser.add_argument("--out", type=Path, default=Path("runs/pictures"))
parser.add_argument("--scenes", type=int, default=200, help="how many test scenes to score")
args = parser.parse_args()

model, scenes = clap_pyro.load(args.model), builtin("room", "test", args.scenes)
for frames, targets in ((8, [2, 5]), (40, [10, 20])):
    scores = clap_pyro.evaluate(model, scenes, targets, frames=frames, repeats=1)
    for k, row in scores["targets"].items():
        print(f"Test-{k}: {row['mean']:.1f} (nearest frame {row['nearest_frame']:.1f})")

# Every sweep turns the same way, so the viewpoint's donor is one that is played backwards.
scene, other = scenes[0], scenes[1]
donor = clap_pyro.Sequences(other.to_array()[:, ::-1], other.inputs)
# A factor may spread over several concepts: the viewpoint's are those that change in a sweep.
codes = model.encode(scenes)
moving = codes.var(1).mean((0, 2)) > 0.5 * codes.var((0, 1)).mean(1)
swaps = {
    "viewpoint swapped": moving.nonzero()[0].tolist(),
    "wall colour swapped": [scores["factors"]["wall_hue"]["concept"]],
}
rows = {"scene": scene.to_array(), "donor": donor.to_array()}
rows |= {name: clap_pyro.edit(model, scene, [(donor, taken)]) for name, taken in swaps.items()}
strips = [Strip(name, frames[0, ::4], drawn=name in swaps) for name, frames in rows.items()]
save_picture(args.out / "room-swaps.png", [strips])
print(args.out / "room-swaps.png")
