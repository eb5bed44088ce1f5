"""Runs under any version of Orbax: write_orbax.py ARRAYS.npz FOLDER [WRAPPER]."""

import sys

import numpy as np
import orbax.checkpoint

tree = {}
for name, array in np.load(sys.argv[1]).items():
    *path, leaf = [*sys.argv[3:], *name.split("/")]
    branch = tree
    for key in path:
        branch = branch.setdefault(key, {})
    branch[leaf] = array
orbax.checkpoint.PyTreeCheckpointer().save(sys.argv[2], tree)
