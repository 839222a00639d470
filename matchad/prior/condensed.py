"""The prior as a saved model keeps it, with no part from which a subject's row can be recovered.

A kernel model's weights are a sum over its training rows, and a forest's leaves box them in. So
both are fitted again on groups of five or more similar subjects of one stage (condensation;
Aggarwal and Yu 2004). The linear model stays: each of its weights sums over all subjects.
"""

import hashlib
from dataclasses import replace

import torch
from torch import Tensor

from matchad.features.landmarks import group_subjects
from matchad.prior.forest import fit_forest
from matchad.prior.pooled import Labelled, Prior, random_fourier_features, stage_proportions
from matchad.prior.ridge import Ridge, SubjectMeans

_MAX_GROUPS = 512


def condensed(prior: Prior, labelled: Labelled, *, others: Tensor, weights: Tensor) -> Prior:
    """``prior`` with a kernel model and a forest that know groups of subjects, and no subject.

    It was fitted on the ``labelled`` rows, times ``weights`` [d]. Its kernel model is matched on
    the ``others`` [n, d], which are unlabelled, or on the labelled rows if those are more.
    """
    n_stages = prior.kernel.weights.shape[1]
    by_subject = SubjectMeans.of(labelled.subjects, labelled.labels)
    x = by_subject(labelled.x_hot_deck * weights)
    labels = labelled.labels.new_zeros(len(x)).scatter_(0, by_subject.group, labelled.labels)
    group = torch.zeros_like(labels)
    for stage in labels.unique():
        rows = labels == stage
        max_groups = 1 + _MAX_GROUPS * int(rows.sum()) // len(x)
        group[rows] = group.max() + 1 + group_subjects(x[rows], max_groups).to(x.device)
    by_group = SubjectMeans.of(group, labels)

    # The seed of the fit is in the file, so the shuffle takes one that only the data can give.
    secret = hashlib.sha256(x.cpu().numpy().tobytes()).digest()
    generator = torch.Generator(x.device).manual_seed(int.from_bytes(secret[:7]))
    forest, _ = fit_forest(
        swap_within_groups(x, by_group.group, generator),
        labels,
        subjects=torch.arange(len(x), device=x.device),
        class_prior=stage_proportions(labels, n_stages),
        feature_probs=weights,
        min_leaf_subjects=3,
        generator=generator,
    )
    kernel = _on_centres(prior, by_group(x), others * weights if len(others) >= len(x) else x)
    return replace(prior, kernel=kernel, forest=forest)


def swap_within_groups(x: Tensor, group: Tensor, generator: torch.Generator) -> Tensor:
    """``x`` [n, d] with each column shuffled on its own within each ``group`` [n]."""
    order = group.argsort(stable=True)
    uniform = torch.rand(x.shape, generator=generator, device=x.device, dtype=torch.double)
    shuffled = x[order].gather(0, (group[order, None] + uniform).argsort(0))
    return shuffled[order.argsort()]


def _on_centres(prior: Prior, centres: Tensor, x: Tensor) -> Ridge:
    """The sum of kernels at the ``centres`` that is closest to the kernel model on rows ``x``."""
    basis = torch.linalg.qr(random_fourier_features(centres, prior.frequencies).T).Q
    features = random_fourier_features(x, prior.frequencies)
    target = prior.kernel(features).double()
    coordinates = (features @ basis).double()
    centred = coordinates - coordinates.mean(0)
    gram = centred.T @ centred
    gram.diagonal().add_(1e-3 * gram.diagonal().mean() + 1e-12)
    slopes = torch.linalg.solve(gram, centred.T @ target)
    offset = target.mean(0) - coordinates.mean(0) @ slopes
    return Ridge(basis @ slopes.to(basis), offset.to(basis))
