"""A saved control inside an ordinary OpenMM Simulation."""

import numpy as np

from openmm_bridge.control.molecular import Control
from openmm_bridge.dynamics.integrator import ShiftedLangevinIntegrator
from openmm_bridge.dynamics.systems import refuse_other_dynamics, system_digest
from openmm_bridge.errors import InputError


class ControlledLangevinIntegrator(ShiftedLangevinIntegrator):
    """LangevinMiddle dynamics, steered by `control` at the temperature, friction and time step of its transition.

    The control acts until the end state is reached or the horizon has passed. From then on this is plain Langevin
    dynamics, until `reset`. `log_weight` is the log of physical over controlled density of the path so far.
    """

    def __init__(self, control: Control) -> None:
        super().__init__(control.transition.bath)
        self.control = control
        self._checked, self._channel_draws = False, np.random.default_rng()
        self.channel = 0  # that the present path is sent through
        self.reset()

    def reset(self) -> None:
        """Restart the control's clock and the weight, for a new path from the Context's present state."""
        self.log_weight = 0.0
        self.arrival_time: float | None = None  # ps from the reset to the first frame in the end state
        self._steps, self._active = 0, True

    def _look(self) -> None:
        """At a frame: test for the end state, and refresh or release the control if that is due."""
        control, transition = self.control, self.control.transition
        x, v = (array[None].astype(np.float32) for array in self.state())
        if self.arrival_time is None and transition.regions[1].contains(transition.space.values(x))[0]:
            self.arrival_time = self._steps * self.bath.timestep
        index, phase = divmod(self._steps, control.hold_steps)
        if phase == 0:
            self._active = self.arrival_time is None and index < control.n_holds
            self.set_shift(
                control.push(control.time_left(index), x, v, self.channel).shift[0] if self._active else 0 * x[0]
            )

    def step(self, steps: int) -> None:
        if self._steps == 0:  # a force may have been added since the last path
            refuse_other_dynamics(self.context.getSystem())
        if not self._checked:
            own, probe = self.control.transition.system, self.control.transition.structures[0]
            if system_digest(self.context.getSystem(), probe) != system_digest(own, probe):
                raise InputError(
                    "This control was trained with a different System than the Simulation's, or with its atoms in "
                    "another order. Build the Simulation from control.transition.topology and .system."
                )
            self._checked, self._channel_draws = True, np.random.default_rng(abs(self.getRandomNumberSeed()) or None)
        frame = self.control.transition.frame_steps
        if steps > 0 and self._steps == 0:
            self.channel = int(self.control.draw_channels(1, self._channel_draws)[0])
            self._look()
        while steps > 0 and self._active:
            count = min(steps, frame - self._steps % frame)
            super().step(count)
            self._steps, steps = self._steps + count, steps - count
            if self._steps % frame == 0:
                self._look()
        if steps > 0:
            super().step(steps)
