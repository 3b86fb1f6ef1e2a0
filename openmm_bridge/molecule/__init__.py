"""Chemistry perceived from a Topology and a System: bonds, rings, rotors, stereochemistry and symmetry."""
