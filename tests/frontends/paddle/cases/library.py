"""Functions of Paddle's library that it writes in Python, as several ops."""

from tests.frontends.paddle.cases import WRONG_AT_ZERO, F, case, chances, classes, named, single
from tests.frontends.paddle.programs import paddle


def signs(rng, shape):
    return rng.choice([-1.0, 1.0], shape)


def bits(rng, shape):
    return rng.choice([0.0, 1.0], shape)


OF_ONE = {
    "glu": lambda x: F.glu(x, 1),
    "neg": lambda x: [paddle.neg(x), paddle.frac(x), paddle.deg2rad(x), paddle.sgn(x)],
    "sinc": lambda x: paddle.sinc(x + 0.25),
    "diff": lambda x: paddle.diff(x, axis=1),
    "trapezoid": lambda x: [paddle.trapezoid(x, axis=1), paddle.cumulative_trapezoid(x, axis=1)],
    "count_nonzero": lambda x: paddle.count_nonzero(x, 1),
    "nanmean": lambda x: paddle.nanmean(x, 1),
    "moveaxis": lambda x: [x.moveaxis(0, -1), x.T, x.mT, paddle.swapaxes(x, 0, 1), paddle.rot90(x, 1, [0, 2])],
    "stacks": lambda x: [paddle.hstack([x, x]), paddle.vstack([x, x]), paddle.dstack([x, x]), paddle.atleast_3d(x[0])],
    "tensor_split": lambda x: paddle.tensor_split(x, 3, 1),
    "broadcast_to": lambda x: paddle.broadcast_to(x[:1], paddle.shape(x)),
    "sizes": lambda x: x.reshape([paddle.shape(x)[0] * 2, -1]) / paddle.shape(x)[2].astype(x.dtype) ** 0.5,
    "positions": lambda x: x + paddle.arange(paddle.shape(x)[2], dtype=x.dtype),
    "causal": lambda x: F.softmax(x.mT @ x + paddle.triu(paddle.full_like(x.mT @ x, -1e4), 1)),
    "in place": lambda x: (x * 2).add_(x).scale_(3).tanh_(),
    "clone": lambda x: [x.clone(), x.astype(x.dtype), x.contiguous() * 1],
    "where": lambda x: [*paddle.where(x > 0), paddle.nonzero(x > 0, as_tuple=True)[1]],
    "upsample": lambda x: F.upsample(x[None], scale_factor=2),
    "zeropad": lambda x: F.zeropad2d(x[None], [1, 0, 2, 1]),
    "dropout2d": lambda x: F.dropout2d(x[None], training=False),
    "vander": lambda x: paddle.vander(x.detach()[0, :, 0], 3),
    "rank": lambda x: [paddle.rank(x), x.numel(), paddle.equal_all(x, x)],
    "size": lambda x: x * paddle.cast(paddle.numel(x), x.dtype),
    "tril_indices": lambda x: [paddle.tril_indices(3, 4, 1), paddle.triu_indices(3, 4, -1), x],
    "isin": lambda x: paddle.isin(x.detach()[0, :, 0], paddle.to_tensor([0.0, 1.0], "float64")),
}
OF_TWO = {
    "cosine_similarity": F.cosine_similarity,
    "pairwise_distance": F.pairwise_distance,
    "square_error_cost": F.square_error_cost,
    "logaddexp": paddle.logaddexp,
    "hypot": lambda x, y: paddle.hypot(x, y + 0.25),
    "ldexp": lambda x, y: paddle.ldexp(x, y.detach().round()),
    "cdist": lambda x, y: paddle.cdist(x, y + 0.25),
    "vecdot": paddle.linalg.vecdot,
    "triplet_margin_loss": lambda x, y: F.triplet_margin_loss(x, y, x * y),
    "poisson_nll_loss": lambda x, y: F.poisson_nll_loss(x, y.detach().abs()),
}
CASES = [
    *named(OF_ONE, "N 4 W"),
    *named(OF_TWO, "H 4", "H 4"),
    case("cov", paddle.linalg.cov, "3 5"),
    case("unflatten", lambda x: paddle.unflatten(x, 1, [2, 2]), "N 4 3"),
    case("inner", lambda x, y: [paddle.inner(x, y), paddle.tensordot(x, y, [[1], [1]])], "3 4", "2 4"),
    case("block_diag", lambda x, y: paddle.block_diag([x, y]), "3 4", "2 4"),
    case("margin_ranking_loss", F.margin_ranking_loss, "H", "H", fixed=(signs, "H")),
    case("hinge_embedding_loss", F.hinge_embedding_loss, "H 3", fixed=(signs, "H 3")),
    case("soft_margin_loss", F.soft_margin_loss, "H 3", fixed=(signs, "H 3")),
    case("cosine_embedding_loss", F.cosine_embedding_loss, "H 3", "H 3", fixed=(signs, "H")),
    case("multi_label_soft_margin_loss", F.multi_label_soft_margin_loss, "H 3", fixed=(bits, "H 3")),
    case("multi_margin_loss", F.multi_margin_loss, "5 3", i=(classes, "5")),
    case("sigmoid_focal_loss", F.sigmoid_focal_loss, "H 3", fixed=(bits, "H 3")).not_at("ties", why=WRONG_AT_ZERO),
    case("dice_loss", F.dice_loss, "H 3", draw=chances, i=(classes, "H 1")),
    case("gaussian_nll_loss", F.gaussian_nll_loss, "H 3", "H 3", variance=(chances, "H 3")),
    case("npair_loss", lambda x, y, i: F.npair_loss(x, y, i), "4 3", "4 3", draw=single, i=(classes, "4")),
    case("attention", F.scaled_dot_product_attention, "N H 2 4", "N W 2 4", "N W 2 4", draw=single),
    case("attention-causal", lambda x: F.scaled_dot_product_attention(x, x, x, is_causal=True), "N H 2 4", draw=single),
    case("accuracy", lambda x, i: paddle.metric.accuracy(x, i), "H 3", draw=single, i=(classes, "H 1")),
]
