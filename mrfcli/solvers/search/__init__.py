"""Solvers for models of any structure: bucket elimination, stochastic local search, and a portfolio of both."""
