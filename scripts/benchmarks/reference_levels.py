"""LocNet's farthest-point levels and neighbourhoods by brute force, in the form that the plain script takes."""

import numpy as np
import plain_script
import torch
from scipy.spatial import cKDTree


def reference_levels(positions: np.ndarray, counts: np.ndarray) -> list[plain_script.Level]:
    """`positions` holds clusters of `counts` points one after the other."""
    clusters, levels, kept, nearest = np.split(positions, counts.cumsum()[:-1]), [], None, None
    for _ in range(3):
        edges, next_kept, next_nearest, halves, first = [], [], [], [], 0
        for points in clusters:
            near = cKDTree(points).query(points, min(6, len(points)))[1].reshape(len(points), -1)
            edges += [(first + j, first + i) for i, row in enumerate(near) for j in row]
            chosen = [0]
            while len(chosen) < -(-len(points) // 2):
                chosen.append(int(cKDTree(points[chosen]).query(points)[0].argmax()))
            next_kept += [first + i for i in chosen]
            next_nearest += [first + np.resize(near[i], 6) for i in chosen]
            halves.append(points[chosen])
            first += len(points)
        levels.append(plain_script.Level(torch.tensor(np.concatenate(clusters)), torch.tensor(edges).T, kept, nearest))
        clusters, kept, nearest = halves, torch.tensor(next_kept), torch.tensor(np.array(next_nearest))
    return levels
