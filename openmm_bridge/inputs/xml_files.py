"""Force-field and System XML, refusing the parts that make OpenMM run code from the file."""

import io
from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

import openmm
from openmm import app

from openmm_bridge.errors import InputError
from openmm_bridge.inputs.locate import read_text, reading

BUNDLED = Path(app.__file__).resolve().parent / "data"
_CAP_PATCHES = ("ACE", "CT3")
_FORCES_WITH_CODE = ("PythonForce", "TorchForce")


@dataclass(frozen=True)
class ForceFieldFile:
    """`xml` is the checked content, less its includes, or None for one of OpenMM's own files."""

    path: Path
    xml: bytes | None

    @property
    def name(self) -> str:
        return self.path.relative_to(BUNDLED).as_posix() if self.xml is None else self.path.name


def _parse(path: Path, tag: str) -> ElementTree.Element:
    with reading(path, "XML"):
        builder = ElementTree.TreeBuilder(insert_comments=tag == "ForceField")
        root = ElementTree.fromstring(read_text(path), ElementTree.XMLParser(target=builder))
    if root.tag != tag:
        raise InputError(
            f"{path} holds a {root.tag}, not a {tag}. Under [system], forcefield takes force-field files, "
            "and xml takes a serialized System."
        )
    return root


def read_system(path: Path) -> openmm.System:
    root = _parse(path, "System")
    for element in root.iter():
        if (kind := element.get("type")) in _FORCES_WITH_CODE:
            raise InputError(
                f"{path} holds a {kind}, and loading it would run code from the file. "
                "If you trust it, load the System yourself and use the Python API."
            )
    with reading(path, "System XML"):
        # OpenMM has a parser of its own, so it gets the tree that was checked and not the file.
        return openmm.XmlSerializer.deserialize(ElementTree.tostring(root, encoding="unicode"))


def _locate(name: str, *folders: Path) -> Path:
    for folder in (*folders, *map(Path, app.forcefield._getDataDirectories())):
        if (folder / name).is_file():
            return (folder / name).resolve()
    raise InputError(f"There is no force-field file {name} in {folders[0].resolve()} or among OpenMM's own.")


def _refuse_code(root: ElementTree.Element, path: Path) -> None:
    for element in root.iter():
        # OpenMM passes useDispersionCorrection to eval().
        evaluated = element.get("useDispersionCorrection", "True").strip() not in ("True", "False", "1", "0")
        if evaluated or element.tag in ("Script", "InitializationScript"):
            part = "an expression as useDispersionCorrection" if evaluated else f"a <{element.tag}>"
            raise InputError(
                f"{path} holds {part}, and loading it would run code from the file. Name OpenMM's own files as it "
                'does, such as "implicit/obc2.xml". If you trust this one, build the System and save that as XML.'
            )


def find_forcefield_files(names: Sequence[str], folder: Path) -> list[ForceFieldFile]:
    """The named files, then all that the user's own files include. A file in `folder` wins over OpenMM's."""
    queue = [_locate(name, folder) for name in names]
    files: dict[Path, ForceFieldFile] = {}
    for path in queue:
        if path in files or path.is_relative_to(BUNDLED):
            files.setdefault(path, ForceFieldFile(path, None))
            continue
        root = _parse(path, "ForceField")
        _refuse_code(root, path)
        for include in root.findall("Include"):
            queue.append(_locate(include.get("file", ""), path.parent, folder))
            root.remove(include)
        files[path] = ForceFieldFile(path, ElementTree.tostring(root, encoding="utf-8") + b"\n")
    return list(files.values())


def _as_residue(patch: Any) -> Any:
    """The template of the atoms that a patch adds."""
    template = app.ForceField._TemplateData(f"{patch.name} cap")
    for atom in patch.addedAtoms[0]:
        template.addAtom(app.ForceField._TemplateAtomData(atom.name, atom.type, atom.element, atom.parameters))
    for bond in patch.addedBonds:
        own = [atom.name for atom in bond if atom.name in template.atomIndices]
        (template.addBondByName if len(own) == 2 else template.addExternalBondByName)(*own)
    return template


@lru_cache(maxsize=4)
def load_forcefield(*files: ForceFieldFile, caps: bool = False) -> app.ForceField:
    """With `caps`, CHARMM's patches for the two caps become residues of their own."""
    try:
        forcefield = app.ForceField(*(str(file.path) if file.xml is None else io.BytesIO(file.xml) for file in files))
    except Exception as error:  # OpenMM raises every type here
        raise InputError(
            f"The force field {', '.join(file.name for file in files)} cannot be loaded: {error!r}"
        ) from error
    for name in (name for name in _CAP_PATCHES if caps and name in forcefield._patches):
        forcefield.registerResidueTemplate(_as_residue(forcefield._patches[name]))
    return forcefield
