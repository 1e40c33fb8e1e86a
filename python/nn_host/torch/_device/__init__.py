"""The device `nnx`, whose tensors live on one of nn's backends.

`memory` makes its tensors, and `dispatch` finds a kernel for each operator: in `storage`, through
the compiler's table by `lowered`, in `spellings`, or on the CPU by `host`.
"""
