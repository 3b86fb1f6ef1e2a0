"""A run's answer as a chemist asks for it, and a paragraph on how it was got."""

import math
from dataclasses import dataclass
from typing import Any

from openmm_bridge.dynamics.langevin import BOLTZMANN
from openmm_bridge.kinetics import eyring
from openmm_bridge.kinetics.estimators import Estimate
from openmm_bridge.report.numbers import measured, time_text

_PROCESSES = {"mirror": "racemisation", "copy": "exchange", None: "relaxation"}


def _wait(rate: dict[str, Any]) -> Estimate:
    """In ns, from what a summary of format version 1 holds."""
    return Estimate(1.0, rate["standard_error"] / rate["per_second"]).times(rate["mfpt_ns"])


def conditions(summary: dict[str, Any]) -> list[str]:
    job, molecule = summary["job"], summary.get("molecule")
    model = [molecule["force_field"], molecule["solvent"]] if molecule else []
    return [*model, f"{job['temperature_kelvin']:g} K", f"friction {job['friction_per_ps']:g} /ps"]


@dataclass(frozen=True)
class Answer:
    """Of a summary that has a rate."""

    summary: dict[str, Any]

    @property
    def _temperature(self) -> float:
        return float(self.summary["job"]["temperature_kelvin"])

    def barrier(self, in_kcal: bool = True, key: str = "rate") -> str:
        rate = Estimate(self.summary[key]["per_second"], self.summary[key]["standard_error"])
        found, unit = eyring.barrier(rate, self._temperature), eyring.KCAL if in_kcal else 1.0
        return measured(found.value / unit, found.standard_error / unit, digits=1)

    @property
    def process(self) -> str:
        return _PROCESSES[self.summary.get("change", {}).get("symmetry")]

    @property
    def half_life(self) -> str:
        rate = self.summary["rate"]
        if "half_life_s" in rate:
            time = Estimate(rate["half_life_s"], rate["half_life_standard_error_s"]).times(1e9)
        else:
            time = eyring.half_life(_wait(rate), _wait(self.summary["reverse_rate"]))
        return f"{time_text(time.value)} ± {time.relative_error:.0%}"

    @property
    def states(self) -> str:
        return " → ".join(state["name"] for state in self.summary["job"]["states"])

    @property
    def motion(self) -> str | None:
        return self.summary.get("change", {}).get("words")

    @property
    def caveat(self) -> str:
        tenfold = math.log(10) * BOLTZMANN * self._temperature / eyring.KCAL
        if self.refined:
            return (
                "The errors are those of sampling and reweighting, and not of either potential. "
                f"Each {tenfold:.1f} kcal/mol is tenfold in the rate"
            )
        return (
            "The errors are those of sampling alone. A force field typically misses a barrier by several kcal/mol "
            f"(about 5 for hindered rotations), and each {tenfold:.1f} kcal/mol is tenfold in the rate"
        )

    @property
    def activation(self) -> list[str]:
        """ΔH‡ and ΔS‡ with their units, if there is a series."""
        if (series := self.summary.get("series")) is None:
            return []
        enthalpy = measured(series["enthalpy_kcal_per_mol"], series["enthalpy_standard_error_kcal_per_mol"], digits=1)
        entropy = measured(
            series["entropy_cal_per_mol_kelvin"], series["entropy_standard_error_cal_per_mol_kelvin"], digits=1
        )
        return [f"ΔH‡ = {enthalpy} kcal/mol", f"ΔS‡ = {entropy} cal/mol/K"]

    @property
    def refined(self) -> "Answer | None":
        """The same under the better potential."""
        if (refined := self.summary.get("refined")) is None:
            return None
        return Answer({key: self.summary[key] for key in ("job", "change")} | {"rate": refined})

    def lines(self) -> list[str]:
        lines = [f"What moves: {self.motion}"] * bool(self.motion)
        lines += [
            f"Barrier {self.states}: ΔG‡ = {self.barrier()} kcal/mol ({self.barrier(False)} kJ/mol)",
            f"Half-life of {self.process}: {self.half_life}",
        ]
        if refined := self.refined:
            lines.append(
                f"Refined to {self.summary['refined']['potential']}: ΔG‡ = {refined.barrier()} kcal/mol "
                f"({refined.barrier(False)} kJ/mol), half-life {refined.half_life}"
            )
        if self.activation:
            kelvin = ", ".join(f"{each:g}" for each in self.summary["series"]["temperatures_kelvin"])
            lines.append(f"From {kelvin} K: {' and '.join(self.activation)}")
        return [*lines, self.caveat]

    @property
    def methods(self) -> str:
        summary, job, ensemble = self.summary, self.summary["job"], self.summary["ensemble"]
        molecule, versions, rate = summary.get("molecule"), summary["versions"], summary["rate"]
        sentences = []
        if molecule:
            smiles = f" ({molecule['smiles']})" if molecule.get("smiles") not in (None, molecule["name"]) else ""
            sentences.append(
                f"{molecule['name']}{smiles} was modelled with {molecule['force_field']} in {molecule['solvent']}."
            )
        sentences += [
            f"Langevin dynamics (the LangevinMiddle scheme) ran at {self._temperature:g} K, with a friction of "
            f"{job['friction_per_ps']:g} /ps and a time step of {1000 * job['timestep_ps']:g} fs, in openmm-bridge "
            f"{versions['openmm-bridge']} on OpenMM {versions['openmm']}.",
            f"Unbiased transition paths ({ensemble['n_paths']}) were drawn by two-way shooting from equilibrium "
            "frames, which were sampled under a bias and reweighted.",
        ]
        source = "a kinetic network of such paths" if not ensemble["history"] else "their flux"
        sentences += [
            f"The rate constant of {self.states}, {rate['per_second']:.3g} /s with a standard error of "
            f"{rate['standard_error'] / rate['per_second']:.0%} over independent groups of walkers, "
            f"follows from {source}.",
            f"Eyring's equation with a transmission coefficient of one gives ΔG‡ = {self.barrier()} kcal/mol.",
        ]
        if refined := self.refined:
            sentences.append(
                f"The force field was then refitted to {summary['refined']['potential']}, the paths were drawn again, "
                f"and their rate was reweighted to that potential, with {summary['refined']['evaluations']} of its "
                f"evaluations in all. This gives ΔG‡ = {refined.barrier()} kcal/mol."
            )
        if self.activation:
            kelvin = summary["series"]["temperatures_kelvin"]
            sentences.append(
                f"A weighted Eyring plot of {len(kelvin)} temperatures from {min(kelvin):g} to {max(kelvin):g} K gives "
                f"{' and '.join(self.activation)}."
            )
        return " ".join([*sentences, "The errors do not include that of the force field."])
