all2all: submission.py
dispatch-combine: submission.py
allreduce: allreduce.py
sp-rmsnorm: sp_rmsnorm.py
gemm-rs: gemm_rs.py
ag-gemm: ag_gemm.py
tp-sp-block: tp_sp_block.py
moe-layer: moe_layer.py
