"""Raven matrices of sectors: laws for their direction and their size."""

from _shared import arguments, show

import clap_pyro

args = arguments(__doc__)
model = clap_pyro.train("crpm-circle", args.out, minutes=args.minutes)
show(model, clap_pyro.generate("crpm-circle", count=200, seed=1), hide=[2, 4, 8])
