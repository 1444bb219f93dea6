"""The untrusted side: the launcher, the worker loop, and the judge's handles on them."""
