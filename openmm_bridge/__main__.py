from openmm_bridge.cli import main

main()
