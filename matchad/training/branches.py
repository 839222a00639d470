"""Terms of a loss that share only their input, computed and differentiated side by side."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.autograd.function import once_differentiable

from matchad.threads import parallel_map

Terms = dict[str, Tensor]
Branch = Callable[[Tensor], Terms]


def terms_of_branches(branches: Sequence[Branch], z: Tensor, parameters: Sequence[Tensor]) -> Terms:
    """The terms that the ``branches`` make of ``z``, with gradients to it and to ``parameters``.

    Autograd takes one thread on a CPU. Here each branch has a graph of its own, and so a thread.
    """
    if z.device.type != "cpu" or not z.requires_grad:
        return {name: term for branch in branches for name, term in branch(z).items()}
    inputs = [z.detach().requires_grad_() for _ in branches]
    by_branch = parallel_map(lambda i: branches[i](inputs[i]), range(len(branches)), z.device)
    names = [name for terms in by_branch for name in terms]
    trained = [parameter for parameter in parameters if parameter.requires_grad]
    return dict(zip(names, _Join.apply(inputs, by_branch, z, *trained), strict=True))


class _Join(torch.autograd.Function):
    """Links the branches' graphs to that of ``z``, so that DDP and hooks see one backward pass."""

    @staticmethod
    def forward(
        ctx: Any, inputs: list[Tensor], by_branch: list[Terms], z: Tensor, *parameters: Tensor
    ) -> tuple[Tensor, ...]:
        ctx.set_materialize_grads(False)
        ctx.inputs = inputs
        ctx.by_branch = by_branch
        ctx.parameters = parameters
        return tuple(term.clone() for terms in by_branch for term in terms.values())

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, *gradients: Tensor | None) -> tuple[Tensor | None, ...]:
        names = [name for terms in ctx.by_branch for name in terms]
        upstream = {n: g for n, g in zip(names, gradients, strict=True) if g is not None}

        def differentiate(i: int) -> Sequence[Tensor | None]:
            terms = ctx.by_branch[i]
            used = [name for name in terms if name in upstream and terms[name].requires_grad]
            return torch.autograd.grad(
                [terms[name] for name in used],
                [ctx.inputs[i], *ctx.parameters],
                [upstream[name] for name in used],
                retain_graph=True,  # it is freed with the terms
                allow_unused=True,
            )

        by_branch = parallel_map(differentiate, range(len(ctx.inputs)), ctx.inputs[0].device)
        return None, None, *map(_total, zip(*by_branch, strict=True))


def _total(gradients: Sequence[Tensor | None]) -> Tensor | None:
    found = [gradient for gradient in gradients if gradient is not None]
    return sum(found[1:], found[0]) if found else None
