"""Every training behind docs/results.md."""

from dataclasses import dataclass

COIL = "COIL20"
HELD_OUT_VIEWS = [view for view in range(72) if view % 12 in (5, 6)]
SYNTHETIC = (
    "boba-1",
    "boba-2",
    "crpm-triangle",
    "crpm-double-triangle",
    "crpm-circle",
    "crpm-double-circle",
)
MODELS = ("clap", "np", "gqn")
COMPARISON_MINUTES = 3


@dataclass(frozen=True)
class Job:
    data: str
    minutes: float
    seed: int = 0
    model: str = "clap"
    bundled: bool = False

    @property
    def name(self) -> str:
        return f"{self.data}_{self.model}_{self.minutes:g}min_seed{self.seed}"

    @property
    def arguments(self) -> list[str]:
        """Of ``clap-pyro train``, with a placeholder for the COIL-20 folder."""
        words = [self.data]
        if self.data == "coil20":
            words = [COIL, "--preset", "coil20", "--hide", ",".join(map(str, HELD_OUT_VIEWS))]
        words += ["--model", self.model] if self.model != "clap" else []
        return [
            *words,
            "--minutes",
            f"{self.minutes:g}",
            "--seed",
            str(self.seed),
            "--threads",
            "1",
        ]


DEFAULTS = [
    *(Job("boba-1", 10, seed, bundled=seed == 0) for seed in range(3)),
    Job("boba-2", 6, bundled=True),
    *(Job("crpm-triangle", 5, seed, bundled=seed == 0) for seed in range(3)),
    Job("crpm-double-triangle", 3, bundled=True),
    Job("crpm-circle", 6, bundled=True),
    Job("crpm-double-circle", 4, bundled=True),
    Job("crpm-double-circle", 10, seed=1),
]
ROOM = Job("room", 6, bundled=True)
PHOTOGRAPHS = [Job("coil20", 5), Job("coil20", 10)]
COMPARISON = [
    Job(data, COMPARISON_MINUTES, model=model)
    for data in (*SYNTHETIC, "room", "coil20")
    for model in MODELS
]
JOBS = [*DEFAULTS, ROOM, *PHOTOGRAPHS, *COMPARISON]
