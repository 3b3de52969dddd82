"""Gather the COCO annotations of a batch. Each job writes a partial file, which resuming treats like any output."""

import hashlib
import os
from collections.abc import Collection, Sequence
from dataclasses import replace
from pathlib import Path

from mrfcli.jobs.batch.job_file import JobEntry
from mrfcli.runtime.files import write_file
lazy from mrfcli.formats.annotations.coco import merge_coco


def _get_partial_path(path: Path, job_name: str) -> Path:
    return path.with_name(f".{path.name}.parts") / f"{hashlib.sha256(os.fsencode(job_name)).hexdigest()[:32]}.json"


def redirect_annotations(entry: JobEntry) -> JobEntry:
    if (path := entry.job.get_output("annotations")) is None:
        return entry
    outputs = entry.job.outputs | {"annotations": (_get_partial_path(path, entry.name),)}
    return entry._replace(job=replace(entry.job, outputs=outputs))


def gather_annotations(entries: Sequence[JobEntry], failed_names: Collection[str]) -> None:
    """Write each annotations file from the partial files that exist. Images are named from their common directory."""
    parts: dict[Path, list[tuple[Path, Path]]] = {}
    for name, job, *_ in entries:
        if path := job.get_output("annotations"):
            image_path = Path(os.path.normpath(job.inputs["image"][0]))
            parts.setdefault(path.resolve(), []).append((image_path, partial_path := _get_partial_path(path, name)))
            if name in failed_names:
                partial_path.unlink(missing_ok=True)
    for path, pairs in parts.items():
        root = os.path.commonpath([image_path.parent for image_path, _ in pairs])
        documents = ((image.relative_to(root).as_posix(), part.read_bytes()) for image, part in pairs if part.exists())
        write_file(path, merge_coco(documents))
