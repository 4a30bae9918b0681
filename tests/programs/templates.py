"""The statements that programs are made of, in families that share a weight and a rule of exactness.

`{x}` is a variable and `{t}` a view of it to write to; `generator.Blanks` fills in every other blank.
"""

from collections.abc import Callable
from typing import NamedTuple

from tests.programs import exactness as rules


class Family(NamedTuple):
    weight: float
    rule: Callable
    templates: list[str]
    writes: bool = False
    is_unusual: bool = False
    """Whether its arguments are odd enough that NumPy often rejects them, and the tracer may decline them."""


def _each(template, names):
    return [template.replace("$", name) for name in names.split()]


def _split(text):
    return [template.strip() for line in text.strip().splitlines() for template in line.split(" ; ")]


_EXACT_UFUNCS = [
    *_each("{x} $ {y}", "+ - + - < <= > >= == != // % & | ^ << >>"),
    *_each("{y} $ {x}", "+ - < // %"),
    *_each("np.$({x}, {y})", "add subtract fmod logical_and logical_or logical_xor gcd lcm heaviside nextafter"),
    *_each("np.$({x})", "floor ceil trunc rint isnan isinf isfinite logical_not conj fabs positive"),
    *_split("""
        -{x} ; ~{x} ; np.divmod({x}, {y})[{bit}] ; np.modf({x})[{bit}] ; np.bitwise_count({x})
        np.where({mask}, {x}, {y}) ; np.where({mask}, {y}, {x}) ; np.where({x} > {y}, {x}, {scalar})
        np.select([{mask}, {x} > 1], [{x}, {y}]) ; np.nan_to_num({x}) ; np.round({x}) ; np.isposinf({x})
        np.subtract.outer({x}, {vector}) ; np.add({x}, {y}, dtype={dtype}) ; np.diff({x}, {count}, {axis})
    """),
]
_VIEWS = _split("""
    {x}[{index}] ; {x}[{index}] ; {x}[{index}] ; {x}[{index}] ; {x}.T ; {x}.transpose({permutation})
    {x}.swapaxes({axis}, -1) ; np.moveaxis({x}, {axis}, 0) ; np.flip({x}, {axes}) ; np.rot90({x}, {shift})
    {x}.reshape(-1) ; {x}.ravel({order}) ; {x}.reshape(-1, {x}.shape[0]) ; {x}.reshape({x}.shape[::-1])
    {x}.reshape(-1, 2) ; {x}.reshape({x}.shape[-1], -1, order="F") ; {x}.flatten({order}) ; {x}.copy({order})
    {x}.squeeze() ; np.expand_dims({x}, {axis}) ; np.broadcast_to({x}, (3, *{x}.shape)) ; {x}.real ; {x}.imag
    {x}.diagonal({shift}) ; np.ascontiguousarray({x}) ; np.asfortranarray({x}) ; np.atleast_2d({x})
    np.lib.stride_tricks.sliding_window_view({x}, {count}, {axis}) ; np.array_split({x}, 3, {axis})[{bit}]
""")
_MOVES = _split("""
    np.concatenate([{x}, {twin}], {axis}) ; np.concatenate([{x}, {twin}, {x}], {axis}) ; np.append({x}, {y})
    np.concatenate([{x}[1:], {twin}[:1]]) ; np.stack([{x}, {twin}], {axis}) ; np.stack([{twin}, {x}], -1)
    np.vstack([{x}, {twin}]) ; np.hstack([{x}, {twin}]) ; np.column_stack([{x}, {twin}]) ; np.dstack([{x}, {twin}])
    np.roll({x}, {shift}, {axis}) ; np.roll({x}, {shift}, {axes}) ; np.roll({x}, {shift}) ; np.fft.fftshift({x})
    np.pad({x}, {count}, {mode}) ; np.pad({x}, ({bit}, {count}), {mode}) ; np.pad({x}, 1, constant_values=3)
    np.repeat({x}, {count}, {axis}) ; {x}.repeat({count}) ; np.tile({x}, {count}) ; np.tile({x}, (2, {count}))
    np.tril({x}[:1000], {shift}) ; np.triu({x}[:1000], {shift}) ; np.diag({short}, {shift})
    np.meshgrid({x}, {vector})[{bit}]
""")
_GATHERS = _split("""
    {x}[{rows}] ; {x}[..., {columns}] ; {x}[{rows}, ..., {bit}] ; {x}[{rows}, ::-1] ; {x}[[0, -1, 0]]
    np.take({x}, {columns}, -1) ; np.take({occupied}, {rows}, 0, mode="wrap") ; {x}.take({rows}, mode="clip")
    {x}[{rows}[..., None], {columns}] ; np.take_along_axis({x}, {x}.argmax({axis}, keepdims=True), {axis})
    {x}[np.arange(len({x}))[::-1]] ; np.bincount({rows}.ravel() % 5, minlength=5)
""")
_CREATIONS = _split("""
    np.zeros({x}.shape, {dtype}) ; np.zeros_like({x}) ; np.ones_like({x}, {dtype}) ; np.full_like({x}, 3)
    np.zeros({x}.shape, order="F") ; np.arange({x}.size).reshape({x}.shape) ; np.eye(len({x}), 5, {shift})
    np.arange({x}.shape[-1], dtype="f4") ; np.full({x}.shape, {scalar})
""")
_STORES = _split("""
    {t} = {y} ; {t} = {y} ; {t} = {y} ; {t} = {y} ; np.copyto({t}, {y}, where={mask}) ; {t}[{mask}] = {number}
    {t}[{rows}] = {number} ; {t}[..., {columns}] = {number} ; {x}.fill({number}) ; np.fill_diagonal({t}, {number})
""")
_UPDATES = [
    *_each("{t} $= {y}", "+ + + - - * * / // % & | ^ >>"),
    *_each("np.$({twin}, {y}, out={t})", "add subtract multiply less"),
    *_each("np.$({t}, {y}, out={t}, where={mask})", "add multiply"),
    *_each("{t}[{mask}] $= {number}", "+ *"),
    *_split("""
        {t}[{rows}] += {number} ; {x}[{rows}] = {x}[{rows}[::-1]] + 1 ; np.negative({twin}, out={t})
        {x}[1:] += {x}[:-1] ; {x}[..., :-1] = {x}[..., 1:] ; {x}[1:-1] = {x}[2:] - {x}[:-2] ; {x} += {x}.T
        {x}[0], {x}[-1] = {x}[-1], {x}[0] ; np.add.accumulate({twin}, {axis}, out={t}) ; {x} += {y} ; {x} *= {y}
    """),
    "for i in range({count}):\n    {x}[..., 1:-1] = {x}[..., 2:] + {x}[..., :-2]",
    "for i in range(1, min(len({x}), 4)):\n    {x}[i] += {x}[i - 1]",
    "for i in range({count}):\n    {t} += {y}\n    {t} *= 2",
    "for row in {x}[:3]:\n    row -= {number}",
]
_LOOPS = [
    f"for i in {head}:\n    {body}".replace(" , ", "\n    ")
    for head in ["range({trips})", "range({trips})", "range(1, {trips} + 1)", "range(2 * {trips}, 0, -2)"]
    for body in _split("""
        {t} += {y} ; {t} -= {y} , {t} //= 2 ; {t} += i ; {t} = {y} + i % 3 ; {t}[{mask}] += {number}
        {occupied}[i % len({x})] += {x}[i // 7 % len({x})] ; {x}[i:] += {number} ; {x}[..., :i] -= i
        old = {x}.copy() , {x}[..., 1:] = old[..., :-1] , {x}[..., :1] = old[..., -1:] ; {t}[{rows}] += i
        if i % {count} == 0: {t} += {y} ; if i > {count}: {t} -= {y} ; {x}[...] = np.roll({x}, {shift}, {axis})
        {t} += i**2 % 7 ; {t} -= (-1) ** i ; {t} += i * i // (i % 3 + 1) ; {t} += abs(i - 9) ; {t} += min(i, 5) << 1
        {t} = {y} / (i - 4) ; {t} //= i - 6 ; {t} += 2 ** (i % 4) ; {t} = {y} * (i / 8) ; {t} += (i > 3) - (i & 2)
        for j in range(17): {t} += i - j ; {t} = np.where({mask}, {y}, i) ; {x}[1:] = {x}[:-1]
    """)
]
_RECURRENCES = [
    f"{{p}}, {{q}} = {{x}}, {{twin}}\nfor i in range({{trips}}):\n    {body}".replace(" , ", "\n    ")
    for body in _split("""
        {p} = {p} + {y} ; {q} = {p} , {p} = {p} - i ; {p}, {q} = {q}, {p} ; {p}, {q} = {q}, {p} - {q}
        {q} = {p}[...] , {p} = {p} + 1 ; {p} = {p}.copy() , {p} += {y} ; {p} = {p}[::-1] , {q} = {q} + {p}
        {p} = {p} + 1 , {q} = {p} ; {q}[...] = {p} + {y} , {p}, {q} = {q}, {p} ; {p} = np.roll({p}, 1) - {q}
    """)
]
"""`{p}` and `{q}` become variables."""

_WITH_OPTIONS = _split("""
    np.fft.rfft({x}.real, {option}) ; np.resize({x}, {option}) ; np.ones_like(np.fft.fft({x}, {option}))
    np.vander({x}.ravel()[:9], {option}) ; np.linalg.matrix_power(np.eye(2, dtype=int), {option}) ; np.eye({option})
    np.tile({x}, {option}) ; np.roll({x}, {option}) ; np.repeat({x}, {option}, {axis}) ; np.diff({x}, {option})
    np.pad({x}, {option}) ; {x}[: {option}] ; np.tril({x}[:1000], {option}) ; np.argsort({x}, {option} - 2, stable=True)
    np.zeros_like(np.median({x}, {option} - 2)) ; np.any({x}, {option} - 2) ; np.arange(0, {option}, {scalar})
""")
_OFTEN_REJECTED = _split("""
    np.add({x}, {y}, casting={casting}) ; np.less({x}, {scalar}, casting={casting})
    {x}.astype('c16', casting={casting})
    np.concatenate([{x}, {twin}], dtype={dtype}, casting={casting}) ; np.add({x}, {y}, out={x} + {y}, dtype={dtype})
    np.concatenate([{x}], out={x}.copy(), dtype={x}.dtype) ; np.stack([{x}], out={x}[None].copy(), dtype={x}.dtype)
    {x}.any({shift}) ; {x}.argmax({axes}) ; {x}.cumsum({axes}) ; {x}.reshape({shift}, -1) ; {x}.squeeze({axis})
    {x}.transpose({axes}) ; np.swapaxes({x}, {shift}, 0) ; np.repeat({x}, {shift}) ; np.pad({x}, {shift})
    np.split({x}, {count})[0] ; {x}[{scalar}] ; np.diff({x}, {shift}) ; np.zeros({shift}) ; {x}.copy({mode})
    np.array({x}, {dtype}, copy=False) ; np.any({x}, keepdims={scalar}) ; np.take({x}, {scalar}) ; np.flip({x}, {shift})
    np.broadcast_to({x}, ({count}, {count})) ; np.tile({x}, {shift}) ; np.expand_dims({x}, {shift})
    {x}.T.view({dtype})
""")

FAMILIES = [
    Family(16, rules.exact, _EXACT_UFUNCS),
    Family(6, rules.multiplied, _split("{x} * {y} ; {y} * {x} ; {x} ** 2 ; np.square({x})")),
    Family(4, rules.exact_if_real, _split("{x} / {y} ; {y} / {x} ; abs({x}) ; np.sqrt({x}) ; np.sign({x})")),
    Family(3, rules.real, _split("{x} * {y} + {twin} ; ({x} - {y}) * {scalar} ; np.isclose({x}, {y})")),
    Family(1, rules.real, _split("{x}[2:] - 2 * {x}[1:-1] + {x}[:-2] ; np.polyval([2, -1, 3], {x})")),
    Family(1, rules.real, _split("np.outer({x}, {vector}) ; np.gradient({x}, axis={axis}) ; np.round({x}, 1)")),
    Family(3, rules.ordering, _each("np.$({x}, {y})", "maximum minimum fmax fmin")),
    Family(1, rules.ordering, _split("np.clip({x}, {y}, 2) ; {x}.clip(0, {y}) ; np.maximum.accumulate({x}, {axis})")),
    Family(0.5, rules.sign_bit, _split("np.copysign({x}, {y}) ; np.signbit({x})")),
    Family(4, rules.cast, _split("{x}.astype({dtype}) ; np.asarray({x}, {dtype})")),
    Family(2, rules.rounded, _each("np.$({x})", "exp log sin cos tanh sinh cosh arctan arcsinh cbrt angle")),
    Family(1, rules.real_rounded, _each("np.$({x})", "expm1 log1p exp2 log2 log10 tan arcsin arccos arctanh")),
    Family(1, rules.real_rounded, _split("{x} ** {y} ; {x} ** 3 ; np.hypot({x}, {y}) ; np.float_power({x}, {y})")),
    Family(13, rules.exact, _VIEWS),
    Family(3, rules.exact, ["{chain}"]),
    Family(3, rules.exact, _WITH_OPTIONS, is_unusual=True),
    Family(4, rules.unconverted, _OFTEN_REJECTED, is_unusual=True),
    Family(2, rules.real, _split("{x} * {extreme} ; {x} + {extreme} ; {extreme} / {x} ; {x} / {extreme}")),
    Family(9, rules.exact, _MOVES),
    Family(4, rules.exact, _GATHERS),
    Family(2, rules.exact, _CREATIONS),
    Family(6, rules.summed, _split("{x}.sum({reduction}) ; np.sum({x}, {reduction}) ; np.nansum({x}, {reduction})")),
    Family(1, rules.summed, _split("{x}[{mask}].sum() ; {x}.sum({axes}, where={mask}) ; np.trace({x}, {shift})")),
    Family(3, rules.ordering, _each("np.$({x}, {reduction})", "max min max min ptp fmax.reduce")),
    Family(1, rules.ordering, _split("{x} - {x}.max({axis}, keepdims=True) ; np.sort({x}, {axis})")),
    Family(2, rules.exact, _each("np.$({x}, {reduction})", "any all count_nonzero bitwise_xor.reduce")),
    Family(2, rules.exact, [*_each("{x}.$({axis})", "argmax argmin"), "{x}.argmax()", "{x}.argmin(keepdims=True)"]),
    Family(2, rules.exact, _split("{x}.cumsum({axis}) ; np.cumsum({x}) ; np.subtract.accumulate({x}, {axis})")),
    Family(0.5, rules.real, ["np.cumprod({x}, {axis})"]),
    Family(1, rules.product, ["{x}.prod({reduction})"]),
    Family(1, rules.averaged, _split("{x}.mean({reduction}) ; np.nanmean({x}, {reduction}) ; {x}[{mask}].mean()")),
    Family(1, rules.positive_sum, [*_each("np.$({x}, {reduction})", "var std"), "np.linalg.norm({x}, axis={axis})"]),
    Family(0.5, rules.normalised, ["np.exp({x}) / np.exp({x}).sum(-1, keepdims=True)"]),
    Family(3, rules.contracted, _split("{x} @ {matrix} ; {x} @ {matrix} ; np.dot({x}, {matrix}) ; {x} @ {x}.mT")),
    Family(1, rules.contracted, _split("({x} * {twin}).sum({reduction}) ; np.vecdot({x}, {twin}) ; {x}.mT @ {twin}")),
    Family(1, rules.contracted, _split("np.einsum('...i,...i', {x}, {twin}) ; np.convolve({x}.ravel(), {vector})")),
    Family(8, rules.cast, _STORES, writes=True),
    Family(10, rules.real, _UPDATES, writes=True),
    Family(2, rules.looped, _LOOPS, writes=True),
    Family(1.5, rules.looped, _RECURRENCES, writes=True),
    Family(1, rules.exact, _each("{t} $= {y}", "+ -"), writes=True),
    Family(1.5, rules.exact, _each("np.$.at({t}, {rows}, {number})", "add add subtract"), writes=True),
]
