"""Photographs of 20 objects on a turntable (Nene, Nayar and Murase 1996), 72 views of each.

Two views in every twelve are kept out of training, then predicted from eight random others.
"""

from _shared import arguments

import clap_pyro
from clap_pyro.analysis import evaluate_held_out, save_prediction

HELD_OUT = [view for view in range(72) if view % 12 in (5, 6)]

args = arguments(__doc__, path="the folder of COIL-20's processed images")
model = clap_pyro.train(args.path, args.out, preset="coil20", hide=HELD_OUT, minutes=args.minutes)
views = model.prepare(args.path)
for predictor, error in evaluate_held_out(model, views, HELD_OUT, context=8).items():
    print(f"{predictor}: {error:.1f} a frame")
save_prediction(model, views, model.path / "prediction.png", HELD_OUT)
print(model.path / "prediction.png")
