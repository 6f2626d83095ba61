"""One bouncing ball: laws for its two coordinates and its colour."""

from _shared import arguments, show

import clap_pyro

args = arguments(__doc__)
model = clap_pyro.train("boba-1", args.out, minutes=args.minutes)
show(model, clap_pyro.generate("boba-1", count=200, seed=1), hide=[2, 5, 6, 10])
