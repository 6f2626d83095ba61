"""Two colliding balls: one law for their motion, and one for their colours."""

from _shared import arguments, show

import clap_pyro

args = arguments(__doc__)
model = clap_pyro.train("boba-2", args.out, minutes=args.minutes)
show(model, clap_pyro.generate("boba-2", count=200, seed=1), hide=[2, 5, 6, 10])
