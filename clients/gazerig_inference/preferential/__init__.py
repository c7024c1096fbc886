"""Left, right or neither, with no calibration: the method of Xiong, Huang and Liu.

`finder`, `symmetry` and `starburst` find eyes, glints and pupils; `reader` makes the paper's feature of them;
`mixture` and `classifier` turn that into an answer.
"""
