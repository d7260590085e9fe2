"""Divide all the growth of a run into accounts. A run is healthy only if each of them is explained."""
