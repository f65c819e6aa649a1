# The Ascend NPU's GRU, which resets after the product, as PyTorch's does.
_target_: seqexp.nn.cells.DynamicGRUV2Cell
gate_order: zrh
convolution: 0
