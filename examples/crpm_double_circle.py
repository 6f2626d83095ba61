"""Raven matrices of sectors round a disc: laws for direction, size and grey."""

from _shared import arguments, show

import clap_pyro

args = arguments(__doc__)
model = clap_pyro.train("crpm-double-circle", args.out, minutes=args.minutes)
show(model, clap_pyro.generate("crpm-double-circle", count=200, seed=1), hide=[2, 4, 8])
