"""Keeping typed mathematics finite. `nodes.py` decides what each op needs, and is the place to start.

A few `identities` always apply. Beyond them, `marks` follow the values that may be out of `ranges`, and an op that
would magnify one goes by signed `logarithms`. `weights`, `norms` and `kinks` are three conventions about 0.
"""
