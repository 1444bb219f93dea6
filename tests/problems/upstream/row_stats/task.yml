# In GPU MODE's layout, for one GPU.
files:
  - {"name": "submission.py", "source": "@SUBMISSION@"}
  - {"name": "utils.py", "source": "../utils.py"}
  - {"name": "reference.py", "source": "reference.py"}

lang: "py"
description: Write each row's sum into the given buffer, and return it with each row's maximum.
validation: {name: "a key that GPU MODE added later"}

tests:
  - {"shape": [4, 6], "seed": 1}
  - {"shape": [2, 3], "scale": 0.5, "seed": 2}
benchmarks:
  - {"shape": [8, 8], "seed": 3}
  - {"shape": [16, 16], "seed": 4}
