"""What the run of an SDE will need, worked out before it starts."""

import math

from openmm_bridge.files.capacity import Needs
from openmm_bridge.pipeline.resources import in_words
from openmm_bridge.sde.job import SdeJob
from openmm_bridge.sde.sampling import BATCH
from openmm_bridge.sde.training import FEWEST_STEPS, REVIEW_PATHS

SDE_CALL = 1.5e-3  # seconds for a step of a batch of an SDE's paths, or a gradient step
NETWORK_COPIES = 6  # current, averaged and best weights, the gradient and Adam's two moments


def sde_needs(job: SdeJob, n_paths: int, threads: int) -> Needs:
    """The memory and disk for an SDE's training and `n_paths` of its paths."""
    settings, dimension = job.settings, job.bridge.sde.dimension
    path_bytes = 8.0 * (job.bridge.steps + 1) * dimension
    layer_bytes = 4.0 * settings.depth * settings.width
    rows = settings.batch_size + settings.paths * min(job.bridge.steps, FEWEST_STEPS)
    training = (
        max(settings.paths, REVIEW_PATHS) * path_bytes
        + layer_bytes * (NETWORK_COPIES * settings.width + rows)
        + 8.0 * settings.gradient_steps * settings.batch_size
    )
    at_once = BATCH * min(threads, math.ceil(n_paths / BATCH))
    return Needs(memory=max(training, 3 * max(n_paths, at_once) * path_bytes), disk=3 * n_paths * path_bytes)


def sde_time_line(job: SdeJob, n_paths: int, threads: int) -> str:
    """How long an SDE's run will roughly take, as a line for the user."""
    settings, steps = job.settings, job.bridge.steps
    training_steps = steps / settings.stride if settings.stride else min(steps, 2 * FEWEST_STEPS)
    training = settings.rounds * (training_steps + settings.gradient_steps)
    batches = 6 + math.ceil(n_paths / BATCH / threads)  # the pilot and the reviews come first
    return in_words(SDE_CALL * (training + batches * steps))
