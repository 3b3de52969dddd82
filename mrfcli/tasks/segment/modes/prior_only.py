"""`--shapes` or `--color-prior chan-vese` alone: no data term, since the global prior supplies the unary costs."""

from mrfcli.tasks.segment.config import SegmentConfig
from mrfcli.tasks.segment.data_terms.records import ZeroTerm
from mrfcli.tasks.segment.inputs import FrameInputs
from mrfcli.tasks.segment.modes.base import LabelSet, Mode, SegmentModel, define_mask_labels


def define_labels(frame: FrameInputs, config: SegmentConfig) -> LabelSet | None:
    applies = frame.inputs.shapes is not None or config.color_prior == "chan-vese"
    return define_mask_labels(frame, config) if applies else None


MODE = Mode(define_labels, build_model=lambda level, _problem, _config: SegmentModel(level, ZeroTerm()))
