"""Ask whether disentangled codes help abstract reasoning, and print the answer.

Running it again resumes the study. The smoke preset takes about two minutes; laptop is the
smallest whose figures mean anything.
"""

import argparse
import logging

from clap_pyro.reasoning import StudyConfig, run_study


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--out", default="runs/reasoning-study")
    parser.add_argument("--preset", default="smoke", choices=["smoke", "laptop", "paper"])
    parser.add_argument("--answers", default="hard", choices=["easy", "hard", "balanced", "decoy"])
    args = parser.parse_args()
    logging.basicConfig(level=logging.INFO, format="%(message)s")

    config = StudyConfig.preset(args.preset).updated({"reasoning": {"answers": args.answers}})
    results = run_study(config, args.out)

    line = "{grid:<18}{metric:<22}ρ = {rho:+.2f}  [{low:+.2f}, {high:+.2f}]"
    print(f"Rank correlation with accuracy after {config.reasoning.steps} steps:")
    for row in results.correlations:
        if row["group"] == "all" and row["step"] == config.reasoning.steps:
            print(line.format(**row))
    print(f"The figures are in {results.page}")


if __name__ == "__main__":
    main()
