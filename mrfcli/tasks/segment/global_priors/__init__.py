"""The families of energies that Branch-and-MinCut searches: shape templates, Chan-Vese and color mixtures."""
