"""Executors and devices change where a fit runs, never its draws."""

import os
from concurrent.futures import Executor, Future, ThreadPoolExecutor

import numpy as np
import numpyro
import numpyro.distributions as dist
import psutil
import pytest
from distributed import Client, LocalCluster
from numpy.testing import assert_allclose, assert_array_equal
from problems import TWO_STATES, point, run_python, tiny

import bayesirl as birl

pytestmark = [
    pytest.mark.filterwarnings("ignore::bayesirl.ConvergenceWarning"),  # short runs
    # A killed worker leaves sockets for Dask to collect.
    pytest.mark.filterwarnings(
        "ignore::ResourceWarning", "ignore::pytest.PytestUnraisableExceptionWarning"
    ),
]


class Killing(Executor):
    """Passes work on, and kills one of the cluster's workers just after the n-th task."""

    def __init__(self, client, n):
        self.inner, self.left = client.get_executor(pure=False), n
        self.victim = psutil.Process(min(client.run(os.getpid).values()))
        self.futures = []

    def submit(self, *args):
        self.futures.append(self.inner.submit(*args))
        self.left -= 1
        if self.left == 0:
            self.victim.kill()
        return self.futures[-1]


class Broken(Executor):
    def submit(self, *args):
        future = Future()
        future.set_exception(ConnectionError("gone"))
        return future


def shifted(mean):
    return birl.Model(TWO_STATES, birl.StateReward(dist.Normal(np.full(2, mean), 1)))


@pytest.mark.slow
def test_a_dask_cluster_loses_nothing_when_a_worker_is_killed():
    def local_prior(shape):
        return numpyro.sample("r", dist.Normal(0, 2).expand(shape))

    mdp = birl.worlds.chain(5, discount=0.8, slip=0.1)
    model = tiny(local_prior, birl.Boltzmann(1), mdp, birl.Demonstrations([([0, 1, 2], [1, 1])]))
    settings = {"draws": 200, "warmup": 100}
    options = {"host": "127.0.0.1", "dashboard_address": None, "scheduler_port": 0}
    options["scheduler_kwargs"] = {"dashboard_address": "127.0.0.1:0", "dashboard": False}
    cluster = LocalCluster(n_workers=2, threads_per_worker=1, processes=True, **options)
    with cluster, Client(cluster) as client:
        executor = Killing(client, 24)
        remote = birl.fit(model, executor=executor, **settings)
        assert executor.left < 0
        assert not any(future.exception() for future in executor.futures)
        client.wait_for_workers(2)
        executor = Killing(client, 4)
        many = birl.fit_many(map(shifted, range(6)), "map", executor=executor)
        assert not any(future.exception() for future in executor.futures)
    assert remote.attrs["method"] == "value_hmc"
    assert_array_equal(
        remote["posterior"]["reward"], birl.fit(model, **settings)["posterior"]["reward"]
    )
    assert_allclose([point(idata)[0] for idata in many], range(6), atol=1e-6)


@pytest.mark.parametrize("method", ["sparse_gibbs", "quadratic_nuts"])
def test_a_worker_makes_the_same_stand_in(method):
    model, settings = tiny(birl.priors.SpikeAndSlab(0.5)), {"draws": 20, "warmup": 20}
    with ThreadPoolExecutor(1) as executor:
        remote = birl.fit(model, method, executor=executor, **settings)
    assert "executor" not in remote.attrs["notes"]
    here = birl.fit(model, method, **settings)
    assert_array_equal(remote["posterior"]["reward"], here["posterior"]["reward"])


def test_work_that_an_executor_drops_is_done_here():
    rescued = birl.fit(tiny(), draws=50, executor=Broken())
    assert_array_equal(
        rescued["posterior"]["reward"], birl.fit(tiny(), draws=50)["posterior"]["reward"]
    )
    assert "The executor failed (ConnectionError: gone)" in " ".join(birl.summary(rescued).notes)
    assert_allclose(point(birl.fit_many([shifted(3)], "map", executor=Broken())[0]), 3)


def test_work_that_is_cancelled_or_never_accepted_is_done_here():
    class Cancelling(Executor):
        def submit(self, *args):
            (future := Future()).cancel()
            return future

    (closed := ThreadPoolExecutor()).shutdown()
    for executor in (Cancelling(), closed):
        found = birl.fit_many([shifted(1), shifted(2)], "map", executor=executor)
        assert_allclose([point(idata)[0] for idata in found], [1, 2])


def test_one_failed_fit_does_not_lose_the_others():
    with pytest.raises(RuntimeError, match=r"Fits \[1\] failed.*no mode") as caught:
        birl.fit_many([shifted(1), tiny(birl.priors.Beta(0.5, 0.5)), shifted(2)], "map")
    first, failed, last = caught.value.results
    assert failed is None
    assert_allclose([point(first)[0], point(last)[0]], [1, 2])


def test_chains_spread_over_devices():
    run_python("""
        import jax
        jax.config.update("jax_num_cpu_devices", 2)
        import bayesirl as birl
        from bayesirl.inference.mcmc import nuts
        from problems import tiny
        used, advance = set(), nuts._advance
        def watched(*args):
            used.update(args[0].constants[0].devices())
            return advance(*args)
        nuts._advance = watched
        assert birl.summary(birl.fit(tiny(), "nuts"))["r_hat"].max() <= 1.01
        assert used == set(jax.devices()) and len(used) == 2
    """)
