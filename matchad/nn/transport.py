"""Entropic transport between consecutive stages (Algorithm 4), as a differentiable loss."""

import torch
from geomloss import SamplesLoss
from torch import Tensor, nn


def sinkhorn(a: Tensor, x: Tensor, b: Tensor, y: Tensor, entropy: float) -> Tensor:
    """``min <T, C> + eps KL(T | a x b)`` for batches of weighted clouds, with C = |x - y|^2.

    Weights are [batch, points] and sum to 1; points are [batch, points, e]. ``eps`` is ``entropy``
    times each problem's mean cost. The gradient approximates that of ``<T, C>`` at the optimal
    plan: GeomLoss stops after a fixed schedule, before its plan has converged.
    """
    with torch.no_grad():
        centre = a[:, None] @ x
        cost = a[:, None] @ torch.cdist(x - centre, y - centre).square() @ b[..., None]
        scale = cost.clamp_min(1e-12).sqrt()
    # With the mean cost scaled to 1, one annealing schedule suits every problem. GeomLoss halves
    # the cost, and switches autograd on for whatever follows it unless the mode is restored.
    # It iterates once per annealing step, and a smaller entropy takes more of them to converge.
    scaling = min(max(1 - 20 * entropy**2, 0.5), 0.99)
    blur = (entropy / 2) ** 0.5
    loss = SamplesLoss(blur=blur, diameter=1.0, scaling=scaling, debias=False, backend="tensorized")
    x, y = (((points - centre) / scale).contiguous() for points in (x, y))
    with torch.set_grad_enabled(torch.is_grad_enabled()):
        value: Tensor = loss(a.contiguous(), x, b.contiguous(), y)
    return 2 * value * cost.flatten()


class StageTransport(nn.Module):
    """The transport cost from each stage to the next one that has any rows."""

    def __init__(self, n_stages: int, entropy: float, cloud_size: int) -> None:
        super().__init__()
        self.n_stages = n_stages
        self.entropy = entropy
        self.cloud_size = cloud_size

    def forward(self, z: Tensor, stage: Tensor, generator: torch.Generator) -> Tensor:
        """Costs [n_members, stages - 1] for ``z`` [n_members, n, e]; 0 where there is no such pair.

        Each stage is a random sample of at most ``cloud_size`` of its rows.
        """
        n_members, n, _ = z.shape
        numbers = torch.arange(self.n_stages, device=z.device)
        priority = 1 + torch.rand(n, generator=generator, device=z.device)
        drawn = (priority * (stage[:, None] == numbers[:, None])).topk(min(self.cloud_size, n))
        clouds = z.gather(1, drawn.indices.flatten(1)[..., None].expand(-1, -1, z.shape[2]))
        clouds = clouds.unflatten(1, (self.n_stages, -1))
        present = drawn.values[..., 0] > 0
        # An empty stage keeps arbitrary rows, so that its cost is finite before it is zeroed.
        mass = ((drawn.values > 0) | ~present[..., None]).to(z)
        mass = mass / mass.sum(-1, keepdim=True)
        later = present[:, None] & (numbers > numbers[:-1, None])
        following = later.int().argmax(-1)
        costs = sinkhorn(
            a=mass[:, :-1].flatten(0, 1),
            x=clouds[:, :-1].flatten(0, 1),
            b=mass.take_along_dim(following[..., None], dim=1).flatten(0, 1),
            y=clouds.take_along_dim(following[..., None, None], dim=1).flatten(0, 1),
            entropy=self.entropy,
        ).view(n_members, -1)
        return costs * (present[:, :-1] & later.any(-1))
