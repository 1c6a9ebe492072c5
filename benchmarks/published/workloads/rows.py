"""Losses and norms, which walk along rows. The sizes are those of Llama 3 8B."""

from __future__ import annotations

from workloads.workload import Step, Tensor, Workload, forward, normal, training

TOKENS, VOCABULARY, HIDDEN = 2048, 128256, 4096


def _logits(device: str) -> Tensor:
    return normal(device, TOKENS, VOCABULARY)


def kl_divergence(device: str) -> Step:
    from liger_kernel.ops.kl_div import LigerKLDivLossFunction

    student, teacher = _logits(device).log_softmax(-1), _logits(device).softmax(-1)
    return training(lambda logs: LigerKLDivLossFunction.apply(logs, teacher), student)


def total_variation(device: str) -> Step:
    from liger_kernel.ops.tvd import LigerTVDLossFunction

    return forward(LigerTVDLossFunction.apply, *(_logits(device).softmax(-1) for _ in "pq"))


def cross_entropy(device: str) -> Step:
    import torch
    from liger_kernel.ops.cross_entropy import LigerCrossEntropyFunction

    labels = torch.randint(VOCABULARY, (TOKENS,), device=device)

    def loss(logits: Tensor) -> Tensor:
        # Of a copy, as the kernel may write the gradient over its input.
        return LigerCrossEntropyFunction.apply(logits.clone(), labels, None)

    return training(loss, _logits(device))


def rms_norm(device: str) -> Step:
    from liger_kernel.ops.rms_norm import LigerRMSNormFunction

    inputs = normal(device, 4 * TOKENS, HIDDEN), normal(device, HIDDEN)
    return training(lambda *given: LigerRMSNormFunction.apply(*given, 1e-6), *inputs)


def layer_norm(device: str) -> Step:
    from liger_kernel.ops.layer_norm import LigerLayerNormFunction

    inputs = normal(device, 4 * TOKENS, HIDDEN), normal(device, HIDDEN), normal(device, HIDDEN)
    return training(lambda *given: LigerLayerNormFunction.apply(*given, 1e-6), *inputs)


def softmax(device: str) -> Step:
    from flag_gems import softmax

    return forward(lambda logits: softmax(logits, -1), _logits(device))


def gems_log_softmax(device: str) -> Step:
    from flag_gems import log_softmax

    return forward(lambda logits: log_softmax(logits, -1), _logits(device))


def gems_cross_entropy(device: str) -> Step:
    import torch
    from flag_gems import cross_entropy_loss

    labels = torch.randint(VOCABULARY, (TOKENS,), device=device)
    return training(lambda logits: cross_entropy_loss(logits, labels), _logits(device))


def gems_layer_norm(device: str) -> Step:
    from flag_gems import layer_norm, layer_norm_backward

    rows, upstream = (normal(device, 4 * TOKENS, HIDDEN) for _ in range(2))
    weight, bias = normal(device, HIDDEN), normal(device, HIDDEN)

    def step() -> list[Tensor]:
        result, mean, scale = layer_norm(rows, [HIDDEN], weight, bias)
        given = upstream, rows, [HIDDEN], mean, scale, weight, bias
        return [result, *layer_norm_backward(*given, [True] * 3)]

    return step


def inductor_cross_entropy(device: str) -> Step:
    import torch

    labels = torch.randint(VOCABULARY, (TOKENS,), device=device)

    def loss(logits: Tensor) -> Tensor:
        return -logits.log_softmax(-1).gather(1, labels[:, None])

    return forward(torch.compile(loss, dynamic=False), _logits(device))


WORKLOADS = [
    Workload("loss-kl", "liger-kernel", kl_divergence),
    Workload("loss-total-variation", "liger-kernel", total_variation),
    Workload("loss-cross-entropy", "liger-kernel", cross_entropy),
    Workload("norm-rms", "liger-kernel", rms_norm),
    Workload("norm-layer", "liger-kernel", layer_norm),
    Workload("norm-softmax", "flag-gems", softmax),
    Workload("norm-gems-log-softmax", "flag-gems", gems_log_softmax),
    Workload("norm-gems-layer", "flag-gems", gems_layer_norm),
    Workload("loss-gems-cross-entropy", "flag-gems", gems_cross_entropy),
    Workload("loss-inductor-cross-entropy", "torch", inductor_cross_entropy),
]
