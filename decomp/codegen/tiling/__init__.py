"""Tiling across contractions: a matrix that is far larger than what it is made from is never stored whole.

Attention's scores and a vocabulary's logits are such matrices. All that is computed from one, row by row, goes into a
loop over blocks of its rows, as far as the products and sums that make it small again.

regions  finds such a *wide* matrix, all that follows from it (its *region*), and the nodes that end it (its *exits*)
blocks   records the region's nodes for one block of rows
masks    proves that a block's last columns, under a mask, have no effect
loops    puts loops over blocks in the place of the exits
"""
