"""From localizations to packed graphs of clusters."""

from clusternet_ray.graphs.build import GraphSettings, build_graphs, cluster_labels
from clusternet_ray.graphs.clusterings import Clustering, Dbscan, KMeans
from clusternet_ray.graphs.features import feature_names
from clusternet_ray.graphs.graphset import GraphSet
from clusternet_ray.plugins import Registry

CLUSTERINGS: Registry[type[Clustering]] = Registry("clustering", {"kmeans": KMeans, "dbscan": Dbscan}, Clustering)

__all__ = ["CLUSTERINGS", "Clustering", "GraphSet", "GraphSettings", "build_graphs", "cluster_labels", "feature_names"]
