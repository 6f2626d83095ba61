"""Camera sweeps of a rendered room under the paper's MPI3D protocol, and two swaps of laws."""

import argparse
from pathlib import Path

import clap_pyro
from clap_pyro.analysis import Strip, save_picture

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--minutes", type=float, help="train a model, in place of the bundled one")
parser.add_argument("--out", type=Path, default=Path("runs/pictures"), help="the picture's folder")
args = parser.parse_args()

model = clap_pyro.train("room", minutes=args.minutes) if args.minutes else clap_pyro.load("room")
scenes = model.prepare("room")
for frames, targets in ((8, [2, 5]), (40, [10, 20])):
    scores = clap_pyro.evaluate(
        model, scenes, targets, frames=frames, repeats=1, concepts=False, laws=False
    )
    for k, row in scores["targets"].items():
        print(f"Test-{k}: {row['mean']:.1f} (nearest frame {row['nearest_frame']:.1f})")

# Every sweep turns the same way, so the donor is played backwards to give another viewpoint law.
scene = scenes[0]
donor = clap_pyro.Sequences(scenes[1].to_array()[:, ::-1], scenes.inputs)
# Only the viewpoint changes within a scene. Each surface has three concepts for its colour.
viewpoint = int(model.encode(scenes[:20]).std(1).mean((0, 2)).argmax())
swaps = {"viewpoint swapped": [viewpoint], "a colour swapped": [3, 4, 5]}
rows = {"scene": scene.to_array(), "donor": donor.to_array()}
rows |= {name: clap_pyro.edit(model, scene, [(donor, taken)]) for name, taken in swaps.items()}
strips = [Strip(name, frames[0, ::4], drawn=name in swaps) for name, frames in rows.items()]
save_picture(args.out / "room-swaps.png", [strips])
print(args.out / "room-swaps.png")
