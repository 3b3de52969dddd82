from pathlib import Path

import numpy as np
import pytest
import scenes

MASK = scenes.make_disc()[1]


def write_job_file(job):
    Path("jobs.yaml").write_text(f"jobs: [{{{job}}}]")


def write_noisy_examples(example_count):
    clean = 60 + 100 * MASK + np.indices(MASK.shape)[1]
    for seed in range(example_count):
        scenes.save_image(f"in/{seed}.png", scenes.add_noise(clean, 20, seed))
    scenes.save_image("clean.png", clean.astype(np.uint8))


def test_tune_corrects_biased_probabilities(shell):
    radius = np.hypot(*(np.indices(MASK.shape) - [[[30]], [[40]]]))
    for seed in range(4):
        scenes.save_image(f"in/{seed}.png", scenes.add_noise(np.full(MASK.shape, 100), 5, seed))
        np.save(f"in/{seed}.npy", 10 - radius / 2 - 2)  # logits with a bias of -2
    scenes.save_image("truth.png", (radius < 20).astype(np.uint8))
    write_job_file("command: segment, image: in/*.png, probabilities: in/*.npy, truth: truth.png")
    report = shell.run_json("tune jobs.yaml -o tuned.yaml --trials 50 --jobs 1")
    scores = report["held_back"]
    assert scores["tuned"] > max(scores["default"], scores["argmax"]) + 0.05
    assert "# Per label" in Path("tuned.yaml").read_text()
    actual = shell.run_json("segment in/0.png --probabilities in/0.npy --truth truth.png -c tuned.yaml -o o.png")
    assert actual["scores"]["iou"] == pytest.approx(scores["tuned"], abs=0.03)


def tune_strength(shell, worker_count=1):
    write_noisy_examples(4)
    write_job_file("command: denoise, image: in/*.png, truth: clean.png, sigma: 8, preset: fast")
    return shell.run_json(f"tune jobs.yaml -o tuned.yaml --keys strength=0.5:4 --trials 12 --jobs {worker_count}")


def test_tune_improves_only_named_keys(shell):
    report = tune_strength(shell)
    assert list(report["settings"]) == ["strength"]
    assert report["held_back"]["tuned"] > report["held_back"]["default"] + 3


def test_tune_config_is_independent_of_worker_count(shell):
    tune_strength(shell, worker_count=1)
    expected = Path("tuned.yaml").read_text()
    tune_strength(shell, worker_count=2)
    assert Path("tuned.yaml").read_text() == expected


def test_tune_config_keeps_values_shared_by_examples(shell):
    strength = tune_strength(shell)["settings"]["strength"]
    config = shell.run_json("denoise in/0.png -c tuned.yaml -o o.png")["config"]
    assert (config["preset"], config["sigma"], config["strength"]) == ("fast", 8, strength)


def test_tune_keeps_defaults_with_zero_time_limit(shell):
    write_noisy_examples(4)
    write_job_file("command: denoise, image: in/*.png, truth: clean.png")
    report = shell.run_json("tune jobs.yaml -o tuned.yaml --time-limit 0 --jobs 1")
    assert (report["kept_defaults"], report["settings"]) == (True, {})
    shell("denoise in/0.png -c tuned.yaml -o o.png")


@pytest.mark.parametrize(
    ("example_count", "job", "options", "expected"),
    [
        (4, "", "", "no job has ground truth"),
        (3, "truth: clean.png", "", "too few examples"),
        (4, "truth: clean.png", "--keys strenght", "did you mean strength"),
        (4, "truth: clean.png", "--keys sigma", "sigma=1:10"),
        (4, "truth: clean.png", "--keys sigma=5:1", "LOW below HIGH"),
        (4, "truth: clean.png", "--keys patches", "cannot be tuned"),
        (4, "truth: clean.png", "-o jobs.yaml", "would overwrite"),
    ],
)
def test_tune_rejects_invalid_input(shell, example_count, job, options, expected):
    write_noisy_examples(example_count)
    write_job_file(f"command: denoise, image: in/*.png, {job}")
    assert expected in shell.run_expecting_error(f"tune jobs.yaml -o tuned.yaml {options}")
    assert not Path("tuned.yaml").exists()
