"""The public module of the higher-order terms."""

from mrfcli.energy.terms import Connected, Cooccurrence, Envelopes, Factors, LabelCosts, Polynomial, Tight, robust_pn

__all__ = ["Connected", "Cooccurrence", "Envelopes", "Factors", "LabelCosts", "Polynomial", "Tight", "robust_pn"]
