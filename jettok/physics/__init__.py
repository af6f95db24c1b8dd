"""Kinematics, PDG ids and particle species, shared by all other packages."""
