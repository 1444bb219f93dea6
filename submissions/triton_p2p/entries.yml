all2all: submission.py
dispatch-combine: submission.py
allreduce: allreduce.py
gemm-rs: gemm_rs.py
ag-gemm: ag_gemm.py
