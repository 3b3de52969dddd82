import numpy as np
import pytest
import scenes
from PIL import Image
from skimage.metrics import peak_signal_noise_ratio, structural_similarity

from mrfcli.metrics.aggregation import aggregate_scores


def test_score_disparity_follows_benchmark_rules(shell):
    scenes.save_image("truth.png", np.array([[0, 40, 40, 40, 40, 250]], np.uint8))
    scenes.save_image("mask.png", np.array([[255, 255, 255, 255, 128, 255]], np.uint8))
    np.save("result.npy", np.array([[99, 11, 11.25, np.nan, 99, 65.6]], np.float32))
    scores = shell.run_json("eval stereo result.npy truth.png --truth-scale 4 --mask mask.png --error-map e.png")[
        "scores"
    ]
    assert [scores[key] for key in ("bad_0.5", "bad_1.0", "bad_2.0", "bad_4.0", "d1")] == [100, 75, 50, 25, 25]
    assert scenes.load_image("e.png").shape == (1, 6, 3)


def test_score_labels_excludes_level_128_of_mask(shell):
    scenes.save_image("truth.png", np.array([[0, 0, 128, 255, 255]], np.uint8))
    scenes.save_image("result.png", np.array([[0, 255, 255, 255, 0]], np.uint8))
    scores = shell.run_json("eval segment result.png truth.png")["scores"]
    assert (scores["error_rate"], scores["iou"]) == (0.5, 1 / 3)


@pytest.mark.filterwarnings("ignore::skimage.util.PendingSkimage2Change")
def test_score_image_matches_scikit_image(shell):
    clean = scenes.make_texture((40, 50))
    scenes.save_image("truth.png", clean)
    scenes.save_image("result.png", noisy := scenes.add_noise(clean, 15))
    scores = shell.run_json("eval denoise result.png truth.png")["scores"]
    assert scores["psnr"] == pytest.approx(peak_signal_noise_ratio(clean, noisy))
    expected = structural_similarity(clean, noisy, gaussian_weights=True, use_sample_covariance=False)
    assert scores["ssim"] == pytest.approx(expected)


def test_score_image_caps_psnr_at_100(shell):
    scenes.save_image("truth.png", scenes.make_texture((40, 50)))
    assert shell.run_json("eval denoise truth.png truth.png")["scores"]["psnr"] == 100


def save_paletted_image(name, ids, colors):
    image = Image.fromarray(np.array(ids, np.uint8))
    image.putpalette([value for index in range(256) for value in colors.get(index, (0, 0, 0))])
    image.save(name)


VOC_COLORS = {1: (128, 0, 0), 2: (0, 128, 0), 7: (128, 128, 128), 255: (224, 224, 192)}


@pytest.mark.parametrize("encoding", ["palette", "gray", "colors"])
def test_score_labels_excludes_void_but_not_gray_class(shell, encoding):
    truth = [[0, 0, 7, 7, 255, 2]]
    save_paletted_image("truth.png", truth, VOC_COLORS)
    if encoding != "palette":
        with Image.open("truth.png") as image:
            scenes.save_image("truth.png", np.array(image if encoding == "gray" else image.convert("RGB")))
    np.save("result.npy", [[0, 0, 0, 7, 1, 2]])
    scores = shell.run_json("eval segment result.npy truth.png")["scores"]
    assert (scores["error_rate"], scores["class_iou"]) == (0.2, {"0": 2 / 3, "2": 1, "7": 0.5})


IDS = np.array([[0, 1, 1, 2]])
COLORS = np.array([(9, 9, 9), (0, 200, 0), (200, 0, 50)], np.uint8)


def test_score_labels_matches_color_truth_by_result_palette(shell):
    scenes.save_image("truth.png", COLORS[IDS])
    save_paletted_image("same.png", IDS, dict(enumerate(COLORS.tolist())))
    assert shell.run_json("eval segment same.png truth.png")["scores"]["iou"] == 1


def test_score_labels_rejects_unmatched_colors(shell):
    scenes.save_image("truth.png", COLORS[IDS])
    np.save("ids.npy", IDS)
    assert "cannot be matched" in shell.run_expecting_error("eval segment ids.npy truth.png")


def test_score_labels_reads_one_color_on_black_as_mask(shell):
    scenes.save_image("green.png", (IDS == 1)[..., None] * COLORS[1])
    scenes.save_image("mask.png", (IDS == 1) * np.uint8(255))
    assert shell.run_json("eval segment mask.png green.png")["scores"]["iou"] == 1


def test_score_disparity_uses_visibility_mask_of_data_set(shell):
    np.save("disp0GT.npy", np.full((1, 4), 10, np.float32))
    scenes.save_image("mask0nocc.png", np.array([[255, 255, 128, 0]], np.uint8))
    np.save("result.npy", np.array([[10, 12, 20, 20]], np.float32))
    scores = shell.run_json("eval stereo result.npy disp0GT.npy")["scores"]
    assert [scores[key] for key in ("bad_1.0", "bad_3.0", "visible_bad_1.0", "visible_bad_3.0")] == [75, 50, 50, 0]


def test_score_labels_counts_classes_against_empty_truth_as_errors(shell):
    scenes.save_image("truth.png", np.zeros((1, 4), np.uint8))
    scenes.save_image("result.png", np.array([[0, 0, 2, 2]], np.uint8))
    assert shell.run_json("eval segment result.png truth.png")["scores"]["error_rate"] == 0.5


def test_score_labels_maps_background_scribble_id_to_class_0(shell):
    scenes.save_image("truth.png", np.array([[0, 0, 1, 2]], np.uint8))
    scenes.save_image("result.png", np.array([[3, 3, 1, 2]], np.uint8))
    assert shell.run_json("eval segment result.png truth.png")["scores"]["iou"] == 1


def test_aggregate_scores_merges_mask_object_into_class_1():
    mask = {"is_mask": True, "overlaps": {"0": [9, 10], "255": [0, 1]}}
    classes = {"is_mask": False, "overlaps": {"0": [5, 5], "1": [9, 9], "2": [4, 4]}}
    assert aggregate_scores([({}, mask), ({}, classes)])["class_iou"] == {"0": 14 / 15, "1": 0.9, "2": 1}


@pytest.mark.parametrize(("kept_ids", "expected"), [([2, 3], 0), ([2], 13 / 2), ([], 13)])
def test_hausdorff_of_missed_label_is_volume_diagonal(shell, kept_ids, expected):
    truth = np.zeros((4, 12, 3), np.uint8)
    truth[1:3, 1:3], truth[1:3, 8:10] = 2, 3
    np.save("truth.npy", truth)
    np.save("result.npy", truth * np.isin(truth, kept_ids))
    assert shell.run_json("eval segment result.npy truth.npy --axes ZYX")["scores"]["hausdorff_95"] == expected


def test_score_labels_relabels_arbitrary_background_only_on_request(shell):
    np.save("truth.npy", [[0, 0, 0, 15]])
    np.save("result.npy", [[18, 18, 18, 15]])
    assert shell.run_json("eval segment result.npy truth.npy")["scores"]["error_rate"] == 0.75
    assert shell.run_json("eval segment result.npy truth.npy --background 18")["scores"]["error_rate"] == 0


def test_segment_scores_predicted_classes_by_their_ids(shell):
    image, mask = scenes.make_disc()
    scenes.save_image("image.png", image)
    np.save("truth.npy", mask.astype(np.uint8))
    np.save("p.npy", np.eye(3)[2 - mask])
    scores = shell.run_json("segment image.png --probabilities p.npy --truth truth.npy -o o.npy")["scores"]
    assert scores["error_rate"] == pytest.approx(1 - mask.mean())


@pytest.mark.parametrize("color", [(255, 255, 255), (0, 200, 0)])
@pytest.mark.parametrize("object_id", [1, 255])
def test_score_labels_thresholds_jpeg_truth(shell, color, object_id):
    mask = scenes.make_disc()[1]
    scenes.save_image("truth.jpg", mask[..., None] * np.array(color, np.uint8))
    np.save("result.npy", mask * np.uint8(object_id))
    assert shell.run_json("eval segment result.npy truth.jpg")["scores"]["iou"] > 0.98


@pytest.mark.parametrize(("gain", "highlight"), [(1, 2.5), (1, 900), (5, 5), (255, 600)])
def test_score_image_infers_white_without_highlights(shell, gain, highlight):
    truth = gain * np.linspace(0, 1, 2000).reshape(40, 50)
    truth[0, 0] = highlight
    np.save("truth.npy", truth)
    np.save("result.npy", truth + 0.1 * gain)
    assert shell.run_json("eval denoise result.npy truth.npy")["scores"]["psnr"] == pytest.approx(20, abs=0.02)
    report = shell.run_json(f"eval denoise result.npy truth.npy --truth-white {10 * gain}")
    assert (report["scores"]["psnr"], report["assumptions"]) == (pytest.approx(40), [])


def test_score_disparity_reads_16_bit_mask_and_unscaled_truth(shell):
    scenes.save_image("disp0GT.png", np.full((1, 4), 10, np.uint16))
    scenes.save_image("mask0nocc.png", np.array([[65535, 65535, 32896, 0]], np.uint16))
    np.save("result.npy", np.array([[10, 10, 20, 20]], np.float32))
    assert shell.run_json("eval stereo result.npy disp0GT.png")["scores"]["visible_bad_1.0"] == 0
    assert "truth_scale=1: disp0GT.png" in shell("eval stereo result.npy disp0GT.png").stdout


@pytest.mark.parametrize("arguments", ["segment --truth-scale 4", "stereo --axes YX", "denoise --spacing 1,1"])
def test_eval_rejects_option_of_other_task(shell, arguments):
    assert f"{arguments.split()[1]} applies to" in shell.run_expecting_error(f"eval {arguments} a.npy b.npy")


def test_segment_scores_background_seeds_as_class_0_unless_overruled(shell):
    truth = np.repeat(np.uint8([0, 1, 2]), 8)[None].repeat(12, 0)
    scenes.save_image("image.png", 100 * truth)
    np.save("truth.npy", truth)
    np.save("seeds.npy", np.uint8([9, 1, 2])[truth] * (np.arange(24) % 8 == 4))
    command = "segment image.png --scribbles seeds.npy --truth truth.npy -o out.npy"
    report = shell.run_json(command)
    assert report["scores"]["error_rate"] == 0
    assert ("strokes.background", 9) in [(each["key"], each["value"]) for each in report["assumptions"]]
    assert shell.run_json(f"{command} --set strokes.background=2")["scores"]["error_rate"] > 0.6
