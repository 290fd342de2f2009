"""The selection methods. Each public module here is one, named by `method=`.

A method's module defines `rule(residual, request, plan)`, which returns a `loop.Rule`. It sets
`RANDOM = True` if its picks are a random draw. If some inputs cannot serve it, it also defines
`unfit(matrix, request)`, which returns the reason or None.
"""
