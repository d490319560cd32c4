"""What every executor has to do, and the clusters that they are tested on."""

from contextlib import contextmanager

import psutil
import pytest

from analyses import errors
from harness.work.executors.ray import on_loopback
from tests.support import units
from tests.support.context import quiet_engine
from tests.support.units import unit

THREADS = 2


def assert_same_bits_as_in_process(engine, folder):
    """The engine's executor has `THREADS` threads."""
    work = [unit(units.product, seed=seed) for seed in range(4)]
    with quiet_engine(folder, {"threads": THREADS}) as in_process:
        expected = [stored.sha256 for stored in in_process.compute("Work", work)]
    *results, place = engine.compute("Work", [*work, unit(units.whereabouts, number=0)])
    assert [stored.sha256 for stored in results] == expected
    assert place["threads"] == [THREADS]
    assert place["pid"] != psutil.Process().pid


def assert_an_error_arrives(engine, kind, *others):
    with pytest.raises(getattr(errors, kind), match=r"^gpt2: row 3 is wrong$") as caught:
        engine.compute("Work", [*others, unit(units.fail, "gpt2", kind=kind)])
    assert caught.type is getattr(errors, kind)


def gone(pid):
    try:
        return psutil.Process(pid).status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


@contextmanager
def ray_cluster(nodes, cpus):
    """A head that computes nothing, and its worker nodes. It yields the cluster and those."""
    with on_loopback():
        from ray.cluster_utils import Cluster

        cluster = Cluster()
        try:
            # By default a dead node goes unnoticed for 15 seconds.
            alert = {"health_check_period_ms": 500}
            cluster.add_node(
                num_cpus=0, include_dashboard=False, resources={"TPU": 0}, _system_config=alert
            )
            yield (
                cluster,
                [cluster.add_node(num_cpus=cpus, resources={"TPU": 0}) for _ in range(nodes)],
            )
        finally:
            cluster.shutdown()
