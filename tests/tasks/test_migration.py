import pytest

from mrfcli.tasks import migration


@pytest.fixture(autouse=True)
def retire_key(monkeypatch):
    monkeypatch.setitem(migration.RETIRED_KEYS, "Config", {"section.old": 0.5})


def test_drop_retired_keys_is_silent_for_default_value():
    layer = {"section": {"old": "0.5", "kept": 1}}
    assert migration.drop_retired_keys("Config", layer) == {"section": {"kept": 1}}


def test_drop_retired_keys_warns_of_changed_value():
    with pytest.warns(UserWarning, match="section.old has no effect"):
        assert migration.drop_retired_keys("Config", {"section": {"old": 2}}) == {}
