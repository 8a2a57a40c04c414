"""UMAP maps of samples and their clusters. See docs/report.md."""

TITLES = {
    "samples": "Whole samples, after pooling",
    "clusters": "Clusters, after the last graph layer",
    "locnet": "Clusters, by their learned features",
    "handcrafted": "Clusters, by their handcrafted features",
}
