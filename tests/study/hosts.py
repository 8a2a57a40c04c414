"""Separate hosts on one machine: each has its own network, mounts, processes and name, and no route to elsewhere."""

import json
import os
import secrets
import shutil
import subprocess
import sys
import tempfile
from contextlib import ExitStack, contextmanager
from pathlib import Path

import psutil
import pytest
from processes import Background, wait_for

NAMESPACES = ["--net", "--mount", "--uts", "--pid"]
HEAD = "10.77.0.1"
ADDRESS = f"{HEAD}:6379"
RAY = [Path(sys.executable).with_name("ray"), "start", "--block", "--object-store-memory", 200_000_000]
RAY += ["--disable-usage-stats", "--include-log-monitor", "false"]
# Ray's own test cloud, whose autoscaler starts its nodes on the head's host.
CLOUD_HEAD = "fffffffffffffffffffffffffffffffffffffffffffffffffff00000"
CLOUD = {
    "cluster_name": "cloud",
    "provider": {
        "type": "external",  # the wheel lacks the defaults that its own name, fake_multinode, would load
        "module": "ray.autoscaler._private.fake_multi_node.node_provider.FakeMultiNodeProvider",
        "head_node_id": CLOUD_HEAD,
        "gcs_address": ADDRESS,
        **dict.fromkeys(["use_node_id_as_ip", "disable_node_updaters", "disable_launch_config_check"], True),
        "launch_multiple": True,
    },
    **{f"{kind}_commands": [] for kind in ("initialization", "setup", "head_setup", "worker_setup")},
    **{f"{kind}_start_ray_commands": [] for kind in ("head", "worker")},
    "cluster_synced_files": [],
    "file_mounts": {},
    "auth": {},
    "idle_timeout_minutes": 10,
    "head_node_type": "ray.head.default",
    "max_workers": 2,
    "available_node_types": {
        "ray.head.default": {"resources": {"CPU": 0}, "node_config": {}, "max_workers": 0},
        "small": {"resources": {"CPU": 1, "object_store_memory": 200_000_000}, "node_config": {}, "max_workers": 2},
    },
}


class Host(ExitStack):
    def __init__(self, name, scratch, env):
        super().__init__()
        self.name, self.scratch, self.env = name, scratch, env
        command = ["unshare", *NAMESPACES, "--fork", "--kill-child", "--mount-proc", "sleep", "infinity"]
        self.holder = self.enter_context(subprocess.Popen(command))
        self.callback(self.switch_off)
        [first] = wait_for(lambda: [own for own in psutil.Process(self.holder.pid).children() if own.name() == "sleep"])
        self.pid = first.pid
        self.inside = ["nsenter", "--target", self.pid, *NAMESPACES, f"--wd={Path.cwd()}"]
        self.shell(f"hostname {name} && ip link set lo up")

    def shell(self, script, *arguments):
        subprocess.run(list(map(str, [*self.inside, "sh", "-c", script, *arguments])), check=True)

    def start(self, *command):
        log = self.scratch / f"{self.name}-{secrets.token_hex(4)}.log"
        return self.enter_context(Background([*self.inside, *command], log, self.env))

    def switch_off(self):
        """All of its processes end at once."""
        self.holder.kill()


class Network(ExitStack):
    """A head without CPUs, to which further hosts can be cabled."""

    def __init__(self, scratch, elastic):
        super().__init__()
        (scratch / "ray_bootstrap_config.yaml").write_text("{}")  # else the head would ask cloud metadata addresses
        self.scratch, self.count = scratch, 1
        self.env = {
            "HOME": str(scratch),
            "RAY_TMPDIR": str(scratch),
            "RAY_AUTH_MODE": "token",
            "RAY_AUTH_TOKEN": secrets.token_hex(32),
            "RAY_USAGE_STATS_ENABLED": "0",
            "RAY_USAGE_STATS_REPORT_URL": "disabled:",
            "RAY_health_check_period_ms": "1000",
            "RAY_health_check_timeout_ms": "3000",
            "RAY_health_check_failure_threshold": "3",
        }
        words = ["--head", "--node-ip-address", HEAD, "--num-cpus", 0, "--num-gpus", 0, "--include-dashboard", "false"]
        if elastic:
            (scratch / "cloud.yaml").write_text(json.dumps(CLOUD))
            words += ["--autoscaling-config", scratch / "cloud.yaml"]
            self.env |= {"RAY_enable_autoscaler_v2": "1", "RAY_FAKE_CLUSTER": "1", "AUTOSCALER_UPDATE_INTERVAL_S": "1"}
        own = dict.fromkeys(["RAY_CLOUD_INSTANCE_ID", "RAY_OVERRIDE_NODE_ID_FOR_TESTING"] * elastic, CLOUD_HEAD)
        self.head = self.enter_context(Host("head", scratch, self.env))
        self.head.shell(f"ip link add hub type bridge && ip address add {HEAD}/24 dev hub && ip link set hub up")
        self.ray = self.head.start("env", *(f"{name}={value}" for name, value in own.items()), *RAY, *words)
        self.ray.until(lambda: "Ray runtime started" in self.ray.log.read_text())

    def host(self, name, hidden=()):
        """A further host, which sees empty folders in place of the `hidden` ones."""
        self.count += 1
        host, cable = self.enter_context(Host(name, self.scratch, self.env)), f"cable{self.count}"
        link = f"ip link add {cable} type veth peer name eth0 netns {host.pid} && ip link set {cable} master hub up"
        subprocess.run(["nsenter", "--target", str(self.head.pid), "--net", "sh", "-c", link], check=True)
        host.address = f"10.77.0.{self.count}"
        host.shell(f"ip address add {host.address}/24 dev eth0 && ip link set eth0 up")
        for folder in hidden:
            host.shell('mount -t tmpfs none "$0"', folder)
        host.shell('mount -t tmpfs none "$0"', self.scratch / "ray")
        return host

    def worker(self, name, cpus, gpus=0, hidden=()):
        host = self.host(name, hidden)
        words = ["--address", ADDRESS, "--node-ip-address", host.address, "--num-cpus", cpus, "--num-gpus", gpus]
        ray = host.start(*RAY, *words)
        ray.until(lambda: "Ray runtime started" in ray.log.read_text())
        return host


@contextmanager
def network(elastic=False):
    if os.geteuid() or not shutil.which("ip") or subprocess.run(["unshare", *NAMESPACES, "true"]).returncode:
        pytest.skip("needs root, namespaces and iproute2")
    with (
        tempfile.TemporaryDirectory(dir="/tmp", ignore_cleanup_errors=True) as scratch,
        Network(Path(scratch), elastic) as hosts,
    ):
        yield hosts
