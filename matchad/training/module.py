"""The LightningModule of MATCH-AD."""

from contextlib import nullcontext

import torch
from torch import Tensor

from matchad.inference.weights import GraphWeights
from matchad.nn import objective
from matchad.nn.graph import Graph, KNNGraph, Propagation
from matchad.nn.network import Autoencoder, Linear
from matchad.nn.transport import StageTransport
from matchad.training.base import CohortModule, check_finite
from matchad.training.datamodule import Batch, CohortDataModule
from matchad.training.optimizer import frozen, hand_over
from matchad.training.randomness import torch_stream
from matchad.training.staging import Staging, stage_cohort

_BATCH_HOPS = 3


class MatchADModule(CohortModule):
    """Algorithm 5, by default or as printed."""

    settled: Tensor

    def __init__(self, data: CohortDataModule) -> None:
        super().__init__(data)
        self.printed = data.settings.method == "paper"
        self.graph = KNNGraph(self.parts.k, self.parts.symmetric)
        self.propagation = Propagation(self.parts.alpha)
        stages = len(data.cohort.stages)
        self.transport = StageTransport(stages, self.parts.entropy, self.parts.cloud_size)
        self.term_weights = {
            "autoencoder": 1.0,
            "propagation": self.parts.propagation_weight,
            "transport": self.parts.transport_weight,
            "smoothness": self.parts.smoothness_weight,
            "head": self.parts.head_weight,
        }

    def configure_model(self) -> None:
        members, features = self.data.views.feature_weights.shape
        generator = torch_stream(self.data.settings.seed, "weights")
        widths = [features, *self.parts.hidden]
        shape = widths, self.parts.batch_norm, generator
        self.autoencoder = Autoencoder(members, *shape)
        self.head = Linear(members, widths[-1], self.transport.stages, generator)
        # Pre-training sees no label, so one network does it for all members.
        self.pretrained = Autoencoder(1, *shape) if self.parts.pretrain_epochs else None
        self.register_buffer("settled", torch.zeros(members, dtype=torch.bool))

    def terms(self, batch: Batch, step: int) -> dict[str, Tensor]:
        return self.pretraining_terms(batch) if self.pretraining else self.joint_terms(batch)

    def update(self, optimizer: torch.optim.Optimizer, step: int) -> None:
        stopping = self.parts.tolerance > 0 and not self.pretraining
        with frozen(self.autoencoder, self.settled) if stopping else nullcontext():
            optimizer.step()

    def pretraining_terms(self, batch: Batch) -> dict[str, Tensor]:
        """Algorithm 2."""
        assert self.pretrained is not None
        _, error = self._autoencode(self.pretrained, self.data.prepared.x[batch.rows], 1.0)
        return {"autoencoder": error}

    def joint_terms(self, batch: Batch) -> dict[str, Tensor]:
        """Eq. 13: embed, propagate over the batch's graph, then transport between its stages."""
        views = self.data.views
        inputs = self.data.inputs(batch.rows)
        z, error = self._autoencode(self.autoencoder, inputs, views.feature_weights[:, None])
        graph = self.graph(z)
        seeds = views.seeds.take_along_dim(batch.rows[..., None], dim=1)
        if self.printed:
            f, terms = self._fixed_point(graph, seeds)
        else:
            f, terms = self._recover_labels(graph, seeds, batch, z)
        terms["autoencoder"] = error
        if self.data.cohort.stages.ordered:
            clouds = z if self.printed else objective.unit_variance(z)
            costs = self.transport(clouds, f.argmax(-1), self.generator)
            terms["transport"] = costs.sum(1) if self.printed else costs.mean(1)
            for name, cost in zip(self.data.cohort.stages.names, costs.detach().T, strict=False):
                self._logs[f"wasserstein/from_{name}"].append(cost)
        return terms

    def _autoencode(
        self, network: Autoencoder, clean: Tensor, weights: Tensor | float
    ) -> tuple[Tensor, Tensor]:
        x, target = self.data.prepared.x, clean * weights
        noisy = target
        if self.parts.corruption:
            cells = torch.rand(clean.shape[1:], generator=self.generator, device=x.device)
            donors = torch.randint(
                len(x), clean.shape[1:2], generator=self.generator, device=x.device
            )
            noisy = clean.lerp(x[donors], (cells < self.parts.corruption).to(x)).mul_(weights)
        z, decoded = network(noisy)
        error = objective.autoencoder_loss(target, decoded, z, self.parts.kl_weight)
        return z, error if self.printed else error / x.shape[1]

    def _fixed_point(self, graph: Graph, seeds: Tensor) -> tuple[Tensor, dict[str, Tensor]]:
        """As printed: F is held at its fixed point, and L_prop is its residual."""
        with torch.no_grad():
            f = self.propagation(graph, seeds, self.propagation.steps_for(1e-7))
        residual = (f - self.propagation.step(graph, seeds, f)).square().sum((1, 2))
        return f, {"propagation": residual, "smoothness": objective.smoothness(graph, f)}

    def _recover_labels(
        self, graph: Graph, seeds: Tensor, batch: Batch, z: Tensor
    ) -> tuple[Tensor, dict[str, Tensor]]:
        """L_prop is the cross-entropy of labels that Y lacks and the graph must supply."""
        count = batch.labelled
        withheld = (batch.rows[..., None] == batch.rows[:, None, :count]).any(-1, keepdim=True)
        f = objective.normalised(self.propagation(graph, seeds * ~withheld, _BATCH_HOPS), 1e-4)
        guess = self.head(z).log_softmax(-1)
        return torch.where(withheld, seeds, f), {
            "propagation": objective.cross_entropy(f[:, :count].log(), seeds[:, :count]),
            "smoothness": objective.smoothness(graph, f) / (len(graph.weights) / len(f)),
            "head": objective.cross_entropy(guess[:, :count], seeds[:, :count])
            + objective.cross_entropy(guess[:, count:], seeds[:, count:]),
        }

    def stage_rows(self, rows: Tensor) -> Staging:
        views = self.data.views.take(rows)
        # Batch normalisation takes its statistics from all rows together.
        chunks = self.chunks(rows, len(rows)) if self.parts.batch_norm else self.chunks(rows)
        encoder, weights = self.autoencoder.encoder.train(), views.feature_weights[:, None]
        z = torch.cat([encoder(self.data.inputs(own) * weights) for own in chunks], dim=1)
        check_finite(z)
        return stage_cohort(z, views, self.parts, self.data.team)

    def kept_weights(self) -> GraphWeights:
        views, weights = self.data.views, self.autoencoder.encoder.state_dict()
        encoder = {name: values[-1:] for name, values in weights.items()}
        return GraphWeights(views.feature_weights[-1], encoder, views.prior)

    def glance(self) -> Staging:
        # A sample's statistics must not replace the cohort's in batch normalisation.
        return self.staging().take(self.data.watched) if self._whole else super().glance()

    @property
    def _whole(self) -> bool:
        return self.parts.tolerance > 0 or self.parts.batch_norm

    def _likeliest(self) -> Tensor:
        """[members, rows]: all rows for the stopping rule, and else those that the logs follow."""
        return (self.staging() if self._whole else self.glance()).raw.argmax(-1)

    @property
    def _watching(self) -> bool:
        """Whether rounds end with a pass over a graph, for the stopping rule or a logger."""
        return not self.pretraining and (self.parts.tolerance > 0 or self.logger is not None)

    def on_train_epoch_start(self) -> None:
        super().on_train_epoch_start()
        if self.pretrained is not None and self.current_epoch == self.parts.pretrain_epochs:
            hand_over(self.pretrained, self.autoencoder, self.trainer.optimizers[0])
        if self._watching and self.current_epoch:
            self._before = self._likeliest()
        elif self._watching:  # before any training, the seeds are all that there is to change
            self._before = self.data.views.seeds.argmax(-1)
            if not self._whole:
                self._before = self._before[:, self.data.watched]

    def on_train_epoch_end(self) -> None:
        if self._watching:
            changes = (self._likeliest() != self._before).float().mean(1)
            # Each member stops on its own, or its fold's labels would steer it through the others.
            self.settled |= changes < self.parts.tolerance
            self.trainer.should_stop |= bool(self.settled.all())
            self._logs["label_changes"].append(changes[-1])
        super().on_train_epoch_end()
