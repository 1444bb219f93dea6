sp-rmsnorm: submission.py
tp-sp-block: tp_sp_block.py
