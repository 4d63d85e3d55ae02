"""Tiling across contractions: a matrix that is far larger than what it is made from is never stored whole.

Attention's scores and a vocabulary's logits are such matrices. All that is computed from one, row by row, goes into a
loop over blocks of its rows, as far as the products and sums that make it small again.
"""
