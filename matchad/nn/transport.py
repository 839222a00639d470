"""Entropic transport between consecutive stages (Algorithm 4), as a differentiable loss."""

import torch
from geomloss._legacy.sinkhorn_divergence import epsilon_schedule, sinkhorn_loop
from torch import Tensor, nn

_MIN_WEIGHT = 1e-15  # in place of 0, since an exponential that underflows is slow on a CPU


def sinkhorn(a: Tensor, x: Tensor, b: Tensor, y: Tensor, entropy: float) -> Tensor:
    """``min <T, C> + eps KL(T | a x b)`` for batches of weighted clouds, with C = |x - y|^2.

    Weights are [batch, points] and sum to 1; points are [batch, points, e]. ``eps`` is ``entropy``
    times each problem's mean cost. The gradient approximates that of ``<T, C>`` at the optimal
    plan: GeomLoss stops after a fixed schedule, before its plan has converged.

    This calls the loop behind GeomLoss's ``SamplesLoss``, which would make half as many calls to
    the device again, and build the costs twice.
    """
    a = a[..., None]
    b = b[:, None]
    centre = (a * x.detach()).sum(1, keepdim=True)
    x = x - centre
    y = y - centre
    lengths = x.square().sum(2, keepdim=True) + y.square().sum(2)[:, None]
    cost = torch.baddbmm(lengths, x, y.mT, alpha=-2).to(a)
    # With the mean cost scaled to 1, one annealing schedule suits every problem. GeomLoss iterates
    # once per annealing step, and a smaller entropy takes more of them to converge.
    mean_cost = (a * b * cost.detach()).sum((1, 2), keepdim=True).clamp_min(1e-12)
    cost = cost / mean_cost
    scaling = min(max(1 - 20 * entropy**2, 0.5), 0.99)
    schedule = epsilon_schedule(p=2, diameter=2**0.5, blur=entropy**0.5, scaling=scaling)
    log_a = a.clamp_min(_MIN_WEIGHT).log()
    log_b = b.clamp_min(_MIN_WEIGHT).log()
    with torch.no_grad():  # which also restores the mode, since GeomLoss switches autograd on
        *_, g, f = sinkhorn_loop(
            _softmin,
            log_a,
            log_b,
            C_xxs=None,
            C_yys=None,
            C_xys=(cost, 2),
            C_yxs=(cost, 1),
            eps_list=schedule,
            rho=None,
            debias=False,
            last_extrapolation=False,
        )
    # The mean of the two semi-dual objectives. The gradient of each in the costs is a plan.
    next_f = _softmin(entropy, (cost, 2), log_b.add(g, alpha=1 / entropy))
    next_g = _softmin(entropy, (cost, 1), log_a.add(f, alpha=1 / entropy))
    total = (a * (f + next_f)).sum((1, 2)) + (b * (g + next_g)).sum((1, 2))
    return total * mean_cost.flatten() / 2


def _softmin(eps: float, cost_and_dim: tuple[Tensor, int], log_mass: Tensor) -> Tensor:
    """Sinkhorn's update of one cloud's potential, along the other cloud's dimension of the cost."""
    cost, dim = cost_and_dim
    return -eps * torch.add(log_mass, cost, alpha=-1 / eps).logsumexp(dim, keepdim=True)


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
