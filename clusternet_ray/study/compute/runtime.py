"""Ray for one sweep: the caller's own session, a named cluster, or an embedded one that contacts nobody.

This is the only module that touches Ray's private parts, to keep data on the machine and others out, and to spare
the user a wait that would be in vain. tests/study fails when they move. Ray and torch are imported late, since each
takes a second or more: a finished study needs no Ray, and a worker that reads files needs no torch.
"""

import gc
import logging
import math
import os
import secrets
import signal
import socket
import tempfile
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from clusternet_ray.errors import InputError
from clusternet_ray.study import environment
from clusternet_ray.study.compute.resources import Resources
from clusternet_ray.workers import granted_cpus

CONNECT_SECONDS = 5
OWN_NODE_SECONDS = 3  # Ray would look for a minute


@contextmanager
def ray_session(resources: Resources) -> Iterator[bool]:
    """Yields whether Ray is embedded."""
    import ray
    from ray._private import ray_constants

    if ray.is_initialized():
        yield False
        return
    address = resources.address or os.environ.get("RAY_ADDRESS") or "local"
    with ExitStack() as stack:
        # The caller may have imported Ray before this package set the variable, and `uv run` would upload the data.
        stack.enter_context(_replaced(ray_constants, "RAY_ENABLE_UV_RUN_RUNTIME_ENV", False))
        if address == "local":
            _start_embedded(resources, stack)
        else:
            _join(address, stack)
        yield address == "local"


def gpus_here() -> tuple[int, int, float]:
    """How many GPUs this machine has, how many torch can use, and the bytes of the smallest.

    A driver that is too old makes the first two differ.
    """
    import torch

    installed = torch.cuda.device_count()
    if installed and torch.cuda.is_available():
        return installed, installed, min(torch.cuda.get_device_properties(n).total_memory for n in range(installed))
    return installed, 0, math.inf


def _start_embedded(resources: Resources, stack: ExitStack) -> None:
    import ray
    import torch
    from ray._private import node, ray_constants
    from ray._raylet import AuthenticationTokenLoader  # type: ignore[attr-defined]

    installed, present, _ = gpus_here()
    if (resources.gpus or 0) > present:
        cause = " Most likely the NVIDIA driver is too old for it." if installed > present else ""
        raise InputError(f"--gpus is {resources.gpus}, but PyTorch {torch.__version__} can use {present} here.{cause}")
    variables = {
        "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # on Linux too, this keeps every listener on loopback
        "RAY_AUTH_MODE": "token",  # other users of this machine can reach loopback
        "RAY_AUTH_TOKEN": secrets.token_hex(32),
        "RAY_gcs_rpc_server_reconnect_timeout_s": "5",  # how long Ray waits for a head that has gone
        "RAY_enable_metrics_collection": "false",
    }
    tokens = AuthenticationTokenLoader.instance()
    stack.callback(tokens.reset_cache)  # Ray would otherwise keep the first token that it saw
    stack.enter_context(environment(variables))
    tokens.reset_cache()
    stack.enter_context(_replaced(ray_constants, "ENABLE_RAY_CLUSTER", False))  # read when Ray was imported
    # Socket paths may have 107 bytes, which a TMPDIR on a cluster's scratch disk or on macOS would use up.
    scratch = tempfile.TemporaryDirectory(prefix="cn-", dir="/tmp", ignore_cleanup_errors=True)
    stack.enter_context(scratch)
    stack.callback(_shut_down)
    with (
        # The dashboard's process asks cloud metadata addresses where it runs, even when all of it is switched off.
        _replaced(node.Node, "start_api_server", lambda *_, **__: None),
        own_handler(signal.SIGTERM),  # Ray's prints a native stack trace
    ):
        ray.init(
            address="local",
            num_cpus=resources.cpus or granted_cpus(),
            num_gpus=present if resources.gpus is None else resources.gpus,
            resources={"TPU": 0},  # looking for TPUs can ask a metadata address too
            include_dashboard=False,
            log_to_driver=False,
            configure_logging=False,
            _temp_dir=scratch.name,
        )


def _join(address: str, stack: ExitStack) -> None:
    import ray
    from ray._private import services

    if "://" in address:
        raise InputError(
            f"The Ray address {address} is a client or dashboard address. Give the head node's HOST:PORT, or submit "
            "the sweep with `ray job submit`."
        )
    stack.callback(_shut_down)
    try:
        if address != "auto":  # Ray itself would keep trying for many minutes
            head = urlsplit(f"//{address}")
            socket.create_connection((head.hostname, head.port or 0), CONNECT_SECONDS).close()
        own_node = partial(_own_node, services.get_node_to_connect_for_driver, address)
        with own_handler(signal.SIGTERM), _replaced(services, "get_node_to_connect_for_driver", own_node):
            ray.init(address=address, log_to_driver=False, logging_level=logging.WARNING)
    except InputError:
        raise
    except (OSError, ValueError, RuntimeError, ray.exceptions.RayError) as error:
        reason = str(error).strip().partition("\n")[0].rstrip(".") or type(error).__name__
        raise InputError(
            f"Cannot join the Ray cluster at {address}: {reason}. Check the address, and that RAY_AUTH_MODE and "
            "the token are the cluster's."
        ) from error


def _own_node(find: Callable[..., Any], address: str, *arguments: Any, **options: Any) -> Any:
    """The cluster's node on this machine, through which a driver reaches the others."""
    with suppress(RuntimeError):
        node = find(*arguments, **options, timeout_seconds=OWN_NODE_SECONDS)
        if "://" in node.raylet_socket_name or Path(node.raylet_socket_name).exists():  # not in another container
            return node
    raise InputError(
        f"This machine is not part of the Ray cluster at {address}. Run the sweep on the head node, or submit it with "
        f"`ray job submit`. To run it here, first join with: ray start --address {address} --num-cpus 0 --num-gpus 0"
    )


def autoscaler_refuses(cpus: int, gpus: int) -> bool:
    """Whether a task that needs these is waiting, and an autoscaler has found that no node it can start would do."""
    from ray.core.generated.autoscaler_pb2 import GetClusterStatusReply  # type: ignore[attr-defined]
    from ray.experimental.internal_kv import internal_kv_get_gcs_client

    status = GetClusterStatusReply.FromString(internal_kv_get_gcs_client().get_cluster_status(CONNECT_SECONDS))
    # A cluster that was started by hand has no machines to offer, and would say no to everything.
    is_managed = any(node.instance_id for node in status.cluster_resource_state.node_states)
    needs = {name: amount for name, amount in (("CPU", cpus), ("GPU", gpus)) if amount}
    refused = status.autoscaling_state.infeasible_resource_requests
    return is_managed and any(dict(request.resources_bundle) == needs for request in refused)


@contextmanager
def _replaced(owner: object, name: str, value: object) -> Iterator[None]:
    before = getattr(owner, name)  # fails if Ray has renamed it, so we never start unprotected
    setattr(owner, name, value)
    try:
        yield
    finally:
        setattr(owner, name, before)


@contextmanager
def own_handler(number: signal.Signals) -> Iterator[None]:
    """Put back a signal's handler that Ray replaces."""
    before = signal.getsignal(number)
    try:
        yield
    finally:
        with suppress(ValueError, TypeError):  # only the main thread may, and only a handler that Python installed
            signal.signal(number, before)


def _shut_down() -> None:
    """Ray ends the whole process if another thread's garbage collection frees one of its objects meanwhile."""
    import ray

    gc.disable()
    try:
        ray.shutdown()
    finally:
        gc.enable()
