"""Entropic transport between consecutive stages (Algorithm 4), as a differentiable loss."""

import torch
from geomloss import SamplesLoss
from torch import Tensor, nn


def sinkhorn(a: Tensor, x: Tensor, b: Tensor, y: Tensor, entropy: float) -> Tensor:
    """``min <T, C> + eps KL(T | a x b)`` for batches of weighted clouds, with C = |x - y|^2.

    Weights are [batch, points] and sum to 1; points are [batch, points, e]. ``eps`` is ``entropy``
    times each problem's mean cost. The gradient is that of ``<T, C>`` at the optimal plan.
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

    def __init__(self, stages: int, entropy: float, cloud_size: int) -> None:
        super().__init__()
        self.stages, self.entropy, self.cloud_size = stages, entropy, cloud_size

    def forward(self, z: Tensor, stage: Tensor, generator: torch.Generator) -> Tensor:
        """Costs [members, stages - 1] for ``z`` [members, n, e]; 0 where there is no such pair.

        Each stage is a random sample of at most ``cloud_size`` of its rows.
        """
        members, n, _ = z.shape
        numbers = torch.arange(self.stages, device=z.device)
        lots = 1 + torch.rand(n, generator=generator, device=z.device)
        drawn = (lots * (stage[:, None] == numbers[:, None])).topk(min(self.cloud_size, n))
        clouds = z.gather(1, drawn.indices.flatten(1)[..., None].expand(-1, -1, z.shape[2]))
        clouds = clouds.unflatten(1, (self.stages, -1))
        present = drawn.values[..., 0] > 0
        # An empty stage keeps arbitrary rows, so that its cost is finite before it is zeroed.
        mass = ((drawn.values > 0) | ~present[..., None]).to(z)
        mass = mass / mass.sum(-1, keepdim=True)
        later = present[:, None] & (numbers > numbers[:-1, None])
        following = later.int().argmax(-1)
        onward = (
            t.take_along_dim(following.view(members, -1, *[1] * (t.ndim - 2)), dim=1)
            for t in (mass, clouds)
        )
        a, x, b, y = (t.flatten(0, 1) for t in (mass[:, :-1], clouds[:, :-1], *onward))
        costs = sinkhorn(a, x, b, y, self.entropy).view(members, -1)
        return costs * (present[:, :-1] & later.any(-1))
