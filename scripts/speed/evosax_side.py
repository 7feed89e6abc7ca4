"""evosax's algorithms, with the whole search compiled as one scan."""

from itertools import pairwise

import jax
import jax.numpy as jnp
import optax
from evosax import algorithms

from speed.job import Job, Work

# The evolution strategies' initial standard deviation: a tenth of [-1, 1], as in concrete_torch.
INITIAL_STD = 0.2


def prepare_work(job: Job) -> Work:
    """`setting` is the activations' layout, after an algorithm and a colon unless that is SimpleGA.

    The layout is "rows x units", as in Flax, or "units x rows".
    """
    X, y = map(jnp.asarray, job.load_data())
    layers = list(pairwise((X.shape[1], *job.hidden, 1)))
    size = sum((fan_in + 1) * units for fan_in, units in layers)
    name, _, layout = job.setting.rpartition(": ")
    units_first = layout == "units x rows"

    @jax.vmap
    def compute_rmse(weights: jax.Array) -> jax.Array:
        activations = X.T if units_first else X
        for depth, (fan_in, units) in enumerate(layers):
            matrix, bias, weights = jnp.split(weights, [fan_in * units, (fan_in + 1) * units])
            if units_first:
                activations = matrix.reshape(units, fan_in) @ activations + bias[:, None]
            else:
                activations = activations @ matrix.reshape(fan_in, units) + bias
            activations = jnp.tanh(activations) if depth < len(job.hidden) else activations
        return jnp.sqrt(jnp.mean((activations.ravel() - y) ** 2))

    if name:
        algorithm = getattr(algorithms, name)(job.population, jnp.zeros(size))
        params = algorithm.default_params
        params = params.replace(std_init=INITIAL_STD) if hasattr(params, "std_init") else params
    else:
        algorithm = algorithms.SimpleGA(
            job.population, jnp.zeros(size), optax.constant_schedule(0.05)
        )
        params = algorithm.default_params.replace(crossover_rate=0.5)

    def run_generation(state: object, key: jax.Array) -> tuple[object, jax.Array | None]:
        ask_key, tell_key = jax.random.split(key)
        population, state = algorithm.ask(ask_key, state, params)
        state = algorithm.tell(tell_key, population, compute_rmse(population), state, params)[0]
        return state, state.best_fitness if job.task == "convergence" else None

    def run_search(key: jax.Array) -> jax.Array:
        if hasattr(params, "std_init"):
            state = algorithm.init(key, jnp.zeros(size), params)
        else:
            start = jax.random.uniform(key, (job.population, size), minval=-1)
            state = algorithm.init(key, start, compute_rmse(start), params)
        state, curve = jax.lax.scan(run_generation, state, jax.random.split(key, job.iterations))
        return state.best_fitness if curve is None else curve

    def run_all_searches(key: jax.Array) -> jax.Array:
        if job.runs == 1:
            return run_search(key)[None]
        return jax.vmap(run_search)(jax.random.split(key, job.runs))

    compiled = jax.jit(run_all_searches)
    generation_count = job.iterations + (not hasattr(params, "std_init"))

    def run(seed: int) -> tuple[float, float | list[list[float]]]:
        errors = compiled(jax.random.key(seed)).tolist()
        return generation_count, errors if job.task == "convergence" else sum(errors) / job.runs

    return run
