"""Raven matrices of nested triangles: laws for outer size, inner grey and inner rotation."""

from _shared import arguments, show

import clap_pyro

args = arguments(__doc__)
model = clap_pyro.train("crpm-double-triangle", args.out, minutes=args.minutes)
show(model, clap_pyro.generate("crpm-double-triangle", count=200, seed=1), hide=[2, 4, 8])
