all2all: submission.py
dispatch-combine: submission.py
allreduce: allreduce.py
sp-rmsnorm: sp_rmsnorm.py
