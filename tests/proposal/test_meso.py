from pathlib import Path

import networkx as nx
import numpy as np
import pytest
from openmm import app

from openmm_bridge.errors import InputError
from openmm_bridge.inputs.matching import match_handedness
from openmm_bridge.inputs.structure import Atom, Residue, Structure


def dihaloethane(positions):
    """FClHC–CHClF."""
    symbols, residue = ["C", "F", "Cl", "H"] * 2, Residue("", 0, 1, "", "TOY")
    atoms = [Atom(f"{symbol}{n}", app.Element.getBySymbol(symbol), residue) for n, symbol in enumerate(symbols)]
    graph = nx.Graph([(0, 4), *((centre, centre + n) for centre in (0, 4) for n in (1, 2, 3))])
    return Structure(Path("toy.pdb"), atoms, positions, graph, None)


def half(turn):
    angles = np.radians(turn + np.array([0, 120, 240]))
    return np.array([(0, 0, 0.075), *((0.13 * np.cos(angle), 0.13 * np.sin(angle), 0.12) for angle in angles)])


def test_the_mirror_image_of_a_meso_compound_is_its_other_gauche_conformer():
    gauche = np.concatenate([half(0), half(60) * [1, 1, -1]])
    matched = match_handedness(dihaloethane(gauche), dihaloethane(-gauche), None)
    np.testing.assert_array_equal(matched, -np.roll(gauche, 4, axis=0))


def test_the_mirror_image_of_its_chiral_isomer_is_refused():
    chiral = np.concatenate([half(0), half(60) * [1, -1, -1]])
    with pytest.raises(InputError, match="mirror image"):
        match_handedness(dihaloethane(chiral), dihaloethane(-chiral), None)
