"""The LightningModules of MATCH-AD (Moayedikia and Fin 2025): by default, and as printed.

Both minimise eq. 13, ``L_AE + beta_1 L_prop + beta_2 L_OT + beta_3 L_smooth``, by alternating
between the labels, the transport plans and the weights within each step.
"""

from contextlib import nullcontext
from functools import partial
from typing import Any

import torch
from pytorch_lightning import Callback
from pytorch_lightning.utilities.types import OptimizerLRScheduler
from torch import Tensor, nn
from torch.optim.lr_scheduler import LambdaLR

from matchad.crossfit.data import TrainingData
from matchad.crossfit.folds import FINAL
from matchad.crossfit.outputs import MemberOutputs, propagate_members
from matchad.crossfit.visits import VisitBatch
from matchad.inference.classifiers import GraphClassifier
from matchad.nn.graph import KNNGraph, Propagation
from matchad.nn.network import Autoencoder, Linear, in_mode
from matchad.nn.objective import (
    autoencoder_loss,
    cross_entropy,
    normalised,
    smoothness,
    unit_variance,
)
from matchad.nn.transport import StageTransport
from matchad.randomness import torch_stream
from matchad.settings.model import GraphSettings, MatchADSettings
from matchad.training.base import CohortModule, check_finite
from matchad.training.batches import GraphBatch, PretrainingBatch
from matchad.training.branches import terms_of_branches
from matchad.training.callbacks import LabelChangeStopping
from matchad.training.optimizer import copy_pretrained_weights, frozen, plan_steps

_BATCH_HOPS = 3


class GraphModule(CohortModule):
    """The layers of MATCH-AD, its pre-training, and its pass over the whole cohort."""

    settings: GraphSettings
    converged: Tensor
    """[n_members]: those whose labels have stopped changing, and which train no further."""

    def __init__(self, **hyper_parameters: Any) -> None:
        super().__init__(**hyper_parameters)
        settings = self.settings
        n_members = self.hparams["n_members"]
        n_stages = len(self.hparams["stages"])
        generator = torch_stream(self.hparams["seed"], "weights")
        batch_norm = settings.batch_norm
        self.n_inputs = settings.n_inputs(self.hparams["n_features"])
        self.widths = [self.n_inputs, *settings.hidden]
        self.autoencoder = Autoencoder(n_members, self.widths, generator, batch_norm=batch_norm)
        self.head = Linear(n_members, self.widths[-1], n_stages, generator)
        # Pre-training sees no label, so one network does it for all members.
        self.pretrained = None
        if settings.pretrain_epochs:
            self.pretrained = Autoencoder(1, self.widths, generator, batch_norm=batch_norm)
        self.graph = KNNGraph(settings.k, settings.symmetric)
        self.propagation = Propagation(settings.alpha)
        self.transport = StageTransport(n_stages, settings.entropy, settings.cloud_size)
        self.register_buffer("converged", torch.zeros(n_members, dtype=torch.bool))
        self.term_weights = {
            "autoencoder": 1.0,
            "propagation": settings.propagation_weight,
            "transport": settings.transport_weight,
            "smoothness": settings.smoothness_weight,
        }

    def reconstruction_error(self, network: Autoencoder, x: Tensor, z: Tensor) -> Tensor:
        """L_AE (eq. 5), for the embedding ``z`` of ``x`` or of a corrupted copy."""
        return autoencoder_loss(x, network.decoder(z), z, self.settings.kl_weight)

    def pretraining_step(self, batch: PretrainingBatch) -> None:
        """Algorithm 2."""
        assert self.pretrained is not None
        z = self.pretrained.encoder(batch.x_corrupt)
        self.descend({"autoencoder": self.reconstruction_error(self.pretrained, batch.x, z)})

    def transport_costs(self, z: Tensor, stage: Tensor, generator: torch.Generator) -> Tensor:
        """The Sinkhorn cost [n_members, n_stages - 1] from each stage to the next (Algorithm 4)."""
        costs: Tensor = self.transport(z, stage, generator)
        for name, cost in zip(self.hparams["stages"], costs.T, strict=False):
            self.log_step(f"wasserstein/from_{name}", cost)
        return costs

    def descend(self, terms: dict[str, Tensor]) -> None:
        may_have_converged = self.settings.tolerance > 0 and not self.pretraining
        with frozen(self.autoencoder, self.converged) if may_have_converged else nullcontext():
            super().descend(terms)

    def configure_callbacks(self) -> list[Callback]:
        return [*super().configure_callbacks(), LabelChangeStopping()]

    def on_train_epoch_end(self) -> None:
        if self.pretrained is not None and self.current_epoch + 1 == self.pretrain_epochs:
            copy_pretrained_weights(self.pretrained, self.autoencoder, self.trainer.optimizers[0])
        super().on_train_epoch_end()

    @property
    def prediction_network(self) -> nn.Module:
        return self.autoencoder.encoder

    @property
    def needs_whole_cohort(self) -> bool:
        # A sample's statistics must not replace the cohort's in batch normalisation.
        return self.settings.tolerance > 0 or self.settings.batch_norm

    def embed(self, x: Tensor) -> Tensor:
        with in_mode(self.autoencoder.encoder, training=False):
            z: Tensor = self.autoencoder.encoder(x)
        return z

    @torch.no_grad()
    def transduce(self, data: TrainingData, rows: Tensor) -> MemberOutputs:
        # Batch normalisation takes its statistics from all rows together, and keeps them.
        encoder = self.autoencoder.encoder
        with in_mode(encoder, training=True):
            chunks = self.apply_to_rows(encoder, data, rows, whole=self.settings.batch_norm)
        z = torch.cat(chunks, dim=1)
        del chunks
        check_finite(z)
        return propagate_members(
            z,
            data.y0[:, rows],
            knn=self.graph,
            propagation=self.propagation,
            context=data.context,
            train_mask=data.train_mask if len(rows) == len(data.cohort) else None,
        )

    def classifier(self) -> GraphClassifier:
        screening = self.training_data.screening
        return GraphClassifier(
            state_dict=self.final_state_dict(),
            n_stages=len(self.hparams["stages"]),
            widths=self.widths,
            batch_norm=self.settings.batch_norm,
            prior=self.training_data.prior,
            k=self.settings.k,
            alpha=self.settings.alpha,
            inputs=screening.selected[FINAL] if screening else None,
        )


class MatchADModule(GraphModule):
    """The default method: eq. 13 on batches, with labels that the graph must recover."""

    settings: MatchADSettings

    def __init__(self, **hyper_parameters: Any) -> None:
        super().__init__(**hyper_parameters)
        self.term_weights |= {"head": self.settings.head_weight, "visits": 1.0}

    def training_step(self, batch: GraphBatch | PretrainingBatch, batch_idx: int) -> None:
        if isinstance(batch, PretrainingBatch):
            return self.pretraining_step(batch)

        # 1. Embed.
        z = self.autoencoder.encoder(batch.x_corrupt)

        # 2. Decode and classify; and beside that, propagate and transport.
        branches = partial(self.decoding_terms, batch), partial(self.graph_terms, batch)
        parameters = [*self.autoencoder.decoder.parameters(), *self.head.parameters()]
        terms = terms_of_branches(branches, z, parameters)

        # 3. Propagate along each person's visits.
        if batch.visits is not None:
            terms["visits"] = self.visit_loss(batch.visits)

        # 4. Descend on eq. 13.
        return self.descend(terms)

    def decoding_terms(self, batch: GraphBatch, z: Tensor) -> dict[str, Tensor]:
        """L_AE, and the head's loss, in which the first n rows weigh as much as the rest."""
        n = batch.n_labelled
        log_p = self.head(z).log_softmax(-1)
        log_p_first, log_p_rest = log_p.tensor_split([n], dim=1)
        y0_first, y0_rest = batch.y0.tensor_split([n], dim=1)
        return {
            "autoencoder": self.reconstruction_error(self.autoencoder, batch.x, z),
            "head": cross_entropy(log_p_first, y0_first) + cross_entropy(log_p_rest, y0_rest),
        }

    def graph_terms(self, batch: GraphBatch, z: Tensor) -> dict[str, Tensor]:
        """L_prop and L_smooth on the batch's kNN graph, with n labels withheld; and L_OT."""
        y0 = batch.y0
        n = batch.n_labelled
        graph = self.graph(z)
        f = normalised(self.propagation(graph, y0 * ~batch.withheld, _BATCH_HOPS), floor=1e-4)
        terms = {
            "propagation": cross_entropy(f[:, :n].log(), y0[:, :n]),
            "smoothness": smoothness(graph, f) / (len(graph.weights) / len(f)),
        }
        if self.hparams["ordered"]:  # each stage onto the next, at a scale that cannot shrink
            stage = torch.where(batch.withheld, y0, f).argmax(-1)
            costs = self.transport_costs(unit_variance(z), stage, batch.generator)
            terms["transport"] = costs.mean(1)
        return terms

    def visit_loss(self, batch: VisitBatch) -> Tensor:
        """L_prop on the edges between visits: each diagnosis from no other, and from the others."""
        assert self.visits is not None
        graph = batch.graph
        blind, _, informed = self.visits(batch.evidence, graph, batch.class_prior)
        log_proba = blind + informed * graph.has_diagnosis[:, None]
        truth = graph.labels.clamp_min(0).expand_as(batch.train_mask)[..., None]
        total = -(log_proba.gather(2, truth)[..., 0] * batch.train_mask).sum(1)
        return (total + self.visits.penalty()) / batch.train_mask.sum(1).clamp_min(1)

    def on_train_epoch_end(self) -> None:
        for name, values in self.visits.summary().items() if self.visits else ():
            self.log_epoch(f"visits/{name}", values[FINAL])
        super().on_train_epoch_end()

    def reconstruction_error(self, network: Autoencoder, x: Tensor, z: Tensor) -> Tensor:
        """L_AE is a mean over the features, so that a table's width does not weigh it."""
        return super().reconstruction_error(network, x, z) / x.shape[-1]


class PaperModule(GraphModule):
    """Algorithm 5 as printed: each step takes the whole cohort, with F at its fixed point."""

    def training_step(self, batch: GraphBatch | PretrainingBatch, batch_idx: int) -> None:
        if isinstance(batch, PretrainingBatch):
            return self.pretraining_step(batch)
        terms = {}

        # 1. Embed.
        z = self.autoencoder.encoder(batch.x_corrupt)
        terms["autoencoder"] = self.reconstruction_error(self.autoencoder, batch.x, z)

        # 2. Propagate until F settles. L_prop is its residual, and so nearly 0.
        graph = self.graph(z)
        with torch.no_grad():
            f = self.propagation(graph, batch.y0, self.propagation.steps_for(1e-7))
        terms["propagation"] = (f - self.propagation.step(graph, batch.y0, f)).square().sum((1, 2))
        terms["smoothness"] = smoothness(graph, f)

        # 3. Transport each stage onto the next.
        if self.hparams["ordered"]:
            terms["transport"] = self.transport_costs(z, f.argmax(-1), batch.generator).sum(1)

        # 4. Descend on eq. 13.
        return self.descend(terms)

    def configure_optimizers(self) -> OptimizerLRScheduler:
        """Adam with an L2 penalty, at a rate that falls during pre-training."""
        optimizer = torch.optim.Adam(
            self.parameters(),
            lr=self.settings.learning_rate,
            weight_decay=2 * self.settings.weight_decay,  # the gradient of eq. 5's penalty
            fused=True,
        )
        self.schedule = plan_steps(self.trainer)
        return [optimizer], [LambdaLR(optimizer, self.schedule.step_decay)]
