# The keys of a gemm-rs or ag-gemm case: the whole product's sizes, over all ranks.
m: {min: 1, max: 1048576}
n: {min: 1, max: 1048576}
k: {min: 1, max: 1048576}
has_bias: {symbol: bias, type: flag, default: false}
