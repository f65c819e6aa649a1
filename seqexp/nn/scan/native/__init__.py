"""The native scan: a cell's step and its gradient, compiled by LLVM into two operations of TensorFlow.

    tracing ──► expressions ──► gradient ──► loops ──► kernel ──► operation
                                                       └─ tiles, pairs, functions, code, target

`window` joins them, and `scan` is the way in. Only the modules from `kernel` on need llvmlite.
"""
