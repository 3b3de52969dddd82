import json
from pathlib import Path

import numpy as np
import pytest
import scenes
from batches import JOB_FILE, get_statuses, start_batch, wait_for_statuses, wait_until, write_denoise_batch

pytestmark = pytest.mark.usefixtures("shell")


def test_batch_output_equals_single_command_output(shell):
    write_denoise_batch(2)
    shell("batch jobs.yaml")
    shell("denoise in/01.png -o expected.png --sigma 20")
    assert Path("out/01.png").read_bytes() == Path("expected.png").read_bytes()


def test_batch_rerun_runs_only_failed_and_outdated_jobs(shell):
    write_denoise_batch(5)
    Path("in/._00.png").write_text("macOS")
    intact_image = Path("in/01.png").read_bytes()
    Path("in/01.png").write_bytes(intact_image[:99])
    assert get_statuses(shell.run_json("batch jobs.yaml", 1)) == ["done", "failed", "done", "done", "done"]

    Path("in/01.png").write_bytes(intact_image)
    Path("in/02.png").write_bytes(intact_image)
    Path("out/03.png").write_text("corrupt")
    with Path("jobs.results.jsonl").open("a") as log:
        log.write('{"name": "out/04.png", "sta')
    assert get_statuses(shell.run_json("batch jobs.yaml -j 1")) == ["skipped", "done", "done", "done", "skipped"]
    records = [json.loads(line) for line in Path("jobs.results.jsonl").read_text().splitlines()]
    assert [(record["status"], record["sigma"]) for record in records] == [("done", 20)] * 5


def test_batch_rerun_runs_all_jobs_after_config_change(shell):
    write_denoise_batch(5)
    shell("batch jobs.yaml -j 1")
    Path("jobs.yaml").write_text(JOB_FILE.replace("20", "21"))
    assert "5 done" in shell("batch jobs.yaml -j 1").stdout


def test_batch_rerun_skips_jobs_that_shards_completed(shell):
    write_denoise_batch(3)
    shards = [shell.run_json(f"batch jobs.yaml -j 1 --shard {number}/2") for number in (1, 2)]
    actual_names = [[job["name"] for job in report["jobs"]] for report in shards]
    assert actual_names == [["out/00.png", "out/02.png"], ["out/01.png"]]
    assert Path("jobs.results.1-of-2.jsonl").exists()
    assert get_statuses(shell.run_json("batch jobs.yaml -j 1 --threads 3")) == ["skipped"] * 3


def test_batch_resumes_after_kill_without_partial_files_or_orphans(shell):
    write_denoise_batch(16, (200, 200))
    with start_batch("-j", "2") as process:
        wait_until(lambda: Path("jobs.results.jsonl").stat().st_size)
        workers = process.children()
        process.kill()
        process.communicate()  # returns only when the workers, which share the pipe, have exited too
    assert workers
    assert all(scenes.load_image(path).shape == (200, 200) for path in Path("out").iterdir())
    assert set(get_statuses(shell.run_json("batch jobs.yaml"))) == {"skipped", "done"}
    assert len(list(Path("out").iterdir())) == 16


@pytest.mark.parametrize("text", ["notes", '{"name": "first", "psnr": 29}\n', '{"name": "a", "status": "good"}\n'])
def test_result_log_never_replaces_unrelated_file(shell, text):
    write_denoise_batch(1)
    Path("notes.txt").write_text(text)
    assert "not the log" in shell.run_expecting_error("batch jobs.yaml --log notes.txt")
    assert Path("notes.txt").read_text() == text


def test_result_log_lock_serializes_concurrent_batches(shell):
    write_denoise_batch(8, (200, 200))
    with start_batch("-j", "1") as first_process:
        second_report = shell.run_json("batch jobs.yaml -j 1")
        assert wait_for_statuses(first_process) == ["done"] * 8
    assert get_statuses(second_report) == ["skipped"] * 8


def test_dataset_scores_pool_overlaps_per_sweep_point_also_on_resume(shell):
    for name, (predicted, truth) in {"a": ([0, 1, 1, 1], [0, 1, 1, 1]), "b": ([0, 0, 0, 0], [0, 0, 0, 1])}.items():
        scenes.save_image(f"in/{name}.png", np.zeros((1, 4), np.uint8))
        np.save(f"in/{name}.npy", np.eye(3)[[predicted]])
        scenes.save_image(f"truth/{name}.png", np.array([truth], np.uint8))
    Path("jobs.yaml").write_text("""jobs:
- {command: segment, image: in/*.png, probabilities: in/*.npy, truth: truth/*.png, output: "out/{name}{weight}.png",
   dense: {confident_margin: 100}, sweep: {smoothness.weight: [0, 9000]}}""")
    for _ in range(2):
        unsmoothed, smoothed = shell.run_json("batch jobs.yaml -j 1")["data_set"]
        assert (unsmoothed["setting"], unsmoothed["images"]) == ({"smoothness.weight": "0"}, 2)
        assert unsmoothed["scores"]["class_iou"] == {"0": 4 / 5, "1": 3 / 4}
        assert smoothed["scores"]["iou"] == 3 / 5
    assert "iou 0.775" in shell("batch jobs.yaml -j 1").stdout
