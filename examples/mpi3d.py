"""MPI3D's sweeps of a robot arm (Gondal et al. 2019), under the paper's four tests.

This uses the fast networks and the leak-free split. For the paper's set-up, on a GPU:
clap-pyro train FILE --preset mpi3d-paper --mpi3d-split paper
"""

from _shared import arguments

import clap_pyro
from clap_pyro.analysis import save_prediction
from clap_pyro.data import ReadOptions

args = arguments(__doc__, path="an official MPI3D .npz file")
options = ReadOptions(mpi3d_split="leak-free")
model = clap_pyro.train(args.path, args.out, minutes=args.minutes, read_options=options)
scenes = model.prepare(args.path)[:50]
for frames, targets in ((8, [2, 5]), (40, [10, 20])):
    scores = clap_pyro.evaluate(
        model, scenes, targets, frames=frames, repeats=1, concepts=False, laws=False
    )
    for k, row in scores["targets"].items():
        print(f"Test-{k}: {row['mean']:.1f} (nearest frame {row['nearest_frame']:.1f})")
save_prediction(model, scenes, model.path / "prediction.png", hide=range(1, 40, 2))
print(model.path / "prediction.png")
