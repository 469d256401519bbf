"""One node of a test cluster on loopback: `cluster_node.py FOLDER` is the head, and `... ADDRESS` joins it.

`ray start` joins a cluster only in the mode where Ray looks up its own address through a public one.
"""

import signal
import sys

from ray._private.node import Node
from ray._private.parameter import RayParams

folder, *address = sys.argv[1:]
# By default a dead node is missed for about half a minute.
health = {"health_check_initial_delay_ms": 0, "health_check_period_ms": 1000, "health_check_timeout_ms": 5000}
own = {"gcs_address": address[0]} if address else {"temp_dir": folder, "_system_config": health}
parameters = RayParams(
    num_cpus=len(address),
    num_gpus=0,
    resources={"TPU": 0},
    object_store_memory=100_000_000,
    include_dashboard=False,
    dashboard_agent_listen_port=0,
    min_worker_port=0,
    max_worker_port=0,
    **own,
)
node = Node(parameters, head=not address, shutdown_at_exit=False, spawn_reaper=True)
print(f"up {node.gcs_address}", flush=True)
signal.pause()
