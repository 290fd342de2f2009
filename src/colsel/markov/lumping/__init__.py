"""Macrostates as sets of states, with a valid chain between them.

`search` finds the sets from `seeds`, by `merges` and `moves`. `coarse` gives any sets their rates:
it leaves out `traps`, takes the Green function between sets from `green`, and makes its rates
`valid`.
"""
