# In GPU MODE's layout, for several GPUs.
files:
  - {"name": "submission.py", "source": "@SUBMISSION@"}
  - {"name": "task.py", "source": "task.py"}
  - {"name": "utils.py", "source": "../utils.py"}
  - {"name": "reference.py", "source": "reference.py"}
  - {"name": "eval.py", "source": "../eval.py"}

lang: "py"
multi_gpu: true
description: |
  Return the rows of the rank before, plus the bias if there is one.
config:
  main: "eval.py"
ranking_by: "mean"

tests:
  - {"world_size": 2, "Rows": 3, "has_bias": False, "seed": 5}
  - {"world_size": 3, "Rows": 1, "has_bias": True, "seed": 6}
benchmarks:
  - {"world_size": 2, "Rows": 4, "has_bias": True, "seed": 7}
  - {"world_size": 2, "Rows": 64, "has_bias": False, "seed": 8}
