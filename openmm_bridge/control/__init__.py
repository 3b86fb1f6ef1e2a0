"""The network, its consistency targets and the trainer."""
