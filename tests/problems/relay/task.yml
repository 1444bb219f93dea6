description: Pass a vector to the next rank. Then add what the judge gives there, and the constant, and pass it back.
version: 3
files:
  - {name: submission.py, source: "@SUBMISSION@"}
  - {name: task.py, source: task.py}
  - {name: reference.py, source: reference.py}
case_keys:
  length: {min: 1, symbol: N}
  negate: {type: flag, default: false}
tests:
  - {length: 5, world_size: 3}
  - "length: 2; world_size: 2; negate: yes; burst: 4"
benchmarks:
  - {length: 64, world_size: 2}
