"""What the examples for Ray share."""

import os
import site
from pathlib import Path


def keep_ray_on_this_machine(home: Path) -> None:
    """Otherwise it listens on the network, reports its use, and asks cloud metadata services where it is.

    Call this before Ray is imported, which is when it reads its settings.
    """
    (home / "ray_bootstrap_config.yaml").write_text("{}")
    os.environ.update(
        PYTHONUSERBASE=site.getuserbase(),
        HOME=str(home),
        RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER="0",
        RAY_USAGE_STATS_ENABLED="0",
    )


def keep_replica_on_this_machine() -> None:
    """A replica of Serve opens a port of its own on every interface, with no setting for that.

    Call this in its constructor, which runs first.
    """
    from ray.serve._private import replica

    listen = replica.add_port_to_grpc_server
    replica.add_port_to_grpc_server = lambda server, _: listen(server, "127.0.0.1:0")
