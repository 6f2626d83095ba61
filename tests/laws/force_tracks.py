"""Tracks of things under known forces, from SciPy's integrator and not the product's."""

import numpy as np
from scipy.integrate import solve_ivp

from clap_pyro import Concept, Concepts

TIMES = np.linspace(0, 3, 16)


def simulate(start, velocity, times, *, pull=None, field=(0, 0), drag=0, floor=None, masses=None):
    """``(frame, thing, axis)``. The floor is (place, restitution), and y points down."""
    things = len(start)
    inertia = np.ones(things) if masses is None else masses * np.mean(1 / np.array(masses))

    def rates(_, state):
        q, v = state.reshape(2, things, 2)
        apart = q - q[:, None]
        distance = np.linalg.norm(apart, axis=-1, keepdims=True) + np.eye(things)[..., None]
        pulls = (apart * pull(distance) / distance).sum(1) / inertia[:, None] if pull else 0
        return np.r_[v.ravel(), (pulls + np.array(field) - drag * v).ravel()]

    def lands(_, state):
        return state[1 : 2 * things : 2].max() - floor[0] if floor else -1

    lands.terminal, lands.direction = True, 1
    now, state, path = 0, np.r_[start.ravel(), velocity.ravel()], np.zeros((len(times), things, 2))
    while now < times[-1]:
        found = solve_ivp(
            rates, (now, times[-1]), state, events=lands, dense_output=True, rtol=1e-8, max_step=0.1
        )
        later = times >= now
        path[later] = found.sol(times[later]).T[:, : 2 * things].reshape(-1, things, 2)
        now, state = found.t[-1], found.y[:, -1].copy()
        if found.status == 1:
            y = 2 * state[1 : 2 * things : 2].argmax() + 1
            state[y] -= 1e-6
            state[2 * things + y] *= -floor[1]
            assert abs(state[2 * things + y]) > 0.1, "it has come to rest"
    return path


def table(paths, times=TIMES, noise=0.02, seed=0):
    count, length, things, _ = np.shape(paths)
    values = np.reshape(paths, (count, length, -1))
    values = values + np.random.default_rng(seed).normal(0, noise, values.shape)
    names = [(f"{axis}{k + 1}", k + 1) for k in range(things) for axis in "xy"]
    concepts = [Concept(name, "place", thing, "px") for name, thing in names]
    return Concepts(values, times, concepts, input_unit="s")


def paths(things=2, count=16, seed=0, times=TIMES, **forces):
    """They start on a ring, and mostly move along it, so that they seldom meet."""
    rng, found = np.random.default_rng(seed), []
    for _ in range(count):
        angles = 2 * np.pi * (rng.random() + np.arange(things) / things)
        out = np.c_[np.cos(angles), np.sin(angles)]
        start = 32 + rng.uniform(7, 13, (things, 1)) * out
        velocity = rng.uniform(7, 12) * out[:, ::-1] * (-1, 1) + rng.normal(0, 2, (things, 2))
        found.append(simulate(start, velocity, times, **forces))
    return np.array(found)
