"""The native back end: steps become vector loops in LLVM's language, which Numba's llvmlite compiles.

Read `code` (writing that language), `places` (where arrays lie), `loops` and `products` (one loop nest), `fusion`
(which steps share one), `kernel` (many steps), and `functions` (what Python calls).
"""
