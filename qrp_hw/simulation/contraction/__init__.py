"""Plan and execute the tensor contractions of one step.

`network` converts the gates to tensors (nodes) that are joined by numbered indices (wires).
`cost_model` divides the nodes into consecutive ranges, and `fusion` contracts each range into one
matrix (a block). `plan` converts the blocks to flat tables, which `executor` applies to the state.
"""
