"""Small random energies with one higher-order term."""

import naive


def make_energy_with_term(seed, kind, label_count, scale=1, distance="metric"):
    energy = naive.make_random_energy(seed, distance, label_count, scale=scale)
    return energy.with_terms([naive.make_random_term(seed, kind, energy.node_count, label_count, scale)])
