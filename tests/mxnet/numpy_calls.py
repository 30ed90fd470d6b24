"""Calls of ``mx.np`` and ``mx.npx``. The arrays ``a``, ``b`` and ``c`` are described as ``test_numpy.drawn`` reads."""

CALLS = []
RUN_IN_PYTHON_BY_MXNET = ("resize", "unravel_index")  # so it cannot load them
NOT_HYBRIDIZED_BY_MXNET = ("delete", "insert", "copysign(0.5", "copysign(a, 0.5")


def values(expressions, *descriptions):
    """Calls for which MXNet has no gradient, or a wrong one."""
    calls(expressions, *descriptions, gradients=False)


def calls(expressions, *descriptions, gradients=True):
    """Each of the expressions, which semicolons or lines separate, with each description of its arrays."""
    listed = [each.strip() for each in expressions.replace("\n", ";").split(";") if each.strip()]
    CALLS.extend((expression, arrays, gradients) for expression in listed for arrays in descriptions)


def each(form, names):
    return ";".join(form.format(name) for name in names.split())


calls(
    each(
        "np.{}(a)",
        """abs arccos arcsin arcsinh arctan arctanh cbrt cos cosh degrees exp expm1 log log10 log1p log2
    negative radians reciprocal sign sin sinh sqrt square tan tanh fabs copy""",
    )
    + ";np.arccosh(a + 1); -a; np.clip(a, 0.4, 0.7); np.clip(a, None, 0.5); np.nan_to_num(a); a.astype('float64')"
    + ";"
    + each("npx.{}(a)", "relu sigmoid erf gammaln"),
    *("f4:2,3", "f8:", "f2:2,0"),
)
values(
    each("np.{}(3 * a)", "ceil floor fix rint trunc isnan isinf isfinite isposinf isneginf logical_not"),
    *("f4:2,3", "f2:"),
)
calls("np.bitwise_not(a); np.abs(a); np.sign(a); np.square(a); a + 1; a * 2; a % 2; a / 2", "i4:2,3")
BINARY = "add subtract multiply true_divide mod power maximum minimum hypot arctan2 copysign ldexp"
calls(each("np.{}(a, b)", BINARY), "f4:2,3 f4:3", "f8: f8:2,1", "f4:0,3 f4:1,3")
for form in ("np.{}(a, 0.5)", "np.{}(0.5, a)"):
    calls(each(form, BINARY.replace("arctan2 copysign", "")), "f4:2,3", "f2:")
    values(each(form, "arctan2 copysign"), "f4:2,3", "f2:")
values("a + b; a * b; a - b", "f4:2,3 f8:3", "f2:3 f4:3", "f4:3 i4:3", "i4:3 i4:3")
values("a / (b + 1)", "f4:3 i4:3", "i4:3 i4:3")
values("a * b; a + b", "f4:3 bool:3", "f2:3 i8:3", "i4:3 i8:3")
values("a < b; a >= b; a == b; a != 0.5; 0.5 > a; a <= 1", "f4:2,3 f4:3", "i4: i4:2")
values(each("np.{}(a, b)", "lcm bitwise_and bitwise_or bitwise_xor") + ";np.lcm(a, 4)", "i4:2,3 i4:3")

REDUCTIONS = "sum prod max min mean"
calls(each("np.{}(a)", REDUCTIONS) + ";" + each("a.{}(axis=-1, keepdims=True)", REDUCTIONS), "f4:2,3", "f2:4", "f8:2,2")
calls("np.sum(a, (0, 2)); np.mean(a, axis=(0, 2)); a.sum(()); np.cumsum(a); np.cumsum(a, 1); np.trace(a)", "f4:2,3,2")
calls("np.sum(a); np.sum(a, 1); np.cumsum(a, 0)", "f4:2,0")
calls("np.sum(a); np.mean(a); a.max(); np.cumsum(a)", "f4:")
values("np.sum(a, dtype='float64'); np.mean(a, 0, dtype='float16'); np.cumsum(a, dtype='float64')", "f4:2,3")
values("np.sum(a); np.mean(a); np.prod(a, 0); np.cumsum(a); np.max(a)", "i8:2,3")
values("np.sum(a); np.mean(a); np.all(a); np.any(a, 0); np.all(a, 1, keepdims=True)", "bool:2,3")
values(
    """np.std(a); np.var(a, 1, ddof=1); a.std(0, keepdims=True); np.argmax(a); np.argmin(a, 1); a.argmax(axis=0)
    np.sort(a); np.sort(a, None); np.argsort(a, 0); np.quantile(a, 0.3); np.percentile(a, 30, axis=1, keepdims=True)
    np.quantile(a, 0.3, interpolation='nearest'); npx.nonzero(a > 0.5); np.unique(a); np.around(a, 1)
    np.where(a > 0.5, 1, 2); np.broadcast_to(2.0, (3, 4)) + a; a.clip(max=0.5)""",
    *("f4:3,4", "f8:3,4"),
)
values("np.quantile(a, b, axis=0); np.percentile(a, b)", "f4:3,4 f4:2")
values("np.unique(a, True, True, True); np.unique(a, axis=0); np.bincount(a.reshape(-1), minlength=5)", "i8:4,2")
values("np.bincount(a, b)", "i4:5 f4:5")
calls("np.average(a, 1, b); np.average(a, 1, b, returned=True)[0]; np.average(a) + b", "f4:2,3 f4:3")

calls(
    """a.T; a.transpose(1, 0, 2); np.transpose(a, (2, 0, 1)); a.reshape(6, -1); np.reshape(a, (4, 6)); a.flatten()
    np.ravel(a); np.swapaxes(a, 0, 2); np.moveaxis(a, 0, -1); np.moveaxis(a, [0, 1], [2, 0]); np.expand_dims(a, -1)
    np.squeeze(np.expand_dims(a, 1)); np.flip(a, 1); np.flip(a); np.fliplr(a); np.flipud(a); np.roll(a, 2)
    np.roll(a, (1, -1), (0, 2)); np.rot90(a, 2); np.tile(a, 2); np.tile(a, (2, 1, 1, 2))
    np.repeat(a, 2); a.repeat(2, 1); np.broadcast_to(a, (2, 2, 3, 4)); np.tril(a, 1); np.diagonal(a, 1, 1, 2)
    np.diff(a); np.diff(a, 2, 1); np.ediff1d(a); np.ediff1d(a, 1.0, 2.0); np.split(a, 2, 2); np.split(a, [1], 1)
    np.array_split(a, 3, 2); np.hsplit(a, [1, 2]); np.vsplit(a, 2); np.dsplit(a, 2); a[1]; a[:, 1:]; a[0, 1:, ::2]
    a[-1, -1, -1]; npx.reshape(a, (-2, -5)); npx.reshape(a, (-1, -2), True)
    npx.batch_flatten(a); npx.slice(a, (0, 1), (2, 3)); npx.softmax(a); npx.log_softmax(a, axis=1); np.diagflat(a)""",
    "f4:2,3,4",
)
calls("a.T; a.reshape(1, 1); np.expand_dims(a, 0); np.tile(a, 2); np.repeat(a, 2); np.roll(a, 1); np.squeeze(a)", "f4:")
calls("a.T; a.reshape(0, 5); np.tile(a, 2); np.flip(a); np.roll(a, 1); np.tril(a); np.concatenate([a, a], 1)", "f4:2,0")
calls("np.diag(a); np.diag(a, -1); np.tril(a); np.diagflat(a, 1)", "f4:3", "f4:3,4")
values(
    """np.atleast_1d(a); np.atleast_2d(a); np.atleast_3d(a); np.zeros_like(a); np.ones_like(a, dtype='int32')
    np.full_like(a, 2.5); np.resize(a, (2, 4)); np.delete(a, 1); np.delete(a, slice(0, 3, 2), 0); np.insert(a, 1, 5.0)
    npx.shape_array(a); npx.topk(a, k=2); npx.arange_like(a); npx.cast(a, 'int32')""",
    *("f4:3", "f8:3,2"),
)
values(
    each("np.pad(a, ((1, 2), (2, 0)), {!r})", "constant edge reflect symmetric maximum minimum")
    + ";np.rot90(a); np.rot90(a, 3); np.diag_indices_from(a)",
    "f4:3,3",
)
calls(
    each("np.{}((a, b))", "concatenate stack vstack hstack dstack column_stack")
    + ";np.concatenate((a, b), None); np.stack((a, b), -1); np.append(a, b); np.append(a, b, 0)",
    *("f4:3 f4:3", "f2:2,3 f2:2,3"),
)
calls(
    "np.take(a, b); np.take(a, b, 1, 'clip'); np.take(a, b + 2, 0, 'wrap'); npx.pick(a, b[0])",
    "f4:3,4 i8:2,3",
    "f4:3,4 f4:2,3",
)
values("np.delete(a, b, 1); npx.one_hot(b, 3) + a.sum()", "f4:3,4 i8:2")
values("np.insert(a, 1, b, 1); np.ediff1d(a, b, b)", "f4:3,4 f4:3")
values("np.unravel_index(a, (2, 2))", "i8:3")
calls("np.where(c, a, b)", "f4:2,3 f4:3 bool:2,1", "f8: f8:2 i4:2")
values("np.where(b, a, 2.0); np.where(b, 2, a)", "f4:2,3 bool:3")

calls("np.dot(a, b)", "f4:3 f4:3", "f4:2,3 f4:3,4", "f4: f4:2", "f4:2,2,3 f4:3", "f8:2,2,3 f8:4,3,2", "f4:2,0 f4:0,3")
calls("np.matmul(a, b)", "f4:3 f4:3", "f4:4,2,3 f4:4,3,2")
values("np.matmul(a, b)", "f4:2,1,2,3 f4:4,3,2")
calls(
    """np.tensordot(a, b); np.tensordot(a, b, 0); np.tensordot(a, b, ([1], [1])); np.inner(a, b); np.outer(a, b)
    np.vdot(a, b); np.einsum('ij,kj->ik', a, b); np.einsum('ij,ij', a, b, optimize=True)
    np.einsum('...j,...j', a, b)""",
    "f4:2,3 f4:2,3",
)
calls("np.polyval(a, b)", "f4:3 f4:2,2")
calls("npx.batch_dot(a, b, transpose_b=True); npx.reshape_like(a, b.T)", "f4:2,3,4 f4:2,3,4")
SQUARE = "(np.matmul(a, np.swapaxes(a, -1, -2)) + np.eye(3, dtype='float64'))"
calls(each("np.linalg.{}" + SQUARE, "inv det cholesky") + f";np.linalg.slogdet{SQUARE}[1]", "f8:3,3", "f8:2,3,3")
calls(f"np.linalg.solve({SQUARE}, b)", "f8:3,3 f8:3,2")
calls(f"np.linalg.tensorsolve({SQUARE}, b)", "f8:3,3 f8:3")
calls(f"np.linalg.tensorinv({SQUARE}, 1); np.linalg.svd(a)[1]", "f8:3,3")
values(f"np.linalg.eigvalsh{SQUARE}; np.linalg.eigh{SQUARE}[0]; np.linalg.pinv(a)", "f8:3,3")
values(f"np.sort(np.linalg.eigvals{SQUARE}); np.sort(np.linalg.eig{SQUARE}[0])", "f8:3,3")
values(
    each(
        "np.linalg.norm(a, {})",
        "None 'fro',(0,1) 1,1 2,0 3,-1,True 'inf',1 '-inf',0 1,(0,1) 'inf',(0,1) 'nuc',(0,1) 2,(0,1)",
    ),
    "f4:3,4",
)

calls(
    each(
        "a + np.{}",
        """zeros((2,3)) ones(3,dtype='float32') full((3,),2.5) arange(3) arange(1,7,2) eye(3) eye(2,3,1) identity(3)
        linspace(0,1,3) linspace(0,1,3,False) logspace(0,1,3) hanning(3) hamming(3) blackman(3)
        indices((3,)).astype('f4')""",
    ),
    "f4:3",
)
values(
    each(
        "a + np.zeros_like(np.random.{}).astype('float32')",
        """uniform(size=(2,3)) uniform(0,a) normal(a,1,(2,3)) rand(2,3) randint(0,4,(3,)) gamma(2,1,(3,)) gamma(a)
        exponential(a) rayleigh(2,(3,)) pareto(a) power(2,(3,)) weibull(a,(2,3)) gumbel(a,a) logistic(0,a) lognormal(a)
        beta(a,a) chisquare(2,(3,)) choice(5,(3,),False) choice(a,(2,3))""",
    )
    + ";"
    + each(
        "a + np.zeros_like(npx.random.{})",
        "bernoulli(a,None,None,None,None,None) normal_n(a,1,(2,)) uniform_n(0,a,2)",
    ),
    "f4:3",
)

calls(
    """npx.activation(a, act_type='tanh'); npx.leaky_relu(a - 0.5, slope=0.1); npx.dropout(a, p=0)
    npx.smooth_l1(a, scalar=2); npx.pooling(a, kernel=(2, 2), pool_type='avg')
    npx.multibox_prior(a, sizes=(0.5,)) + a.sum()""",
    "f4:2,2,3,3",
)
calls("npx.convolution(a, b, kernel=(2, 2), num_filter=2, no_bias=True)", "f4:2,2,3,3 f4:2,2,2,2")
calls("npx.fully_connected(a, b, c, num_hidden=2, no_bias=False)", "f4:4,3 f4:2,3 f4:2")
calls("npx.layer_norm(a, b, c)", "f4:4,3 f4:3 f4:3")
calls("npx.embedding(b, a, input_dim=3, output_dim=2)", "f4:3,2 i4:2,2")
calls("npx.sequence_mask(a, b, use_sequence_length=True, axis=1, value=-1)", "f4:3,2 i4:3")
values("npx.constraint_check(a > 0) * a", "f4:3")
