"""What `fit` promises besides the right posterior."""

import os
import sys
import threading

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import oracles
import psutil
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from problems import FEW_STEPS, TWO_STATES, point, run_python, tiny
from threadpoolctl import threadpool_info

import bayesirl as birl
from bayesirl.inference import convergence
from bayesirl.inference.mcmc import kernel, nuts, policywalk, workers

short_runs = pytest.mark.filterwarnings("ignore::bayesirl.ConvergenceWarning")


def test_importing_and_fitting_leave_global_state_alone():
    run_python("""
        import os, sys, warnings, jax, jax.numpy as jnp, numpyro
        state = lambda: (dict(jax.config.values), dict(os.environ), jnp.ones(1).dtype)
        before, filters = state(), list(warnings.filters)
        import bayesirl
        assert not {"matplotlib", "arviz_stats", "xarray", "pandas"} & set(sys.modules)
        assert (state(), warnings.filters) == (before, filters)
        from problems import tiny
        bayesirl.fit(tiny())
        assert state() == before
    """)


def test_chains_differ_and_share_the_cores(monkeypatch, all_cores):
    jnp.ones(1).block_until_ready()
    threads, advance, blas = set(), nuts.Nuts.advance, threadpool_info()

    def watched(*args):
        threads.add(threading.get_ident())
        return advance(*args)

    monkeypatch.setattr(nuts.Nuts, "advance", watched)
    draws = birl.fit(tiny(), "nuts")["posterior"]["reward"].values
    assert len({chain.tobytes() for chain in draws}) == 4
    assert len(threads) == min(workers.cores(), 4)
    assert threadpool_info()[: len(blas)] == blas


@short_runs
@pytest.mark.parametrize("method", ["auto", "nuts", "policywalk"])
def test_the_seed_alone_decides_the_draws(method, monkeypatch):
    def draws(seed):
        idata = birl.fit(tiny(), method, draws=50, warmup=40, chains=3, seed=seed)
        return idata["posterior"]["reward"].values

    first = draws(1)
    assert first.shape == (3, 50, 2)
    monkeypatch.setattr(workers.Workers, "segment_seconds", 1e-9)
    assert_array_equal(draws(1), first)
    assert not np.isin(draws(2), first).any()


@short_runs
def test_a_hundred_data_sets_share_one_compilation():
    def fit(seed, method="map", **settings):
        demos = birl.simulate(
            TWO_STATES, [0, 1], birl.SoftOptimal(), episodes=3, steps=9, seed=seed
        )
        idata = birl.fit(tiny(demos=demos), method, **settings)
        terms = oracles.state_log_likelihood(TWO_STATES, demos, point(idata), temperature=1)
        assert_allclose(idata["log_likelihood"]["choices"][0, 0].sum(), terms)

    def count(event, *_, **__):
        compilations.append(event.endswith("backend_compile_duration"))

    compilations = []
    jax.monitoring.register_event_duration_secs_listener(count)
    jax.jit(lambda x: x + 1)(1)
    assert sum(compilations) == 1
    fit(0), fit(0, "auto", draws=20, warmup=20)
    compilations.clear()
    memory = psutil.Process().memory_info().rss
    for seed in range(1, 101):
        fit(seed)
    fit(1, "auto", draws=20, warmup=20)
    jax.monitoring.unregister_event_duration_listener(count)
    assert sum(compilations) == 0
    assert psutil.Process().memory_info().rss - memory < 60e6


@pytest.mark.parametrize("wrap", [float, np.atleast_1d])
def test_a_prior_that_reads_a_variable_sees_its_change(wrap):
    def prior(shape):
        return numpyro.sample("r", dist.Normal(0, wrap(scale)).expand(shape))

    scale = 1
    model = birl.Model(TWO_STATES, birl.StateReward(prior))
    assert_allclose(birl.summary(birl.fit(model, "map"))["std_error"], 1, rtol=1e-5)
    scale = 10
    assert_allclose(birl.summary(birl.fit(model, "map"))["std_error"], 10, rtol=1e-5)


def test_a_short_run_warns_in_plain_words():
    with pytest.warns(birl.ConvergenceWarning, match=r"too few effective draws.*more `draws`"):
        idata = birl.fit(tiny(), draws=20, chains=2)
    assert "Warning: There are too few" in repr(birl.summary(idata))


def test_chains_in_different_modes_are_flagged(monkeypatch):
    monkeypatch.setattr(nuts.Jumps, "of", lambda _: nuts.Jumps())

    def two_wells(shape):
        wells = dist.MixtureSameFamily(
            dist.Categorical(jnp.ones(2) / 2), dist.Normal(jnp.array([-1.0, 1]), 0.01)
        )
        return numpyro.sample("r", wells.expand(shape))

    with pytest.warns(birl.ConvergenceWarning, match="chains disagree"):
        birl.fit(birl.Model(TWO_STATES, birl.StateReward(two_wells)), chains=8)


def test_divergences_are_reported():
    def cliff():
        x = numpyro.sample("x", dist.Normal(0, 1))
        numpyro.factor("edge", jnp.where(x > 0.5, -1e6, 0))

    with pytest.warns(birl.ConvergenceWarning, match="transitions diverged"):
        birl.fit(cliff, "nuts", draws=200)


def test_an_optimiser_that_stops_early_says_so():
    with pytest.warns(birl.ConvergenceWarning, match="had not converged"):
        birl.fit(tiny(dist.Normal(5, np.array([0.1, 3]))), "map", iterations=1)


def test_a_default_run_extends_itself_until_it_converges(monkeypatch):
    monkeypatch.setattr(policywalk, "typical_step", lambda _: 0.1)  # far too short
    idata = birl.fit(tiny(), "policywalk")
    assert idata.attrs["thinning"] > 1
    assert birl.summary(idata)["ess_bulk"].min() >= 400


@pytest.mark.skipif(os.name != "posix", reason="sends SIGINT")
def test_ctrl_c_keeps_the_draws_and_long_fits_show_progress():
    done = run_python("""
        import os, signal, bayesirl as birl
        from bayesirl.inference.mcmc import nuts
        from problems import tiny
        signal.signal(signal.SIGINT, signal.default_int_handler)
        advance, sent = nuts.Nuts.advance, []
        def interrupting(self, state, tuning, segment, device):
            if segment.first > 900 and not sent:
                sent.append(1)
                import time; time.sleep(2.1)
            if segment.first > 1500 and sent == [1]:
                sent.append(2)
                os.kill(os.getpid(), signal.SIGINT)
            return advance(self, state, tuning, segment, device)
        nuts.Nuts.advance = interrupting
        idata = birl.fit(tiny(), "nuts", draws=1_000_000)
        assert 500 < idata["posterior"].sizes["draw"] < 2000
        assert birl.summary(idata)["r_hat"].max() < 1.02
    """)
    assert "Interrupted: this holds" in done.stderr
    assert "sampling" in done.stderr


def horseshoe(shape):
    local = numpyro.sample("local", dist.HalfCauchy(1).expand(shape))
    return numpyro.sample("r", dist.Normal(0, local))


@pytest.mark.parametrize(
    ("prior", "site"),
    [
        (birl.priors.Beta(0.5, 0.5), "reward"),
        (horseshoe, "local"),
        (dist.Dirichlet(np.full(2, 0.5)), "reward"),
    ],
)
def test_map_refuses_a_density_without_a_mode(prior, site):
    with pytest.raises(ValueError, match=f"no mode.*'{site}'.*jacobian=True"):
        birl.fit(tiny(prior), "map")


def test_map_has_no_jacobian_unless_asked():
    model = birl.Model(TWO_STATES, birl.StateReward(dist.Gamma(3, 1)))
    assert_allclose(point(birl.fit(model, "map")), 2, rtol=1e-6)
    assert_allclose(point(birl.fit(model, "map", jacobian=True)), 3, rtol=1e-6)
    model = birl.Model(TWO_STATES, birl.StateReward(birl.priors.Beta(0.5, 0.5)))
    assert_allclose(point(birl.fit(model, "map", jacobian=True)), 0.5, rtol=1e-5)


def flat_weights(features, demos=FEW_STEPS, agent=None):
    reward = birl.LinearReward(features, birl.Flat())
    return birl.Model(TWO_STATES, reward, birl.Choices(demos, agent or birl.SoftOptimal()))


ALWAYS_TO_ONE = birl.Demonstrations([([0, 1, 1, 1], [1, 0, 0])])
UNDETERMINED = {
    "a constant shift": lambda: tiny(birl.Flat()),
    "twin features": lambda: flat_weights([[0, 0], [1, 3]]),
    "twins under a hard max": lambda: flat_weights([[0, 0], [1, 3]], agent=birl.Boltzmann(1)),
    "an unused feature": lambda: flat_weights([[0, 0], [1, 0]]),
    "a perfect record": lambda: flat_weights([[0], [1]], ALWAYS_TO_ONE),
}


@pytest.mark.parametrize("case", UNDETERMINED)
def test_a_direction_that_a_flat_prior_leaves_free_is_caught(case):
    model = UNDETERMINED[case]()
    for method in ("auto", "policywalk", "laplace"):
        with pytest.raises(ValueError, match="no posterior"):
            birl.fit(model, method)
    with pytest.warns(birl.ConvergenceWarning, match="not unique"):
        birl.fit(model, "map")


@pytest.mark.parametrize("scale", [1e-8, 1e-5, 1e5])
def test_the_units_of_a_feature_do_not_matter(scale):
    plain, scaled = (birl.summary(birl.fit(flat_weights([[0], [s]]), "map")) for s in (1, scale))
    assert_allclose(scaled * scale, plain, rtol=1e-4)


def test_laplace_is_exact_for_a_gaussian_and_warns_when_it_is_poor():
    idata = birl.fit(
        birl.Model(TWO_STATES, birl.StateReward(dist.Normal(2, 3))), "laplace", draws=4000
    )
    oracles.assert_moments(idata["posterior"]["reward"], 2, 3)
    assert "r_hat" not in birl.summary(idata)
    with pytest.warns(birl.ConvergenceWarning, match="approximation is poor"):
        birl.fit(birl.Model(TWO_STATES, birl.StateReward(dist.Cauchy(0, 1))), "laplace", draws=4000)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"method": "hmc"}, "Choose from.*nuts"),
        ({"method": "map", "chains": 4}, "no setting 'chains'"),
        ({"method": "nuts", "grid": 0.1}, "no setting 'grid'"),
        ({"draws": 0}, "draws must be a whole number"),
        ({"seed": None}, "seed must be a whole number"),
        ({"executor": "dask"}, "concurrent.futures"),
    ],
)
def test_a_setting_is_honoured_or_refused(settings, message):
    with pytest.raises((TypeError, ValueError), match=message):
        birl.fit(tiny(), **settings)


def test_a_fit_too_large_for_memory_is_refused_at_once():
    with pytest.raises(MemoryError, match=r"needs about [\d,.]+ GB.*fewer draws"):
        birl.fit(tiny(), draws=10**12)
    with pytest.raises(MemoryError, match="shorter horizon"):
        birl.fit(tiny(mdp=TWO_STATES.replace(horizon=10**12)), "map")


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux limits memory mappings")
def test_compiled_code_is_dropped_before_it_exhausts_the_memory_mappings():
    run_python("""
        from pathlib import Path
        import bayesirl as birl, problems
        from bayesirl.core.compiler import make_room

        def mappings():
            return Path("/proc/self/maps").read_text().count("\\n")

        first, held = birl.fit(problems.tiny(), "map"), mappings()
        make_room()
        assert mappings() >= held
        make_room(0)
        assert mappings() < held - 50
        assert birl.fit(problems.tiny(), "map").identical(first)
    """)


def test_a_costly_run_stops_once_it_has_converged_and_resumes_to_the_same_draws(
    monkeypatch, tmp_path
):
    from arviz_stats import ess, rhat

    whole = birl.fit(tiny(), "nuts")["posterior"]["reward"]
    monkeypatch.setattr(kernel, "COSTLY", 0)
    brief, again = (birl.fit(tiny(), "nuts", checkpoint=tmp_path / "run") for _ in range(2))
    draws = brief["posterior"]["reward"]
    assert 300 <= draws.sizes["draw"] < whole.sizes["draw"] == 1000
    assert_array_equal(draws, whole[:, : draws.sizes["draw"]])
    assert_array_equal(draws, again["posterior"]["reward"])
    assert rhat(draws).max() <= 1.01
    assert min(ess(draws).min(), ess(draws, method="tail", prob=(0.05, 0.95)).min()) >= 400
    assert birl.fit(tiny(), "nuts", draws=1000)["posterior"].sizes["draw"] == 1000


def test_the_screen_of_convergence_agrees_with_arviz():
    rng, memory = np.random.default_rng(0), np.linspace(-0.4, 0.9, 12)
    draws = rng.standard_t(5, (4, 701, 12))
    for n in range(1, 701):
        draws[:, n] += memory * draws[:, n - 1]
    draws[0, :, 3] += 0.5
    draws[1, :, 4] *= 2
    draws[..., 5] = draws[..., 5].round()  # ties
    r_hat, bulk, tail = convergence._rough_measures(draws)
    assert_allclose(r_hat, convergence.measure("r_hat", draws), atol=1e-4)
    assert_allclose(bulk, convergence.measure("bulk", draws), rtol=0.15)
    assert_allclose(tail, convergence.measure("tail", draws), rtol=0.15)
