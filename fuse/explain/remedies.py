"""Says what a user could change so that something would be compiled."""

import re

_REMEDIES = {
    "NumPy runs": "nothing: the work on both sides is fused",
    "needs the value of an array": "use np.where in place of the branch, or test less often",
    "boolean mask|shape of its result|bincount": "keep the full size with np.where, or give a fixed length",
    "random": "draw the numbers for many steps in one call",
    r"assigns to|__setitem__|__iadd__|\.append|\.extend": "store into an array, or return the value",
    "keeps changing|new trace too often": "pass the value as a number, or look it up outside the function",
    "to unroll|one by one|keeps a .*(iterator|zip|map|enumerate)": "loop with `for k in range(n)` over arrays",
    "overlap": "pass the whole array and slice it inside the function",
    "too small": "nothing: larger arrays are compiled",
    "errstate": "set np.errstate outside the function, to ignore or warn",
    "of dtype|uses dtype|unaligned|uses a .*(Array|matrix)": "convert to a plain numeric array with np.array",
    "^raises|raised an error|check on the data": "nothing, if the error is meant",
    "a fault in fuse": "report it",
    "FUSE_DISABLE": "unset it",
    "^calls": "move the call out of any hot loop, or write it with NumPy's operations",
}


def remedy(reason: str) -> str:
    found = (advice for pattern, advice in _REMEDIES.items() if re.search(pattern, reason))
    return next(found, "move this step out of the function, or out of its hot loop")
