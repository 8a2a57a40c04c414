"""A three-node Ray cluster on loopback. It prints its address, and loses a node for each line that it reads.

Given such an address, it is one more node of that cluster instead.
"""

import os
import sys
from unittest.mock import patch

import clusternet_ray.study  # noqa: F401  (switches telemetry off)

# isort: split
from ray._private.node import Node
from ray._private.parameter import RayParams
from ray.cluster_utils import Cluster

assert os.environ["RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER"] == "0"
options = {"include_dashboard": False, "object_store_memory": 100_000_000, "include_log_monitor": False}
with patch.object(Node, "start_api_server"):  # that process would ask cloud metadata addresses
    if sys.argv[1:]:
        ports = {"min_worker_port": 0, "max_worker_port": 0, "dashboard_agent_listen_port": 0}
        late = Node(RayParams(gcs_address=sys.argv[1], num_cpus=1, num_gpus=1, **ports, **options), head=False)
        print("joined", flush=True)
        sys.exit(sys.stdin.read())
    cluster = Cluster()
    cluster.add_node(num_cpus=1, no_monitor=True, **options)
    workers = [cluster.add_node(num_cpus=1, num_gpus=1, **options) for _ in range(2)]
print("address", cluster.address, flush=True)
for _ in sys.stdin:
    cluster.remove_node(workers.pop(), allow_graceful=False)
cluster.shutdown()
