"""Finds the first element of a result that is too far from the right answer."""

from collections.abc import Callable

from torch import Tensor

from harness.judge.contract import Wrong

# Small enough for the temporaries to stay in cache.
_BLOCK_ELEMENTS = 1 << 16


def expect_close(result: Tensor, indices: Tensor, answer: Callable[[slice], tuple[Tensor, Tensor]]) -> None:
    """`result` is (n, H) and `indices` (n, K). `answer(tokens)` gives their right fp32 values and the error allowed."""
    step = max(1, _BLOCK_ELEMENTS // result.shape[1])
    for start in range(0, len(result), step):
        tokens = slice(start, start + step)
        expected, allowed = answer(tokens)
        excess = result[tokens].float().sub_(expected).abs_().sub_(allowed)
        # Written so that NaN fails.
        if not excess.max() <= 0:
            row, column = (~(excess <= 0)).nonzero()[0].tolist()
            token = start + row
            raise Wrong(
                f"token {token} (experts {indices[token].tolist()}), column {column}: "
                f"expected {expected[row, column]:.5g} ± {allowed[row, column]:.2g}, got {result[token, column]:.5g}"
            )
