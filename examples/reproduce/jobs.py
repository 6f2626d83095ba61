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
LAWS = ("np", "cnp", "anp", "gp")
MODELS = ("clap", "np", "gqn")
PLUG_IN = "examples.custom_law:KernelSmoother"
SHORT_MINUTES = 2
COMPARISON_MINUTES = 3


@dataclass(frozen=True)
class Job:
    data: str
    minutes: float
    seed: int = 0
    law: str | None = None
    model: str = "clap"
    bundled: bool = False

    @property
    def name(self) -> str:
        law = self.law and f"law-{self.law.rpartition(':')[2].replace(',', '-').lower()}"
        parts = (self.data, law or self.model, f"{self.minutes:g}min", f"seed{self.seed}")
        return "_".join(parts)

    @property
    def arguments(self) -> list[str]:
        """Of ``clap-pyro train``, with a placeholder for the COIL-20 folder."""
        words = [self.data]
        if self.data == "coil20":
            words = [COIL, "--preset", "coil20", "--hide", ",".join(map(str, HELD_OUT_VIEWS))]
        words += ["--law", self.law] if self.law else []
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
FAMILIES = [Job(data, SHORT_MINUTES, law=law) for data in SYNTHETIC[:3:2] for law in LAWS]
OTHER_LAWS = [
    *(Job("boba-1", 5, seed, law="np") for seed in range(2)),
    Job("boba-1", SHORT_MINUTES, law="np,gp,anp"),
    Job("boba-1", SHORT_MINUTES, law=PLUG_IN),
]
COMPARISON = [
    Job(data, COMPARISON_MINUTES, model=model)
    for data in (*SYNTHETIC, "room", "coil20")
    for model in MODELS
]
JOBS = [*DEFAULTS, ROOM, *PHOTOGRAPHS, *OTHER_LAWS, *FAMILIES, *COMPARISON]
