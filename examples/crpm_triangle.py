"""Raven matrices of triangles: laws for size, grey and rotation."""

from _shared import arguments, show

import clap_pyro

args = arguments(__doc__)
model = clap_pyro.train("crpm-triangle", args.out, minutes=args.minutes)
show(model, clap_pyro.generate("crpm-triangle", count=200, seed=1), hide=[2, 4, 8])
