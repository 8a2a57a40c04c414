"""The settings of the paper's two models: ClusterNet-HCF on handcrafted features, and -LCF on learned ones."""

from dataclasses import dataclass

import numpy as np
from torch import nn

from clusternet_ray.graphs import feature_names
from clusternet_ray.models.network import Architecture, Network
from clusternet_ray.samples import Layout
from clusternet_ray.settings import setting

CONVOLUTIONS = ("point_transformer", "pointnet", "gin", "transformer")


@dataclass(frozen=True)
class Hcf(Architecture):
    title = "ClusterNet-HCF"
    libraries = ("torch-geometric",)
    is_rotated = True

    convolution: str = setting("point_transformer", "Kind of graph layer.", choices=CONVOLUTIONS)
    depth: int = setting(4, "Graph layers.", 1, 16)
    width: int = setting(40, "Channels of the last layer; the layers before it grow evenly towards it.", 4, 1024)
    hidden: int = setting(32, "Width of the MLPs inside a layer; `transformer` has none.", 4, 1024)

    def build(self, layout: Layout, classes: int) -> Network:
        from clusternet_ray.models.clusternet import ClusterNet  # PyG takes seconds to import

        encoder, features = self.encoder(layout)
        widths = np.linspace(features, self.width, self.depth + 1).round().astype(int).tolist()
        return ClusterNet(encoder, self.convolution, widths, self.hidden, layout.dimensions, classes)

    def encoder(self, layout: Layout) -> tuple[nn.Module, int]:
        """The module that describes each cluster, and how many features it gives."""
        from clusternet_ray.models.clusternet import MinMaxFeatures

        features = len(feature_names(layout))
        return MinMaxFeatures(features), features


@dataclass(frozen=True)
class Lcf(Hcf):
    title = "ClusterNet-LCF, which learns those features with LocNet"
    is_large = True
    with_points = True

    def encoder(self, layout: Layout) -> tuple[nn.Module, int]:
        from clusternet_ray.models.locnet import OUTPUTS, LocNet  # PyG takes seconds to import

        return LocNet(layout.dimensions, len(layout.channels)), OUTPUTS + len(layout.channels)
