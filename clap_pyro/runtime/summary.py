"""A trained model as a table, for notebooks."""

from clap_pyro.conditional import ConditionalModel
from clap_pyro.data.notebook import table
from clap_pyro.runtime.abilities import HasLaws
from clap_pyro.runtime.config import Config
from clap_pyro.runtime.domain import Domain


def summary(title: str, network: ConditionalModel, config: Config, domain: Domain) -> str:
    ends = zip(domain.scaling.low, domain.scaling.high, strict=True)
    rows = [
        ("model", f"{config.model.kind}, with {config.model.networks} networks"),
        ("frames", " × ".join(map(str, domain.shape))),
        ("inputs", ", ".join(f"{low:g} to {high:g}" for low, high in ends)),
        ("weights", f"{sum(weight.numel() for weight in network.parameters()):,}"),
    ]
    for group in network.law_groups() if isinstance(network, HasLaws) else []:
        law = f"{type(group.function).__name__}, for concepts {', '.join(map(str, group.concepts))}"
        sites = f"; sites {', '.join(group.site_names)}" if group.site_names else ""
        rows.append((group.name, law + sites))
    return table(title, rows)
