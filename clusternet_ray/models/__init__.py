"""The networks. Each carries its own input scaling in its buffers."""

from clusternet_ray.models.invariant import Invariant
from clusternet_ray.models.multiscale import Multiscale
from clusternet_ray.models.network import Architecture, Embedding, Network
from clusternet_ray.models.paper import Hcf, Lcf
from clusternet_ray.plugins import Registry

MODELS: Registry[type[Architecture]] = Registry(
    "model", {"multiscale": Multiscale, "invariant": Invariant, "hcf": Hcf, "lcf": Lcf}, Architecture
)

__all__ = ["MODELS", "Architecture", "Embedding", "Network"]
