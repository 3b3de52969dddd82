"""The `solve` command: read a model file, add the config's priors, and minimize the energy."""

from pathlib import Path

from mrfcli.arrays import Array
from mrfcli.energy.model import Energy, Term
from mrfcli.energy.solution import Solution
from mrfcli.errors import InputError, Message, Option, join_text
from mrfcli.formats.annotations.label_maps import encode_labels, read_label_ids
from mrfcli.formats.models.dimacs import encode_cut
from mrfcli.formats.models.reader import get_model_format, read_model
from mrfcli.formats.models.uai import encode_uai_solution
from mrfcli.imaging.previews import render_heat_map
from mrfcli.imaging.raster import Raster, from_stored_array
from mrfcli.jobs.commands import LABEL_SUFFIXES
from mrfcli.jobs.job import Job
from mrfcli.jobs.outcome import JobOutcome, LazyOutput
from mrfcli.runtime.memory import MemoryEstimate, reserve_memory
from mrfcli.solvers.memory import require_savable
from mrfcli.solvers.settings import PRESET_EFFORTS, SolverSettings
from mrfcli.solvers.solve import solve
from mrfcli.tasks import priors
from mrfcli.tasks.prior_config import SolveConfig
from mrfcli.tasks.result import TaskResult

MAX_RELATIVE_GAP = 0.05  # a larger gap between the energy and the lower bound gets a warning


def execute_job(job: Job) -> JobOutcome:
    (path,) = job.inputs["model"]
    energy = read_model(path, job.get_input("evidence"))
    memory_scope = reserve_memory(MemoryEstimate(energy.count_bytes()), "use a smaller model")
    energy = energy.with_terms(_build_prior_terms(job, energy))
    if job.get_output("preview") and len(energy.shape) != 2:
        raise InputError(t"{Option('preview')} needs a model on a 2-D grid")
    with memory_scope:
        if job.get_output("save_model"):
            require_savable(energy)
        solution = solve(energy, job.config.solver)
    is_flow = get_model_format(path) == "dimacs" and not energy.terms
    details = {"flow": solution.energy if solution.energy == solution.lower_bound else None} if is_flow else {}

    def encode_solution(path: Path, labels: Array) -> bytes:
        if path.suffix.lower() not in LABEL_SUFFIXES:
            return encode_cut(labels, solution.energy) if is_flow else encode_uai_solution(labels)
        if 2 < labels.ndim <= 4:
            return encode_labels(path, from_stored_array(labels, "TZYX"[-labels.ndim :]))
        return encode_labels(path, Raster(labels[..., None]))

    result = TaskResult(solution.labels, solution, energy, details, _collect_gap_warnings(solution, job.config.solver))
    outputs = {"output": LazyOutput(lambda: solution.labels, encode_solution)}
    return JobOutcome(result, outputs, lambda: render_heat_map(solution.labels, 0, energy.label_count - 1))


def _collect_gap_warnings(solution: Solution, settings: SolverSettings) -> tuple[Message, ...]:
    bound = solution.lower_bound
    if bound is None or solution.energy - bound <= MAX_RELATIVE_GAP * min(abs(solution.energy), abs(bound)):
        return ()
    remedies = [
        (settings.name != "auto", t"{Option('solver', 'auto')} tries more methods"),
        (settings.effort < PRESET_EFFORTS["best"], t"{Option('preset', 'best')} searches longer for a lower energy"),
        (not solution.converged and settings.time_limit is not None, t"a longer {Option('time_limit')} lets it finish"),
        (not settings.certify, t"{Option('certify')} raises the bound"),
        (settings.name != "ilp", t"{Option('solver', 'ilp')} closes it, given time, if the model is small"),
    ]
    gap = f"the gap is wide: the optimum is between the lower bound {bound:.6g} and the energy {solution.energy:.6g}"
    applicable = [text for applies, text in remedies if applies]
    return (Message(t"{gap}. To narrow it: {join_text('; ', applicable)}" if applicable else gap),)


def _build_prior_terms(job: Job, energy: Energy) -> list[Term]:
    config = job.config
    assert isinstance(config, SolveConfig)
    if config.box and not config.tight:
        raise InputError(t"for a model, {Option('box')} needs {Option('tight')}")
    region_maps = [read_label_ids(path) for path in job.inputs.get("regions", ())]
    for path, regions in zip(job.inputs.get("regions", ()), region_maps, strict=True):
        if regions.size != energy.node_count or (len(energy.shape) > 1 and regions.shape != energy.shape):
            raise InputError(f"{path}: has the shape {regions.shape}, but the model's nodes have {energy.shape}")
    return [
        *priors.make_explicit_terms(config),
        *priors.make_constraint_terms(config, energy.shape),
        *priors.make_label_terms(config, range(energy.label_count)),
        *priors.make_region_terms(region_maps, energy.label_count, config.consistency),
    ]
