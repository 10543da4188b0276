import threading
import time
from pathlib import Path

import pytest
import ray
from conftest import ROOT
from ray.cluster_utils import Cluster

import ug_tune.ray

MATMUL = ROOT / "bench/workloads/matmul.ug"


def busy_homes(folder):
    logs = Path(folder).glob("ug-tune-*/ug-tuned.log")
    return [log for log in logs if "searching on" in log.read_text()]


def test_it_starts_no_cluster_of_its_own(monkeypatch):
    def init(address=None):
        assert address == "auto", "any other would start one"
        raise ConnectionError

    monkeypatch.setattr(ray, "init", init)
    with pytest.raises(RuntimeError, match="no Ray cluster is running"):
        ug_tune.ray.tune([MATMUL], "cpu")


def test_a_lost_nodes_kernel_is_tuned_on_the_other(tmp_path_factory, monkeypatch):
    # Everything stays on loopback. Ray's dashboard process is left out, since it asks cloud
    # metadata services where it is, even with usage statistics off.
    monkeypatch.setenv("RAY_USAGE_STATS_ENABLED", "0")
    monkeypatch.setenv("RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER", "0")
    monkeypatch.setattr("ray._private.ray_constants.ENABLE_RAY_CLUSTER", False)
    monkeypatch.setattr("ray._private.node.Node.start_api_server", lambda *_, **__: None)
    folder = tmp_path_factory.mktemp("n")
    small = {"num_cpus": 1, "object_store_memory": 80 << 20, "node_ip_address": "127.0.0.1"}
    cluster = Cluster(True, head_node_args=small | {"include_dashboard": False})
    try:
        doomed = cluster.add_node(**small)
        ray.init(cluster.address, runtime_env={"env_vars": {"TMPDIR": str(folder)}})
        over = threading.Event()

        def kill_a_node_in_mid_search():
            while len(busy_homes(folder)) < 2 and not over.is_set():
                time.sleep(0.05)
            cluster.remove_node(doomed, allow_graceful=False)

        killer = threading.Thread(target=kill_a_node_in_mid_search)
        killer.start()
        kernels = [(MATMUL, {"M": rows, "N": 64, "K": 64}) for rows in (16, 32, 48)]
        try:
            results = ug_tune.ray.tune(kernels, "cpu", budget=600, trials=12)
        finally:
            over.set()
            killer.join()

        assert [result["flops"] for result in results] == [2 * m * 64 * 64 for m in (16, 32, 48)]
        assert {result["node"] for result in results} == {cluster.head_node.node_id}
        assert len(busy_homes(folder)) == 1, "the lost node had a kernel, and the other cleaned up"
        merged = {(entry["key"], entry["device"]) for entry in ug_tune.cache.entries()}
        assert merged == {(result["key"], result["device"]) for result in results}
        assert ug_tune.tune(MATMUL, "cpu", 600, kernels[0][1]).info.tuned
        with pytest.raises(ValueError, match="no such size"):
            ug_tune.ray.tune([(MATMUL, {"Q": 1})])
    finally:
        ray.shutdown()
        cluster.shutdown()
