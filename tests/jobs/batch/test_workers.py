from pathlib import Path

import psutil
import pytest
from batches import start_batch, wait_for_statuses, write_denoise_batch
from distributed import LocalCluster

pytestmark = pytest.mark.usefixtures("shell")


def start_cluster(worker_count):
    return LocalCluster(n_workers=worker_count, threads_per_worker=1, host="127.0.0.1", dashboard_address="127.0.0.1:0")


def test_process_pool_retries_job_of_killed_worker():
    write_denoise_batch(16, (200, 200))
    with start_batch("-j", "2") as process:
        next(child for child in process.children() if "spawn_main" in " ".join(child.cmdline())).kill()
        assert wait_for_statuses(process) == ["done"] * 16


@pytest.mark.filterwarnings("ignore")
def test_cluster_completes_batch_after_worker_is_killed(shell):
    write_denoise_batch(16, (200, 200))
    with start_cluster(2) as cluster, start_batch("--scheduler", cluster.scheduler_address) as process:
        psutil.Process(cluster.workers[0].pid).kill()
        assert set(wait_for_statuses(process)) == {"done"}
    shell("denoise in/15.png -o expected.png --sigma 20")
    assert Path("out/15.png").read_bytes() == Path("expected.png").read_bytes()


@pytest.mark.filterwarnings("ignore")
def test_cluster_with_other_version_is_rejected(shell, monkeypatch):
    write_denoise_batch(1)
    monkeypatch.setattr("mrfcli.jobs.batch.workers.__version__", "99")
    with start_cluster(1) as cluster:
        assert "install 99" in shell.run_expecting_error(f"batch jobs.yaml --scheduler {cluster.scheduler_address}")


@pytest.mark.filterwarnings("ignore")
def test_cluster_shutdown_fails_batch():
    write_denoise_batch(40, (200, 200))
    with start_cluster(1) as cluster:
        process = start_batch("--scheduler", cluster.scheduler_address)
    with process:
        process.communicate(timeout=100)
    assert process.returncode == 1
