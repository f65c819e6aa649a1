# The GRU of PyTorch and the Ascend NPU.
_target_: seqexp.nn.cells.DynamicGRUV2Cell
gate_order: zrh
convolution: 0
