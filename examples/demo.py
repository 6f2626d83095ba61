"""Train on a bouncing ball for three minutes, then draw what the model has learned."""

import argparse
import logging

import clap_pyro
from clap_pyro.analysis import save_prediction

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--minutes", type=float, default=3)
minutes = parser.parse_args().minutes
logging.basicConfig(format="%(message)s")
logging.getLogger("clap_pyro").setLevel(logging.INFO)

model = clap_pyro.train("boba-1", minutes=minutes)
examples = clap_pyro.generate("boba-1", count=4, seed=1)
for name in ("prediction.png", "prediction.gif"):
    save_prediction(model, examples, model.path / name, hide=[2, 5, 6, 10])
    print(model.path / name)
print(clap_pyro.write_report(model, model.path / "report.html"))
