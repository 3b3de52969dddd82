import pytest
from term_models import make_energy_with_term

from mrfcli import InputError, minimize


@pytest.mark.parametrize("solver", ["fastpd", "trws", "expansion", "mincut", "qpbo"])
def test_check_terms_rejects_unsupported_term(solver):
    with pytest.raises(InputError, match=r"without the higher-order term Factors; use solver=.auto"):
        minimize(make_energy_with_term(0, "factors", 2), solver)
