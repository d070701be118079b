"""Calls of NumPy's functions and methods, as rows of the table. ``row.py`` explains the names."""

import scipy.special

from numpy_surface.row import rows


def changed(array, write):
    copy = array.copy()
    write(copy)
    return copy


_BUILDING = """
dnp.array([s, 2 * s, 1]), dnp.array([[s, 0], [v[1], 1.5]], np.float32).dtype.itemsize
dnp.array(x, ndmin=3), dnp.asarray([v, 2 * v]), dnp.asanyarray(x), dnp.ascontiguousarray(x.T)
np.copy(x), x.copy(), x.flatten(), x.flatten("F"), np.astype(x, float), x.astype(int)
dnp.full((2, 3), s), dnp.full((2, 4), v), np.full_like(x, s), np.full_like(x, 2, int, shape=2)
np.zeros_like(x), np.ones_like(v, bool), np.empty_like(t).shape, np.imag(x), x.imag
np.linspace(s, 2, 5), np.linspace(0, v, 3, endpoint=False), np.linspace(s, 3, 1)
np.concatenate([x, C, v[None]]), np.concatenate([x, t[0]], -1), np.concatenate([x, s, 1.0], None)
np.concatenate(t), np.concatenate([x, MASK], 1), np.concatenate([x[:0], x], dtype=float)
np.stack([x, C], 1), np.stack([s, 1]), np.stack(x, axis=-1), np.dstack([x, C]), np.dstack([v, v])
np.hstack([v, s, [1, 2]]), np.hstack([x, C]), np.vstack([x, v]), np.column_stack([v, x.T])
np.append(v, s), np.append(x, [v], 0), np.append(x, []), np.delete(x, 1, 1), np.delete(v, [0, -1])
np.insert(v, 1, s), np.insert(x, [0, 2], v, 0), np.block([[x, C], [v, 1, x[0, 1:]]]), np.block(s)
np.meshgrid(v, x[0, :2]), np.meshgrid(v, [1.0, 2], s, indexing="ij")
np.meshgrid(v, v, sparse=True)
np.take(x, [5, -1, 5]), x.take([[0], [2]], 1), np.take(v, 2), np.take(v, [True, False]), v.take([])
np.take(v, [-7, 9], mode="wrap"), np.take(v, [-7, 9], mode="clip"), dnp.take(C, np.argmax(v), 1)
np.take_along_axis(x, np.argsort(C, 0), 0), np.take_along_axis(t, np.array([[[1]]]), 2)
np.repeat(x, 2), x.repeat(3, 0), np.repeat(v, [1, 0, 2, 1]), np.repeat(s, 2), np.repeat(v, 0)
np.tile(v, 2), np.tile(x, (2, 1, 2)), np.tile(t, 2), np.tile(s, (2, 0))
np.roll(x, 5), np.roll(x, -1, 0), np.roll(t, (1, 2), (0, 2)), np.roll(x, (1, 2), 1), np.roll(s, 1)
np.pad(x, 1), np.pad(v, (2, 0), constant_values=s), np.pad(x, (1, 2), constant_values=(3, 4))
[np.pad(x, ((0, 4), (2, 1)), mode) for mode in ("edge", "reflect", "symmetric", "wrap")]
np.tril(x), np.triu(t, 1), np.tril(v, -1), np.diag(v), np.diag(v, -2), np.diag(x, 1), np.diag(v[:0])
"""
_VIEWS = """
x.reshape(2, -1), np.reshape(t, (4, 6), order="F"), x.T.reshape(12)
s.reshape(1, 1), v[:1].reshape(())
np.ravel(t), x.T.ravel(), x.ravel("F"), np.ravel(s), x.flat[::5], x.flat[7], list(x.flat)
x.T, t.mT, np.transpose(t, (1, -1, 0)), t.transpose(2, 0, 1), t.transpose(), s.T, v.T
np.swapaxes(t, 0, -1), t.swapaxes(1, 1), np.matrix_transpose(x), np.moveaxis(t, (0, 1), (-1, 0))
np.squeeze(x[None, :1]), x[:, None].squeeze(1), np.expand_dims(x, (0, -1)), np.expand_dims(s, 0)
np.atleast_1d(s, v), np.atleast_2d(v), np.atleast_3d(s, v, x, t)
np.flip(t), np.flip(t, (0, 2)), np.flipud(x), np.fliplr(x), np.flip(s)
[np.rot90(x, k) for k in range(-1, 3)], np.rot90(t, 1, (2, 1))
np.broadcast_to(v, (2, 3, 4)), np.broadcast_arrays(v, x[:, :1], 2.0)
np.lib.stride_tricks.sliding_window_view(x, (2, 3))
np.lib.stride_tricks.sliding_window_view(t, 2, 1)
[np.diagonal(x, k) for k in (-4, -1, 0, 2, 5)], t.diagonal(0, 2, 0)
np.split(x, 2, 1), np.split(v, [1, 3, 9]), np.array_split(v, 3), np.hsplit(x, [1]), np.vsplit(x, 3)
np.unstack(t, axis=1), list(x), np.real(x), x.real, x.conj(), x.conjugate()
np.shape(x), np.ndim(t), np.size(t), np.size(t, 1), np.iscomplexobj(x), np.isrealobj(x), len(x)
x.ndim, x.size, x.itemsize, x.nbytes, np.result_type(x, 1).itemsize
dnp.isscalar(x.sum()), dnp.isscalar(v)
"""
_REDUCTIONS = """
np.sum(t), t.sum((0, -1), keepdims=True), np.sum(x, ()), np.sum(s), np.sum(x > 0), x[:0].sum(0)
np.sum(x, 1, where=MASK, initial=s), np.sum(x, where=v > 0), np.sum(x > 0, dtype=float)
np.prod(x), t.prod(1), np.prod(t, (0, 2)), x[:0].prod(0), np.prod(x, 0, where=MASK, initial=2)
np.max(t), x.max(1, keepdims=True), np.amax(t, (0, 1)), np.max(x, 1, initial=s), np.max(x > 0, 0)
np.min(t, 0), x.min(), np.amin(s), np.min(x, 0, where=MASK, initial=9), x[:0].min(0, initial=s)
np.ptp(x, 1), np.any(x > 1, 0), (x > 0).any(), np.all(x, keepdims=True), (x > -1).all(1)
np.any(x > 0, 1, where=~MASK), np.all(x > 0, 0, where=MASK), x[:0].all(), np.count_nonzero(x, 1)
np.mean(t), x.mean(0), np.mean(x > 0), np.mean(x, 1, where=MASK, keepdims=True)
np.var(t, (0, 1), ddof=1), x.var(), np.std(x, 1, keepdims=True), x.std(ddof=1, where=MASK)
np.nansum(x + GAPS, 0), np.nanmean(x + GAPS, 1), np.nanmax(x + GAPS, 0), np.nanmin(x + GAPS)
np.nanvar(x + GAPS, 1, ddof=1), np.nanstd(x + GAPS, keepdims=True)
np.average(x), np.average(x, 1, v * v), np.average(C, weights=x * x), np.average(t, (2, 1), C.T**2)
np.median(x), np.median(t, 1), np.median(t, (0, 2), keepdims=True), np.median(s)
np.quantile(x, 0.3), np.quantile(t, [0, 0.4, 1], 1, keepdims=True), np.percentile(x, [25, 50], 0)
np.trace(x), t.trace(1, 1, 2), np.argmax(x), x.argmax(0), np.argmin(t, keepdims=True), v.argmin()
np.sort(x), np.sort(t, 0), np.sort(x, None), np.argsort(x, 0), v.argsort(kind="stable")
np.cumsum(x), t.cumsum(1), np.cumsum(x > 0, 0), np.cumprod(x), t.cumprod(-2), np.cumsum(s)
np.linalg.norm(t), np.linalg.norm(x, "fro"), np.linalg.norm(x, axis=0), dnp.linalg.norm([s, 1])
[np.linalg.norm(x, p, 1, True) for p in (0, 1, 2, 3, -1, np.inf, -np.inf)]
[np.linalg.norm(t, p, (2, 1)) for p in (1, -1, np.inf, -np.inf)]
"""
_PRODUCTS = """
x @ v, v @ x.T, v @ v, t @ v, t @ x.T, x @ t.mT, v @ t.mT, np.matmul(t, t.mT)
C @ x.T, [1, 2, 3] @ x, np.outer(x, v)
np.dot(x, v), x.dot(C.T), np.dot(s, v), np.dot(x, t.mT), np.dot(x[:, :0], x.T[:0])
np.inner(x, t), np.inner(s, v), np.vdot(x, C), np.vecdot(t, v), np.vecdot(x, C, axis=0)
np.tensordot(t, x), np.tensordot(v, x, 0), np.tensordot(t, x, ([2, 1], [1, 0]))
np.kron(x, v), np.kron(s, v), np.cross(x[:, [0, 1, 2]], v[[3, 1, 0]])
"""
_SAMPLES = """
np.diff(x), np.diff(t, 2, 1), np.diff(v, 0), np.diff(v, 5), np.diff(x > 0)
np.diff(x, prepend=s), np.diff(x, axis=0, prepend=0, append=v[None])
np.gradient(v), np.gradient(x, s), np.gradient(t, 2, s, axis=(0, -1))
np.trapezoid(v), np.trapezoid(x, v), np.trapezoid(x, dx=s, axis=0), np.trapezoid(C, x)
np.searchsorted(np.sort(v), x), np.sort(v).searchsorted(v, "right"), np.searchsorted([0, 1], s)
np.searchsorted(np.sort(x + GAPS, None), x + GAPS), np.searchsorted(np.sort(v), x + GAPS, "right")
np.interp(x, [-1, 0, 0, 1], v), np.interp(C, np.sort(v), v * v, s, 2), np.interp(s, [1], [3])
np.polyval(v, x), np.polyval([1, 2], s), np.polyval(v, 2)
[np.convolve(a, v, mode) for a in (v[:2], t.ravel(), s) for mode in ("full", "same", "valid")]
[np.correlate(a, v, mode) for a in (v[:2], v[1:], t.ravel()) for mode in ("full", "same", "valid")]
"""
_ELEMENTWISE = """
np.where(x > 0, x, v), np.where(MASK, 1, s), np.where(x, 2.0, 3), np.where(s > 0, s, 0)
np.select([x < -0.5, x < 0.5], [v, x * x], s), np.select([MASK], [x])
np.clip(x, -0.5, s), x.clip(0), np.clip(x, max=v), np.clip(C, v, None), np.clip(x, 1, -1)
np.round(x), np.around(x, 2), (100 * x).round(-1), round(s, 3), np.sinc(x)
np.sinc(s - s), np.sinc(1e-4 * C[0] * v)
np.nan_to_num(x + GAPS), np.nan_to_num(np.where(MASK, x, np.inf), posinf=s, neginf=0)
np.isclose(x, C, atol=1), np.allclose(x, x), np.isclose(x + GAPS, x + GAPS, equal_nan=True)
x + v, 1 - x, C * x, 2 / x, x // 0.3, x % 0.3, x**2, x**-1, abs(x) ** 0.5, 2**x, -x, +x
x == None, x != "a", divmod(x, s), divmod(2, x), np.logaddexp.accumulate(v)
x < v, 0 >= x, x == x, C != x, ~(x > 0), (x > 0) & MASK, MASK | (x > 0), (x > 0) ^ True
np.add.reduce(x), np.multiply.reduce(x, 1), np.maximum.reduce(x, None), np.logaddexp.reduce(t, 1)
np.add.accumulate(x), np.maximum.accumulate(x, 1), np.minimum.accumulate(v)
np.subtract.outer(x, v), np.multiply.outer([1, 2], s), np.add(x > 0, MASK, dtype=float)
"""
_WRITES = """
np.divide(x, MASK * v, out=np.zeros_like(x), where=MASK), np.sqrt(x, out=x.copy(), where=x > 0)
np.add(x, 1, out=np.zeros_like(t)), np.matmul(x, x.T, out=dnp.zeros((3, 3)))
np.sum(x, 0, out=v.copy()), np.clip(x, 0, 1, out=x.copy()), np.dot(x, v, out=x[:, 0].copy())
changed(v, lambda y: np.add.at(y, [0, 0, 2], x[:, 0]))
changed(x, lambda y: np.subtract.at(y, MASK, s))
changed(x, lambda y: np.add.at(y, (slice(None), [1, 1]), v[:2]))
changed(x, lambda y: np.copyto(y, v, where=MASK)), changed(x, lambda y: np.copyto(y[0], 2))
changed(x, lambda y: np.fill_diagonal(y, s)), changed(x, lambda y: np.fill_diagonal(y.T, v[[0]]))
changed(x, lambda y: y[1].fill(s)), changed(x, lambda y: y[1:].sort(0))
changed(x, lambda y: y.T.flat.__setitem__(slice(None, None, 4), s))
"""
_UFUNCS = """
np.add(x, v), np.subtract(x, v), np.multiply(x, v), np.divide(x, v), np.negative(x), np.positive(x)
np.floor_divide(x, v), np.remainder(x, v), np.fmod(x, v), np.divmod(x, v), np.modf(3 * x)
np.reciprocal(x), np.conjugate(x), np.absolute(x), np.fabs(x), np.sign(x), np.copysign(x, v)
np.square(x), np.sqrt(abs(x)), np.cbrt(x), np.power(abs(x), v), np.float_power(abs(x), v)
np.exp(x), np.exp2(x), np.expm1(x), np.logaddexp(x, v), np.logaddexp2(x, v), np.hypot(x, v)
np.log(abs(x)), np.log2(abs(x)), np.log10(abs(x)), np.log1p(abs(x)), np.heaviside(x, v)
np.sin(x), np.cos(x), np.tan(x / 3), np.sinh(x), np.cosh(x), np.tanh(x), np.arctan2(x, v)
np.arcsin(x / 5), np.arccos(x / 5), np.arctan(x), np.arcsinh(x), np.arccosh(2 + abs(x))
np.arctanh(x / 5), np.deg2rad(x), np.radians(x), np.rad2deg(x), np.degrees(x)
np.floor(x), np.ceil(x), np.trunc(x), np.rint(x), np.signbit(x), np.isnan(x + GAPS), np.isinf(x)
np.maximum(x, v), np.minimum(x, v), np.fmax(x + GAPS, v), np.fmin(v, x + GAPS), np.isfinite(x)
np.equal(x, x[0]), np.not_equal(x, x[0]), np.less(x, v), np.less_equal(x, v), np.greater(x, v)
np.greater_equal(x, v), np.logical_and(x, MASK), np.logical_or(x > 0, MASK), np.logical_not(x)
np.logical_xor(x > 0, v), np.bitwise_and(whole(x), 6), np.bitwise_or(whole(x), whole(v))
np.bitwise_xor(whole(x), 5), np.invert(whole(x)), np.left_shift(whole(x), 2)
np.right_shift(whole(x), 1)
scipy.special.erf(x), scipy.special.erfc(x), scipy.special.expit(x)
scipy.special.gamma(abs(x) + 1), scipy.special.gammaln(abs(x) + 1)
"""
_TABLES = (_UFUNCS, _BUILDING, _VIEWS, _REDUCTIONS, _PRODUCTS, _SAMPLES, _ELEMENTWISE, _WRITES)
_NAMES = {"scipy": scipy, "changed": changed, "whole": lambda x: (9 * x).astype(int)}
ROWS = [row for table in _TABLES for row in rows(table, names=_NAMES)]
