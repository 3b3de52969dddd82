"""Higher-order terms. Nodes are numbered as in `labels.ravel()`: row * width + column in an image."""

from mrfcli.energy.terms.constraints import Connected, Tight
from mrfcli.energy.terms.envelopes import Envelopes, robust_pn
from mrfcli.energy.terms.label_costs import Cooccurrence, LabelCosts
from mrfcli.energy.terms.products import Factors, Polynomial

__all__ = ["Connected", "Cooccurrence", "Envelopes", "Factors", "LabelCosts", "Polynomial", "Tight", "robust_pn"]
