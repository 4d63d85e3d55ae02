"""Graph networks of PyTorch Geometric."""

from functools import partial

import torch
from torch_geometric import nn as geometric

from tests.zoo.entries import Data, Entry

GRAPHS = Data(lambda N, E: (torch.randn(N, 4), torch.randint(N, (2, E))), [{0: "N"}, {1: "E"}], (6, 14), (9, 25))
WITH_EDGE_FEATURES = Data(
    lambda N, E: (*GRAPHS.draw(N, E), torch.randn(E, 4)), [*GRAPHS.dynamic, {0: "E"}], (6, 14), (9, 25)
)
WITH_RELATIONS = WITH_EDGE_FEATURES._replace(draw=lambda N, E: (*GRAPHS.draw(N, E), torch.randint(3, (E,))))
IN_BATCHES = Data(
    lambda N, E: (*GRAPHS.draw(N, E), torch.arange(N) // 3), [*GRAPHS.dynamic, {0: "N"}], (6, 14), (9, 25)
)

TWO_LAYERS = dict(in_channels=4, hidden_channels=8, num_layers=2)
DEGREES = dict(aggregators=["mean", "max", "std"], scalers=["identity", "amplification"], deg=torch.tensor([1, 3, 2]))


def _pooled(net, x, edges, batch):
    return geometric.global_mean_pool(net(x, edges), batch)


_ENTRIES = {
    "GCN": Entry(partial(geometric.GCN, **TWO_LAYERS), GRAPHS),
    "GAT": Entry(partial(geometric.GAT, **TWO_LAYERS, heads=2), GRAPHS),
    "GATv2": Entry(partial(geometric.GAT, **TWO_LAYERS, heads=2, v2=True), GRAPHS),
    "GraphSAGE": Entry(partial(geometric.GraphSAGE, **TWO_LAYERS), GRAPHS),
    "GIN": Entry(partial(geometric.GIN, **TWO_LAYERS), IN_BATCHES, _pooled),
    "PNA": Entry(partial(geometric.PNA, **TWO_LAYERS, **DEGREES), GRAPHS),
    "EdgeCNN": Entry(partial(geometric.EdgeCNN, **TWO_LAYERS), GRAPHS),
    "ChebConv": Entry(partial(geometric.ChebConv, 4, 8, 3), GRAPHS),
    "GatedGraphConv": Entry(partial(geometric.GatedGraphConv, 4, 2), GRAPHS),
    "TransformerConv": Entry(partial(geometric.TransformerConv, 4, 4, heads=2, edge_dim=4), WITH_EDGE_FEATURES),
    "RGCNConv": Entry(partial(geometric.RGCNConv, 4, 8, 3), WITH_RELATIONS),
    "TopKPooling": Entry(partial(geometric.TopKPooling, 4), GRAPHS),
}
ENTRIES = {f"geometric/{name}": entry for name, entry in _ENTRIES.items()}
