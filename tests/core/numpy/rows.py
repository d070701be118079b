"""Calls of NumPy's functions and methods, as rows of the table. ``row.py`` explains the names."""

import numpy as np
import scipy.special

from core.numpy.row import rows


def changed(array, write):
    copy = array.copy()
    write(copy)
    return copy


def fill_ends(line, widths, axis, options):
    line[: widths[0]] = options["factor"] * line[widths[0]]
    line[-widths[1] :] = line.sum()


METHODS = [
    *("linear", "lower", "higher", "nearest", "midpoint", "hazen", "weibull", "inverted_cdf"),
    *("averaged_inverted_cdf", "closest_observation", "interpolated_inverted_cdf"),
    *("median_unbiased", "normal_unbiased"),
]
_BUILDING = """
dnp.array([s, 2 * s, 1]), dnp.array([[s, 0], [v[1], 1.5]], np.float32).dtype.itemsize
dnp.array(x, ndmin=3), dnp.asarray([v, 2 * v]), dnp.asanyarray(x), dnp.ascontiguousarray(x.T)
np.copy(x), x.copy(), x.flatten(), x.flatten("F"), np.astype(x, float), x.astype(int)
dnp.full((2, 3), s), dnp.full((2, 4), v), np.full_like(x, s), np.full_like(x, 2, int, shape=2)
np.zeros_like(x, float, "F", False, (2, 1)), dnp.full(2, s, float, "F"), np.copy(x, "F", True)
dnp.array(x, float, copy=None, order="F", subok=True), dnp.asarray(x, None, "C", copy=True)
dnp.asfortranarray(x, float), dnp.asarray_chkfinite(x, float, "C"), dnp.from_dlpack(x + 0)
dnp.require(x, float, "CW"), dnp.require(s), dnp.fromiter((a * a for a in v), float, 1)
x.astype(float, "C", "safe", False, False), np.can_cast(x, int), np.common_type(x)(1).itemsize
np.zeros_like(x), np.ones_like(v, bool), np.empty_like(t).shape, np.imag(x), x.imag
np.linspace(s, 2, 5), np.linspace(0, v, 3, endpoint=False), np.linspace(s, 3, 1)
np.concatenate([x, C, v[None]]), np.concatenate([x, t[0]], -1), np.concatenate([x, s, 1.0], None)
np.linspace(s, v, 4, retstep=True, axis=-1), np.linspace(s, 9, 4, dtype=int), np.linspace(s, 1, 0)
np.logspace(s, v, 3), np.logspace(0, s, 4, False, 2 + w * w, float, -1)
np.logspace(0, 1, 2, base=s)
np.geomspace(s * s, 1 + v * v, 4), np.geomspace(-s * s, -5, 3, False, float, -1)
dnp.r_[0, v, s, 1:3], dnp.r_["1,2", v, w], dnp.r_[x, y], dnp.c_[u, x], dnp.c_[s, 2]
np.concatenate([x, C], dtype=int, casting="unsafe"), np.vstack([x, y], dtype=float, casting="safe")
np.concatenate(t), np.concatenate([x, MASK], 1), np.concatenate([x[:0], x], dtype=float)
np.stack([x, C], axis), np.stack([s, 1]), np.stack(x, axis=-1), np.dstack([x, C]), np.dstack([v, v])
np.hstack([v, s, [1, 2]]), np.hstack([x, C]), np.vstack([x, v]), np.column_stack([v, x.T])
np.append(v, s), np.append(x, [v], 0), np.append(x, []), np.delete(x, 1, 1), np.delete(v, [0, -1])
np.insert(v, 1, s), np.insert(x, [0, 2], v, 0), np.block([[x, C], [v, 1, x[0, 1:]]]), np.block(s)
np.meshgrid(v, x[0, :2]), np.meshgrid(v, [1.0, 2], s, indexing="ij")
np.meshgrid(v, v, sparse=True), np.meshgrid(u, v, copy=False), np.resize(x, (2, 7)), np.resize(s, 2)
np.choose(MASK, [x, v]), np.choose(whole(x), [s, v, 2], mode="wrap"), np.diagflat(x, 1)
np.choose(whole(v), x, mode="clip")
np.take(x, [5, -1, 5]), x.take([[0], [2]], 1), np.take(v, 2), np.take(v, [True, False]), v.take([])
np.take(v, [-7, 9], mode="wrap"), np.take(v, [-7, 9], mode="clip"), dnp.take(C, np.argmax(v), 1)
np.take_along_axis(x, np.argsort(C, 0), 0), np.take_along_axis(t, np.array([[[1]]]), 2)
np.repeat(x, 2), x.repeat(3, 0), np.repeat(v, [1, 0, 2, 1]), np.repeat(s, 2), np.repeat(v, 0)
np.tile(v, 2), np.tile(x, (2, 1, 2)), np.tile(t, 2), np.tile(s, (2, 0))
np.roll(x, 5), np.roll(x, -1, 0), np.roll(t, (1, 2), (0, 2)), np.roll(x, (1, 2), 1), np.roll(s, 1)
np.pad(x, 1), np.pad(v, (2, 0), constant_values=s), np.pad(x, (1, 2), constant_values=(3, 4))
[np.pad(x, ((0, 4), (2, 1)), mode) for mode in ("edge", "reflect", "symmetric", "wrap")]
[np.pad(x, (2, 1), mode) for mode in ("mean", "median", "linear_ramp")], np.pad(v, 1, "maximum")
np.pad(v, 2, "minimum", stat_length=2), np.pad(x, 1, "mean", stat_length=((1, 2), (3, 9)))
np.pad(x, ((0, 2), (3, 1)), "linear_ramp", end_values=(2, 1)), np.pad(x, 1, "empty")[1:-1, 1:-1]
np.pad(v, 2, "linear_ramp", end_values=s), np.pad(x, (1, 2), fill_ends, factor=3)
np.tril(x), np.triu(t, 1), np.tril(v, -1), np.diag(v), np.diag(v, -2), np.diag(x, 1), np.diag(v[:0])
"""
_VIEWS = """
x.reshape(2, -1), np.reshape(t, (4, 6), order="F"), x.T.reshape(12)
x.flatten("f"), x.reshape(-1, order=None), x.copy("c"), np.sin(x, order="k")
s.reshape(1, 1), v[:1].reshape(())
np.ravel(t), x.T.ravel(), x.ravel("F"), np.ravel(s), x.flat[::5], x.flat[7], list(x.flat)
x.T, t.mT, np.transpose(t, (1, -1, 0)), t.transpose(2, 0, 1), t.transpose(), s.T, v.T
np.swapaxes(t, 0, -1), t.swapaxes(1, 1), np.matrix_transpose(x), np.moveaxis(t, (0, 1), (-1, 0))
np.squeeze(x[None, :1]), x[:, None].squeeze(1), np.expand_dims(x, (0, -1)), np.expand_dims(s, 0)
np.atleast_1d(s, v), np.atleast_2d(v), np.atleast_3d(s, v, x, t)
np.flip(t), np.flip(t, axes), np.flipud(x), np.fliplr(x), np.flip(s)
[np.rot90(x, k) for k in range(-1, 3)], np.rot90(t, 1, (2, 1))
np.broadcast_to(v, (2, 3, 4)), np.broadcast_arrays(v, x[:, :1], 2.0)
np.lib.stride_tricks.sliding_window_view(x, (2, 3))
np.lib.stride_tricks.sliding_window_view(t, 2, 1)
[np.diagonal(x, k) for k in (-4, -1, 0, 2, 5)], t.diagonal(0, 2, 0)
np.split(x, 2, 1), np.split(v, [1, 3, 9]), np.array_split(v, 3), np.hsplit(x, [1]), np.vsplit(x, 3)
np.dsplit(t, [1]), np.rollaxis(t, axis), np.rollaxis(t, 0, axis), np.reshape(x, -1, copy=True)
np.unstack(t, axis=axis), list(x), np.real(x), x.real, x.conj(), x.conjugate()
np.shape(x), np.ndim(t), np.size(t), np.size(t, 1), np.iscomplexobj(x), np.isrealobj(x), len(x)
x.ndim, x.size, x.itemsize, x.nbytes, np.result_type(x, 1).itemsize
dnp.isscalar(x.sum()), dnp.isscalar(v)
"""
_REDUCTIONS = """
np.sum(t, axes), t.sum(axes, keepdims=keep), np.sum(x, ()), np.sum(s), np.sum(x > 0), x[:0].sum(0)
np.sum(x, 1, where=MASK, initial=s), np.sum(x, where=v > 0), np.sum(x > 0, dtype=float)
np.prod(x), t.prod(axis), np.prod(t, axes, keepdims=keep), x[:0].prod(0)
np.prod(x, 0, where=MASK, initial=2)
np.max(t, axes, keepdims=keep), x.max(1, keepdims=True), np.amax(t, (0, 1)), np.max(x, 1, initial=s)
np.max(x > 0, 0)
np.min(t, axes), x.min(), np.amin(s), np.min(x, 0, where=MASK, initial=9), x[:0].min(0, initial=s)
np.max(x, 0, where=MASK, initial=9 + s), np.min(x, 1, where=False, initial=s)
np.ptp(x, 1), np.any(x > 1, 0), (x > 0).any(), np.all(x, keepdims=True), (x > -1).all(1)
np.any(x > 0, 1, where=~MASK), np.all(x > 0, 0, where=MASK), x[:0].all(), np.count_nonzero(x, 1)
np.mean(t, axes, keepdims=keep), x.mean(0), np.mean(x > 0), np.mean(x, 1, where=MASK, keepdims=True)
np.var(t, axes, ddof=1, keepdims=keep), x.var(), np.std(x, 1, keepdims=True)
x.std(ddof=1, where=MASK)
np.nansum(x + GAPS, 0), np.nanmean(x + GAPS, 1), np.nanmax(x + GAPS, 0), np.nanmin(x + GAPS)
np.nansum(x + GAPS, 1, float, None, keep, s, v > 0), np.nanprod(x + GAPS, 0), np.nancumsum(x + GAPS)
np.nancumprod(x + GAPS, 1), np.nanargmax(x + GAPS), np.nanargmin(x + GAPS, 1, keepdims=keep)
np.nanmax(x + GAPS, 1, initial=s, where=v > 0), np.nanmean(x + GAPS, where=MASK[0])
np.var(x, 1, correction=1), np.std(x, 0, mean=v[None] / 2)
np.nanvar(x + GAPS, mean=s, correction=1), np.sort_complex(v), np.roll(x, v.argmax(), (0, 1))
np.nanmedian(x + GAPS, 1), np.nanmedian(t + GAPS, axes, keepdims=keep), np.nanmedian(v)
np.nanquantile(x + GAPS, 0.3, 1), np.nanpercentile(t + GAPS, [10, 55], axes, keepdims=keep)
np.quantile(t, [0.1, 0.7], axes, keepdims=keep), np.quantile(v, 1 / (2.1 + s * s))
[np.quantile(x.clip(max=99), np.arange(9) / 8, 1, method=name) for name in METHODS]
[np.nanpercentile(x + GAPS, [0, 25, 50, 70, 100], 1, method=name) for name in METHODS]
np.quantile(x, [0.3, 1], 1, method="inverted_cdf", weights=v * v * MASK[0])
np.nanquantile(x + GAPS, 0.4, method="inverted_cdf", weights=C * C)
np.average(t, axes, returned=True, keepdims=keep), np.average(x, 1, v * v, True)
np.cov(x), np.cov(v, w), np.cov(x, y, False, True), np.cov(v), np.cov(x, ddof=0, dtype=float)
np.cov(np.hstack([x, C]), fweights=list(range(1, 2 * n + 1)))
np.cov(np.hstack([x, y]), aweights=np.append(v, w) ** 2, fweights=[2] * 2 * n)
np.corrcoef(x), np.corrcoef(v, w), np.corrcoef(x, y, rowvar=False)
np.cumulative_sum(t, axis=axis, include_initial=keep), np.cumulative_prod(v, include_initial=True)
np.nanvar(x + GAPS, 1, ddof=1), np.nanstd(x + GAPS, keepdims=True)
np.average(x), np.average(x, 1, v * v), np.average(C, weights=x * x), np.average(t, (2, 1), C.T**2)
np.median(x), np.median(t, axis), np.median(+t, axes, None, True, keep), np.median(s)
np.quantile(x, 0.3), np.quantile(t, [0, 0.4, 1], 1, keepdims=True), np.percentile(x, [25, 50], 0)
np.trace(x), t.trace(1, 1, 2), np.argmax(x), x.argmax(0), np.argmin(t, axis, keepdims=keep)
v.argmin()
np.sort(x), np.sort(t, axis), np.sort(x, None), np.argsort(x, 0), v.argsort(kind="stable")
np.sort(np.partition(v, 1)[:2]), np.argpartition(t, 0, axis).take(0, axis), np.partition(v, -1)[-1]
dnp.lexsort([v, v > 0]), np.lexsort((x, whole(y) % 2), 0), np.searchsorted(v, x, sorter=v.argsort())
np.digitize(x, np.sort(v)), np.digitize(x, [1, 0, -1], True), np.isin(x, x[0]), np.isin(s, [])
np.isin(whole(x), [1, 2, -3], False, True), np.array_equal(x, x), np.array_equal(x, v)
np.array_equal(x + GAPS, x + GAPS, True), np.array_equiv(v, [v, v]), np.array_equiv(x, t.T)
np.unravel_index(t.argmax(), t.shape), np.unravel_index(v.argsort(stable=True), (2, 3), "F")
np.diag_indices_from(q), np.tril_indices_from(x, 1), np.triu_indices_from(x)
np.bincount(list(range(n)), v), np.bincount(whole(v) % 3, w, 5), np.bincount(v > 0, minlength=2)
np.histogram(C, [-3, -0.5, 0, 0.1, 3], weights=x), np.histogram(x, 3), np.histogram_bin_edges(x, 2)
np.histogram(x, 4, (-2, 2), True, C * y)
np.histogram(x, coordinates(np.nan_to_num(v)) - 3, density=True)
np.histogram2d(v, w, 3), np.histogram2d(v, w, [-2, 0, 1], weights=v * v, density=True)
np.histogramdd(x.T, 3, weights=v), np.histogramdd([v, w], (2, [-3, 0, 3]), [(-3, 3), None])
np.cumsum(x), t.cumsum(axis), np.cumsum(x > 0, 0), np.cumprod(x), t.cumprod(axis), np.cumsum(s)
"""
_PRODUCTS = """
x @ v, v @ x.T, v @ v, t @ v, t @ x.T, x @ t.mT, v @ t.mT, np.matmul(t, t.mT)
C @ x.T, [1, 2, 3] @ x, np.outer(x, v)
np.dot(x, v), x.dot(C.T), np.dot(s, v), np.dot(x, t.mT), np.dot(x[:, :0], x.T[:0])
np.inner(x, t), np.inner(s, v), np.vdot(x, C), np.vecdot(t, v), np.vecdot(x, C, axis=0)
np.tensordot(t, x), np.tensordot(v, x, 0), np.tensordot(t, x, ([2, 1], [1, 0]))
np.matmul(x, v, dtype=float), np.cross(t[..., [0, 0, 1]].T, v[[1, 0, 2]], 0, 0, 1)
np.einsum("ij,j", x, v), np.einsum("ij,kj->ki", x, y), np.einsum("i,i", v, w)
np.einsum("i,j", u, v)
np.einsum("ii", q), np.einsum("kii->ik", b), np.einsum("ji", x), np.einsum("ijk->j", t)
np.einsum("...j,j->...", t, v), np.einsum("k...,k...->...", t, t), np.einsum("...,...", x, t[:, :1])
np.einsum("bij,bjk->bik", t, b), np.einsum("ij,ij->i", x, C), np.einsum(",ij", s, x[:1])
np.einsum("i,ij,jk,k", u, x, q, v), np.einsum("aij, jj, aB -> Bi", t, q, t[:, 0], optimize=True)
np.einsum(t, [0, ..., 27], v, [27], [..., 0]), np.einsum(x, [1, 0]), np.einsum("ij,jk", x[:, :1], q)
np.einsum("ij,jk,k", x, q, v, optimize=["einsum_path", (1, 2), (0, 1)])
np.einsum("ij,kj", x > 0, MASK)
np.einsum("i,i", whole(v), w, dtype=int, casting="unsafe", order="C")
np.kron(x, v), np.kron(s, v), np.cross(x[:, [0, 1, 2]], v[[3, 1, 0]])
"""
_SAMPLES = """
np.diff(x), np.diff(t, 2, axis), np.diff(v, 0), np.diff(v, 5), np.diff(x > 0)
np.diff(x, prepend=s), np.diff(x, axis=0, prepend=0, append=v[None])
np.gradient(v), np.gradient(x, s), np.gradient(t, 2, s, axis=(0, -1))
np.unwrap(4 * t, axis=axis), np.unwrap(x, 1.2, period=s * s + 1), np.unwrap(whole(x), period=4)
np.polyadd(u, v), np.polysub(s, v), np.polymul(u + 0.25, v + 0.25)
np.polyder(v), np.polyder(v, 2), np.poly(v)
np.polyint(v), np.polyint(v, 2, [1, 2]), np.polyint(v, 3, s), np.vander(v), np.vander(v, 3, True)
np.trapezoid(v), np.trapezoid(x, v), np.trapezoid(x, dx=s, axis=0), np.trapezoid(C, x)
np.searchsorted(np.sort(v), x), np.sort(v).searchsorted(v, "right"), np.searchsorted([0, 1], s)
np.searchsorted(np.sort(x + GAPS, None), x + GAPS), np.searchsorted(np.sort(v), x + GAPS, "right")
np.interp(x, [-1, 0, 0, 1], v), np.interp(C, np.sort(v), v * v, s, 2), np.interp(s, [1], [3])
np.polyval(v, x), np.polyval([1, 2], s), np.polyval(v, 2)
[np.convolve(a, v, mode) for a in (v[:2], t.ravel(), s) for mode in ("full", "same", "valid")]
[np.correlate(a, v, mode) for a in (v[:2], v[1:], t.ravel()) for mode in ("full", "same", "valid")]
np.convolve(t.ravel(), t.ravel()[:1:-1], "same"), np.convolve(t.ravel() > 1, t.ravel() > 0)
"""
_ELEMENTWISE = """
np.where(x > 0, x, v), np.where(MASK, 1, s), np.where(x, 2.0, 3), np.where(s > 0, s, 0)
np.select([x < -0.5, x < 0.5], [v, x * x], s), np.select([MASK], [x])
np.clip(x, -0.5, s), x.clip(0), np.clip(x, max=v), np.clip(C, v, None), np.clip(x, 1, -1)
np.round(x), np.around(x, 2), (100 * x).round(-1), round(s, 3), np.sinc(x)
np.sinc(1e-4 * v)
np.nan_to_num(x + GAPS), np.nan_to_num(np.where(MASK, x, np.inf), posinf=s, neginf=0)
np.isclose(x, C, atol=1), np.allclose(x, x), np.isclose(x + GAPS, x + GAPS, equal_nan=True)
x + v, 1 - x, C * x, 2 / x, x // 0.3, x % 0.3, x**2, x**-1, abs(x) ** 0.5, 2**x, -x, +x
x == None, x != "a", divmod(x, s), divmod(2, x), np.logaddexp.accumulate(v)
x < v, 0 >= x, x == x, C != x, ~(x > 0), (x > 0) & MASK, MASK | (x > 0), (x > 0) ^ True
np.add.reduce(x), np.multiply.reduce(x, 1), np.maximum.reduce(x, None), np.logaddexp.reduce(t, 1)
np.add.accumulate(x), np.maximum.accumulate(x, 1), np.minimum.accumulate(v)
np.subtract.reduce(t, axis), np.divide.reduce(x, 1, float, None, keep, s, MASK), np.fmax.reduce(x)
np.hypot.reduce(t, axes), np.logical_xor.reduce(x > 0), np.bitwise_and.reduce(whole(x), where=MASK)
np.fmin.reduce(x + GAPS, 1, initial=s, where=v > 0), np.logaddexp.reduce(x, initial=s, where=MASK)
np.subtract.accumulate(t, axis), np.multiply.accumulate(x), np.logical_or.accumulate(x > 0, 1)
np.add.reduceat(x, [0, 2, 1], 1), np.maximum.reduceat(t, [0, 1], axis)
np.divide.reduceat(v, [0, 2])
np.piecewise(x, [x < 0, x > 1], [np.sin, lambda z: z * s, 2]), np.piecewise(s, s > 0, [np.cos, s])
np.piecewise(x, [MASK], [lambda z, a, b: np.log(z * z) * a + b], s, b=2)
np.apply_along_axis(np.cumsum, axis, t), np.apply_along_axis(lambda z, a: z @ z * a, 0, x, s)
np.apply_along_axis(np.outer, 1, t, [1, 2]), np.apply_over_axes(np.sum, t, [0, axis])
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
changed(v, lambda y: np.multiply.at(y, [0, 2, 0, 0], s))
changed(x, lambda y: np.negative.at(y, [0, 0]))
changed(v, lambda y: np.maximum.at(y, whole(x) % n, x))
changed(v, lambda y: np.divide.at(y, [0, 0], s))
changed(v, lambda y: np.subtract.at(y, whole(w) % 2, w))
changed(v, lambda y: np.arctan2.at(y, whole(w) % 2, s))
changed(x, lambda y: np.put(y, [0, -1, 0], v)), changed(x, lambda y: y.put([40, 3], s, "wrap"))
changed(t, lambda y: np.put_along_axis(y, t.argmax(axis, keepdims=True), s, axis))
changed(x, lambda y: np.putmask(y, x > 0, u)), changed(x, lambda y: np.place(y, x > 0, u))
changed(np.tile(x, (4, 1)), lambda y: np.fill_diagonal(y, u, True))
changed(v, lambda y: y.partition(0))[0], changed(x + GAPS, lambda y: np.nan_to_num(y, False, s))
changed(q, lambda y: np.einsum("ii->i", y).__imul__(v))
changed(whole(x), lambda y: np.copyto(y, v, "unsafe"))
changed(x, lambda y: y.__setitem__((..., v > 0), s))
changed(t, lambda y: y.__setitem__((0, x > 0), 2))
changed(v, lambda y: y.__setitem__(v.argsort() < 2, w[:2])), np.modf(x, out=(y.copy(), None))
np.concatenate([x], 0, y.copy())
np.dot(x, v, u.copy()), np.cumsum(x, 0, None, y.copy()), np.hypot.reduce(x / 1, 0, None, v / 1)
np.add(x, v, whole(y), casting="unsafe"), np.einsum("ij->i", x, out=u.copy()), np.fix(v, w.copy())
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
np.right_shift(whole(x), 1), np.ldexp(x, whole(v)), np.frexp(x), np.nextafter(x, v), np.spacing(x)
np.add(x, v, dtype=float), np.add(whole(x), 1.5, dtype=int, casting="unsafe"), np.fix(3 * x)
np.sin(x, order="F", subok=False), np.multiply(x, 2, casting="safe"), np.sin(whole(x), dtype="f")
np.isposinf(x / 1), np.isneginf(x - np.inf), np.isreal(x), np.iscomplex(x + 1j * MASK)
np.angle(x + 1j * v), np.angle(x, deg=True), np.real_if_close(x), np.real(x * 1j), np.imag(x * 1j)
scipy.special.erf(x), scipy.special.erfc(x), scipy.special.expit(x)
scipy.special.gamma(abs(x) + 1), scipy.special.gammaln(abs(x) + 1)
"""
_SERIES = """
dnp.polynomial.polynomial.polyval(x, v), dnp.polynomial.polynomial.polyval(v, x, tensor=False)
dnp.polynomial.hermite_e.hermeval(2, v), dnp.polynomial.polynomial.polyvander(x, 3)
dnp.polynomial.chebyshev.chebvander(v, 3), dnp.polynomial.legendre.legvander(s, 4)
dnp.polynomial.hermite_e.hermevander(v, 0), dnp.polynomial.hermite_e.hermevander(v, 4)
"""
#: Their formulas are arranged otherwise than NumPy's.
_REARRANGED = """
[np.pad(x, (9, 7), mode, reflect_type="odd") for mode in ("reflect", "symmetric")], np.pad(x, 0)
np.gradient(x, coordinates(v), axis=1), np.gradient(t, s, axis=axis, edge_order=2)
np.gradient(x, coordinates(u), coordinates(v), edge_order=2), np.ediff1d(x, v, s), np.ediff1d(v)
dnp.polynomial.laguerre.lagvander(v, 3), dnp.polynomial.hermite.hermvander(v, 3)
np.interp(5 * x, v, w, period=3), np.interp(x, np.sort(v), v + 1j * w)
dnp.polynomial.chebyshev.chebval(v, t), dnp.polynomial.legendre.legval([1, 2], v)
dnp.polynomial.laguerre.lagval(s / 1, v), dnp.polynomial.hermite.hermval(x, [1, 2, 3, 4])
"""
_CALCULUS = """
dnp.polynomial.polynomial.polyder(t, 1, 2, axis), dnp.polynomial.chebyshev.chebder(v, 2)
dnp.polynomial.legendre.legder(v), dnp.polynomial.laguerre.lagder(x)
dnp.polynomial.hermite.hermder(s)
dnp.polynomial.hermite_e.hermeder(v), dnp.polynomial.polynomial.polyint(t, 2, [1, 2], 0.5, 3, axis)
dnp.polynomial.chebyshev.chebint(v), dnp.polynomial.legendre.legint(x, 1, 2, -1)
dnp.polynomial.laguerre.lagint(v), dnp.polynomial.hermite.hermint(v)
dnp.polynomial.hermite_e.hermeint(v)
"""
_FITS = """
dnp.polynomial.polynomial.polyfit(nodes(v), nodes(w), [2, 0])
dnp.polynomial.chebyshev.chebfit(nodes(v), nodes(w), 2, full=True, w=nodes(v))
dnp.polynomial.legendre.legfit(nodes(v), nodes(w), 2), dnp.polynomial.laguerre.lagfit(v, x.T, 0)
dnp.polynomial.hermite.hermfit(nodes(v), nodes(w), 1), dnp.polynomial.hermite_e.hermefit(v, w, 0)
np.polyfit(nodes(v), nodes(w), 2, cov=True)
np.polyfit(np.append(v, 3), np.vstack([x.T, u]), 1, 1e-5, w=np.append(w, 2), cov="unscaled")
"""
_VECTORIZED = """
dnp.vectorize(lambda a, b: a * b if a > 0 else b)(x, v), dnp.vectorize(divmod, [int, float])(x, 0.7)
dnp.vectorize(lambda a, b: a * b)([v, w], b=(s,)), dnp.vectorize(abs)([x, C])
dnp.vectorize(lambda a, p: p[0] * a + p[1], excluded={1})(x, (s, 2.0))
dnp.vectorize(lambda a, p: a if a > 0 else p[0], excluded=["p"])(x, p=v)
dnp.vectorize(lambda a, b: (a @ b, b.sum()), signature="(m,n),(n)->(m),()")(t, v)
"""
_BY_VALUE = """
x[x > 0], t[:, x > 0], np.compress(v > 0, x, 1), x.compress(v > 0), np.extract(x > 0, y)
np.unique(x), np.unique(np.stack([v, w, v]), True, True, True, 0)
np.unique_values(np.tile(v, 2)).sum()
np.unique_all(np.tile(v, 2)), np.unique_counts(x), np.unique_inverse(x), np.union1d(v, x)
np.intersect1d(x, x[0], return_indices=True), np.setdiff1d(x, x[0]), np.setxor1d(x, x[0])
np.trim_zeros(np.pad(v, 2)), np.trim_zeros(np.pad(v, 2), "b"), dnp.arange(s, 5.1, 0.7 + s * s)
np.nonzero(x > 0), np.flatnonzero(x > 0), np.argwhere(x > 0), np.where(x > 0), np.ix_(v > 0, [1])
np.ravel_multi_index((v.argsort(stable=True), 0), (n, 2)), np.bincount(whole(v) % 4, w)
np.histogram(x, "sturges")
len(np.array2string(x)), len(np.array_str(v)), len(np.array_repr(v))
np.piecewise(x, [x > 0], [lambda z: z - z.mean(), np.cumsum])
"""
if np.lib.NumpyVersion(np.__version__) >= "2.4.0":  # older ones are wrong at these edges
    _REDUCTIONS += """\
np.quantile(v, 1)
np.quantile(x, 0, 1, method="inverted_cdf", weights=v * v * MASK[0])
"""
    _ELEMENTWISE += "np.sinc(s - s), np.sinc(1e-4 * C[0] * v)\n"
if hasattr(np, "matvec"):
    _PRODUCTS += "np.matvec(t, v), np.matvec(b, t[:, 0]), np.vecmat(u, t), np.vecmat(x, q)"
if hasattr(np, "top_k"):
    _REDUCTIONS += """\
np.top_k(t, 1, axis=axis)[0], np.top_k(x, 2, axis=None, mode="smallest")[0], np.top_k(v, 0)
v[np.top_k(v, 2)[1]], np.argsort(whole(x), 0, descending=True, stable=True)
np.nan_to_num(np.sort(x + GAPS, descending=True)), np.partition(x, 0, descending=True)[:, 0]
np.minmax(t, axes, keepdims=keep), np.minmax(x, 0, initial=(s, -s), where=C > 0)
np.minmax(x, 0, (v.copy(), w.copy()))
"""
_NAMES = {"changed": changed, "fill_ends": fill_ends, "METHODS": METHODS, "scipy": scipy}
_NAMES["whole"] = lambda x: (9 * np.nan_to_num(np.real(x), posinf=1)).astype(int)
_NAMES["coordinates"] = lambda x: np.cumsum(1.5 + np.tanh(x / 1.0))
_NAMES["nodes"] = lambda x: np.append(x, [3, 4, 5])
_TABLES = (_UFUNCS, _BUILDING, _VIEWS, _REDUCTIONS, _PRODUCTS, _SAMPLES, _ELEMENTWISE, _WRITES)
ROWS = [
    *[row for table in (*_TABLES, _SERIES) for row in rows(table, names=_NAMES)],
    *rows(_REARRANGED, names=_NAMES),
    *rows(_CALCULUS, unusual=False),
    *rows("np.sort_complex(np.roots(np.append(v, 1)))", tolerance=1e4, unusual=False),
    *rows(_FITS, names=_NAMES, tolerance=1e4, unusual=False),
    *rows(_VECTORIZED, unusual=False),
    *rows(_BY_VALUE, names=_NAMES, static=False),
]
