"""Camera sweeps of a rendered room under the paper's MPI3D protocol, and two swaps of laws."""

from _shared import arguments

import clap_pyro
from clap_pyro.analysis import Strip, save_picture

args = arguments(__doc__)
model = clap_pyro.train("room", args.out, minutes=args.minutes)
scenes = model.prepare("room")
for frames, targets in ((8, [2, 5]), (40, [10, 20])):
    scores = clap_pyro.evaluate(model, scenes, targets, frames=frames, repeats=1, concepts=False)
    for k, row in scores["targets"].items():
        print(f"Test-{k}: {row['mean']:.1f} (nearest frame {row['nearest_frame']:.1f})")

# Every sweep turns the same way, so the donor is played backwards to give another viewpoint law.
scene = scenes[0]
donor = clap_pyro.Sequences(scenes[1].to_array()[:, ::-1], scenes.inputs)
# The palette networks put the three surfaces' colours first. The viewpoint shares the last two
# concepts with the object's shape and size, so those come along.
swaps = {"geometry swapped": [3, 4], "one colour swapped": [1]}
rows = {"scene": scene.to_array(), "donor": donor.to_array()}
rows |= {name: clap_pyro.edit(model, scene, [(donor, taken)]) for name, taken in swaps.items()}
strips = [Strip(name, frames[0, ::4], drawn=name in swaps) for name, frames in rows.items()]
save_picture(model.path / "swaps.png", [strips])
print(model.path / "swaps.png")
