"""Runs a Ray cluster of a head and two nodes on loopback, and kills the node whose id it is sent.

It is a program of its own, so that Ray's threads and signal handlers stay out of the tests' process.
"""

import sys
from unittest import mock

from ray.cluster_utils import Cluster

# Even with the dashboard and usage statistics off, this process would ask the cloud providers' metadata addresses.
with mock.patch("ray._private.node.Node.start_api_server"):
    cluster = Cluster(initialize_head=True, head_node_args={"num_cpus": 0, "include_dashboard": False})
try:
    nodes = [cluster.add_node(num_cpus=2) for _ in range(2)]
    print("address", cluster.address, flush=True)
    for line in sys.stdin:
        (node,) = (node for node in nodes if node.node_id.startswith(line.strip()))
        cluster.remove_node(node, allow_graceful=False)
finally:
    cluster.shutdown()
