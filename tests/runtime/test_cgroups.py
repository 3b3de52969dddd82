import pytest

from mrfcli.runtime import cgroups


@pytest.mark.parametrize(
    ("membership", "directory", "name"),
    [("0::/slurm/job/step", "", "memory.max"), ("4:memory:/slurm/job/step", "memory", "memory.limit_in_bytes")],
)
def test_memory_quota_is_smallest_of_nested_groups(tmp_path, monkeypatch, membership, directory, name):
    monkeypatch.setattr(cgroups, "ROOT", tmp_path)
    monkeypatch.setattr(cgroups, "MEMBERSHIP", tmp_path / "cgroup")
    (tmp_path / "cgroup").write_text(f"9:pids:/other\n{membership}\n")
    for group, limit in {"slurm": "9000", "slurm/job": "2000", "slurm/job/step": "max", "other": "5"}.items():
        (tmp_path / directory / group).mkdir(parents=True)
        (tmp_path / directory / group / name).write_text(limit)
    assert cgroups.read_memory_quota() == 2000
