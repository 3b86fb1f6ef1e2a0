# Every feature, with OpenFF for small molecules. `make openff` creates this environment and installs the package in it.
name: openmm-bridge
channels:
  - conda-forge
  - nodefaults
dependencies:
  - python>=3.11,<3.14
  - pip
  - openmm>=8.2
  - pytorch-cpu>=2.4
  - rdkit>=2025.9
  # The base packages leave out AmberTools, which NAGL's charges replace.
  - openff-toolkit-base>=0.17
  - openff-interchange-base>=0.4
  - openff-nagl-base>=0.5
  - openff-nagl-models>=2025.9
  - openff-forcefields>=2024.9
  - filelock
  - jinja2
  - matplotlib-base
  - mdtraj
  - networkx
  - numba
  - psutil
  - pydantic>=2.7
  - pytables
  - rich
  - scipy
  - sympy
  - threadpoolctl
  - tomli-w
  - tblite-python
  - ase
  - typer>=0.16
  - distributed
  - dask-jobqueue
  - pytest
  - hypothesis
