"""The interface of PyMaxflow."""

from mrfcli.interfaces.maxflow import fastmin
from mrfcli.interfaces.maxflow.fastmin import abswap_grid, aexpansion_grid
from mrfcli.interfaces.maxflow.graph import GraphFloat, GraphInt, moore_structure, vonNeumann_structure

Graph = {int: GraphInt, float: GraphFloat}

__all__ = [
    "Graph", "GraphFloat", "GraphInt", "abswap_grid", "aexpansion_grid", "fastmin", "moore_structure",
    "vonNeumann_structure",
]  # fmt: skip
