"""NL-Bayes (Lebrun, Buades and Morel, 2013): Wiener filtering of groups of similar patches."""
