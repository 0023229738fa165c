"""Builds a model of bench/models.json, with random weights, and runs a step of it."""

import importlib
from typing import Any

import torch

Spec = dict[str, Any]


def class_of(spec: Spec) -> Any:
    return getattr(
        importlib.import_module("torch_geometric.nn" if "graph" in spec else "transformers"),
        spec["class"],
    )


def _build(spec: Spec, layers: int | None) -> Any:
    model_class = class_of(spec)
    if "graph" in spec:
        return model_class(**spec["config"] | ({"num_layers": layers} if layers else {}))
    config = model_class.config_class(**spec["config"])
    if layers and hasattr(config, "depths"):
        config.depths = [min(depth, layers) for depth in config.depths]
    elif layers:
        config.num_hidden_layers = layers
    return model_class(config)


class Model:
    def __init__(self, spec: Spec, layers: int | None, device: str) -> None:
        self.spec, self._device = spec, device
        self._autocasts = spec["precision"] == "autocast"
        torch.manual_seed(0)
        with torch.device(device):
            self.module = _build(spec, layers)
            self._inputs = self._make_inputs()
        if not self._autocasts:
            self.module.to(getattr(torch, spec["precision"]))
        if spec.get("channels_last"):
            self.module.to(memory_format=torch.channels_last)
        self.module.train(spec["task"] == "train")
        self.forward: Any = self._loss_alone if spec.get("only_loss") else self.module

    def _loss_alone(self, **inputs: torch.Tensor) -> dict[str, torch.Tensor]:
        return {"loss": self.module(**inputs).loss}

    def _make_inputs(self) -> dict[str, torch.Tensor]:
        spec, config = self.spec, self.spec["config"]
        if "graph" in spec:
            nodes, edges = spec["graph"]
            return {
                "x": torch.randn(nodes, config["in_channels"]),
                "edge_index": (nodes * torch.rand(2, edges) ** 2).long().clamp_max(nodes - 1),
                "labels": torch.randint(config["out_channels"], (nodes,)),
            }
        if "images" in spec:
            layout = torch.channels_last if spec.get("channels_last") else torch.contiguous_format
            return {
                "pixel_values": torch.randn(spec["images"]).contiguous(memory_format=layout),
                "labels": torch.randint(config["num_labels"], spec["images"][:1]),
            }
        tokens = torch.randint(self.module.config.vocab_size, spec["tokens"])
        if spec["task"] == "train":
            return {"input_ids": tokens, "labels": tokens}
        return {"input_ids": tokens, "attention_mask": torch.ones_like(tokens)}

    def step(self) -> torch.Tensor:
        """Returns the loss, or for a model that does not train, some of what it computed."""
        result: torch.Tensor = getattr(self, f"_{self.spec['task']}")()
        return result.detach()

    def _train(self) -> Any:
        self.module.zero_grad()
        with torch.autocast(self._device, torch.bfloat16, enabled=self._autocasts):
            if "graph" in self.spec:
                x, edges, labels = self._inputs.values()
                loss = torch.nn.functional.cross_entropy(self.forward(x, edges), labels)
            else:
                loss = self.forward(**self._inputs)["loss"]
        loss.backward()
        return loss

    @torch.no_grad()
    def _infer(self) -> Any:
        for length in self.spec["lengths"]:
            batch = {name: x[:, :length].clone() for name, x in self._inputs.items()}
            batch["attention_mask"][::2, length * 3 // 4 :] = 0
            output = self.forward(**batch)
        return output.pooler_output

    def _generate(self) -> Any:
        count = self.spec["new_tokens"]
        output = self.module.generate(
            **self._inputs,
            min_new_tokens=count,
            max_new_tokens=count,
            do_sample=True,
            top_k=50,
            top_p=0.9,
            pad_token_id=0,
            return_dict_in_generate=True,
            output_logits=True,
        )
        return output.logits[0]

    def checksums(self) -> dict[str, float]:
        """The loss and the gradient's norm in a step without dropout, whose masks may differ."""
        dropouts = {m: m.p for m in self.module.modules() if isinstance(m, torch.nn.Dropout)}
        for dropout in dropouts:
            dropout.p = 0.0
        result = self.step().float()
        for dropout, probability in dropouts.items():
            dropout.p = probability
        if self.spec["task"] != "train":
            return {"loss": result.square().mean().item()}
        norms = [
            p.grad.norm(dtype=torch.float32) for p in self.module.parameters() if p.grad is not None
        ]
        return {"loss": result.item(), "gradient_norm": torch.stack(norms).norm().item()}
