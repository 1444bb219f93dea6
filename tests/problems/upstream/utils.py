import torch


def complaint(received, expected):
    return "" if torch.allclose(received, expected, rtol=1e-3, atol=1e-3) else "values differ\\nby too much"
