"""Predict an object's logits from a box and points with SAM 2 (Ravi et al., 2024), through transformers.

Importing this module imports PyTorch. Only JSON and safetensors files are read, so a model cannot run code.
"""

import atexit
import gc
import hashlib
import json
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import lru_cache, partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from huggingface_hub import snapshot_download
from transformers import Sam2ImageProcessor, Sam2Model
from transformers.utils import logging

from mrfcli.arrays import Array, Floats
from mrfcli.errors import InputError, Option
from mrfcli.runtime.context import get_context, report_progress
from mrfcli.runtime.tiling import Region
from mrfcli.tasks.segment.inputs import Click
from mrfcli.tasks.segment.scribble_roles import OBJECT

MODEL_TYPES = ("sam2", "sam2_video")
EXAMPLE = Option("pretrained", "facebook/sam2.1-hiera-tiny")

# The command line skips the garbage collection at exit, after which PyTorch's extensions would print a report of leaks.
atexit.unregister(gc.freeze)


class PromptableNetwork:
    """A loaded model, and the embedding of the last image, which takes a hundred times as long as a prompt."""

    def __init__(self, directory: Path) -> None:
        if (model_type := json.loads((directory / "config.json").read_bytes()).get("model_type")) not in MODEL_TYPES:
            raise ValueError(f"its model_type is {model_type}")
        self._processor = Sam2ImageProcessor.from_pretrained(directory)
        model, loading_info = Sam2Model.from_pretrained(
            directory, use_safetensors=True, dtype=torch.float32, output_loading_info=True
        )
        if missing_keys := loading_info["missing_keys"]:
            raise ValueError(f"it lacks {len(missing_keys)} tensors")
        self._model: Any = model
        self._last_embedding: tuple[object, Any] = (None, None)  # the image's key, and its embedding

    def predict_logits(
        self, image: Array, box: Region | None, clicks: Sequence[Click], stroke_points: Sequence[Click]
    ) -> Floats:
        """Return the object's logits, on a coarse grid that covers the (H, W, 3) uint8 `image`."""
        scale = np.divide(self._model.config.prompt_encoder_config.image_size, image.shape[:2])
        with _configure_libraries(), torch.inference_mode():
            decode = partial(self._model, image_embeddings=self._get_embedding(image))
            # Strokes on the background lie far from the object, and would make the first mask a part of it.
            first_points = [*clicks, *(point for point in stroke_points if point.label == OBJECT)]
            is_ambiguous = box is None and len(clicks) < 2  # then the model proposes a part, an object and a group
            proposals = decode(**_encode_prompts(box, first_points, scale), multimask_output=is_ambiguous)
            logits = proposals.pred_masks[:, :, proposals.iou_scores.argmax()]
            if stroke_points or not is_ambiguous:  # the model is trained to improve its own mask
                prompts = _encode_prompts(box, [*clicks, *stroke_points], scale)
                logits = decode(**prompts, input_masks=logits, multimask_output=False).pred_masks[:, :, 0]
        return np.asarray(logits[0, 0].numpy())

    def compute_embedding(self, image: Array) -> Any:
        report_progress("embedding the image", 0)
        inputs = self._processor(images=image.copy(), input_data_format="channels_last", return_tensors="pt")
        return self._model.get_image_embeddings(inputs["pixel_values"])

    def _get_embedding(self, image: Array) -> Any:
        key = image.shape, hashlib.sha256(np.ascontiguousarray(image)).digest()
        last_key, embedding = self._last_embedding
        if key != last_key:
            embedding = self.compute_embedding(image)
            self._last_embedding = key, embedding
        return embedding


def _encode_prompts(box: Region | None, clicks: Sequence[Click], scale: Floats) -> dict[str, Any]:
    """Return the model's arguments, whose coordinates are x and y in the image resized by `scale`."""
    prompts = {}
    if box is not None:
        corners = np.transpose([(span.start, span.stop - 1) for span in box])
        prompts["input_boxes"] = torch.tensor([[(corners * scale)[:, ::-1].ravel().tolist()]])
    if clicks:
        pixels, labels = zip(*clicks, strict=True)
        prompts["input_points"] = torch.tensor([[np.multiply(pixels, scale)[:, ::-1].tolist()]])
        prompts["input_labels"] = torch.tensor([[labels]])
    return prompts


@lru_cache(maxsize=1)
def load_network(name: str) -> PromptableNetwork:
    """Load the model in the directory `name`, or else the one of that name on the Hugging Face Hub or in its cache."""
    report_progress("loading the model", 0)
    directory = Path(name).expanduser()
    # The libraries raise errors of many unrelated classes.
    with _configure_libraries():
        try:
            if not directory.is_dir():
                directory = Path(snapshot_download(name, allow_patterns=["*.json", "*.safetensors"]))
        except Exception as error:
            raise InputError(
                t"{name} is no directory, and could not be downloaded ({type(error).__name__}); "
                t"check the connection and the name, as in {EXAMPLE}"
            ) from error
        try:
            return PromptableNetwork(directory)
        except ImportError, MemoryError:
            raise
        except Exception as error:
            raise InputError(t"{name} is no SAM 2 model in safetensors format ({error}); try {EXAMPLE}") from error


@contextmanager
def _configure_libraries() -> Iterator[None]:
    """Give PyTorch the job's thread count and silence transformers, and then restore the caller's settings."""
    thread_count, verbosity = torch.get_num_threads(), logging.get_verbosity()
    has_progress_bar = logging.is_progress_bar_enabled()
    torch.set_num_threads(get_context().thread_count)
    logging.set_verbosity_error()
    logging.disable_progress_bar()
    try:
        yield
    finally:
        torch.set_num_threads(thread_count)
        logging.set_verbosity(verbosity)
        if has_progress_bar:
            logging.enable_progress_bar()
