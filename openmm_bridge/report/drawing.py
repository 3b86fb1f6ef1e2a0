"""A flat drawing of the molecule, with what moves marked on it."""

from typing import Any

from openmm_bridge.report.figures import data_url

SIZE = 520, 340  # pixels
MARK = 1.0, 0.72, 0.5


def drawing(mapped_smiles: str, change: dict[str, Any] | None, names: list[str]) -> str | None:
    """The source of an <img>. Each atom's map number is its index in `names` plus one."""
    from rdkit import Chem, rdBase
    from rdkit.Chem import rdDepictor
    from rdkit.Chem.Draw import rdMolDraw2D

    with rdBase.BlockLogs():
        if (molecule := Chem.MolFromSmiles(mapped_smiles)) is None:
            return None
    index_of = {atom.GetAtomMapNum() - 1: atom.GetIdx() for atom in molecule.GetAtoms()}
    pairs, centres = (change["bonds"], change["atoms"]) if change else ([], [])
    marked = {atom for atom in (*centres, *(end for pair in pairs for end in pair)) if atom in index_of}
    joined = (molecule.GetBondBetweenAtoms(index_of[i], index_of[j]) for i, j in pairs if {i, j} <= marked)
    bonds, atoms = [bond.GetIdx() for bond in joined if bond], [index_of[atom] for atom in marked]
    for atom in molecule.GetAtoms():
        if (particle := atom.GetAtomMapNum() - 1) in marked and particle < len(names):
            atom.SetProp("atomNote", "".join(filter(str.isalnum, names[particle])))
        atom.SetAtomMapNum(0)
    Chem.AssignStereochemistry(molecule, cleanIt=True, force=True)
    rdDepictor.Compute2DCoords(molecule, useRingTemplates=True)
    pen = rdMolDraw2D.MolDraw2DSVG(*SIZE)
    options: Any = pen.drawOptions()
    options.setHighlightColour(MARK)
    options.clearBackground, options.fixedBondLength, options.annotationFontScale = False, 46, 0.6
    rdMolDraw2D.PrepareAndDrawMolecule(pen, molecule, highlightAtoms=atoms, highlightBonds=bonds)
    pen.FinishDrawing()
    return data_url(pen.GetDrawingText().encode(), "svg+xml")
