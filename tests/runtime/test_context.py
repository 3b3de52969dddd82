import pytest

from mrfcli.runtime.context import get_context, is_past_deadline, limit_resources
from mrfcli.runtime.memory import MemoryEstimate, MemoryLimitError, require_memory, reserve_memory
from mrfcli.runtime.threads import map_parallel


def test_limit_resources_keeps_earlier_enclosing_deadline():
    with limit_resources(time_limit=0), limit_resources(time_limit=100):
        assert is_past_deadline()
    assert not is_past_deadline()


def test_reserve_memory_lowers_budget_only_inside_scope():
    with limit_resources(max_bytes=100):
        with reserve_memory(MemoryEstimate(60)), pytest.raises(MemoryLimitError):
            require_memory(50)
        assert get_context().available_bytes == 100


def test_map_parallel_passes_budget_to_workers():
    with limit_resources(3, max_bytes=100):
        assert set(map_parallel(lambda _: get_context().available_bytes, range(20))) == {100}
