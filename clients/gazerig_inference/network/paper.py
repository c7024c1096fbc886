"""Wu and Wang's networks: a ResNet-18 for each eye, and three dense layers for the head's angles."""

import itertools

import torch
from torch import Tensor, nn

from gazerig_protocol.rig import Rig

_HEAD_SCALE_DEG = 45.0


def _convolution(inputs: int, outputs: int, size: int, stride: int) -> nn.Sequential:
    return nn.Sequential(
        nn.Conv2d(inputs, outputs, size, stride, size // 2, bias=False), nn.BatchNorm2d(outputs)
    )


def _dense(*widths: int) -> nn.Sequential:
    pairs = itertools.pairwise(widths)
    return nn.Sequential(*(layer for pair in pairs for layer in (nn.Linear(*pair), nn.ReLU())))


class _Residual(nn.Module):
    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__()
        stride = outputs // inputs
        self.path = nn.Sequential(
            _convolution(inputs, outputs, 3, stride), nn.ReLU(), _convolution(outputs, outputs, 3, 1)
        )
        self.shortcut = _convolution(inputs, outputs, 1, stride) if stride > 1 else nn.Identity()

    def forward(self, maps: Tensor) -> Tensor:
        return torch.relu(self.path(maps) + self.shortcut(maps))


def _eye_branch() -> nn.Sequential:
    widths = (64, 64, 64, 128, 128, 256, 256, 512, 512)
    return nn.Sequential(
        _convolution(1, 64, 7, 2),
        nn.ReLU(),
        nn.MaxPool2d(3, 2, 1),
        *itertools.starmap(_Residual, itertools.pairwise(widths)),
        nn.AdaptiveAvgPool2d(1),
        nn.Flatten(),
    )


class PaperNetwork(nn.Module):
    """It regresses x and y as shares of the screen, and the screen's number."""

    sizes_px: Tensor
    sd_deg: Tensor  #: It has no notion of its own error, so this is what validation found.

    def __init__(self, rig: Rig, *, head: bool) -> None:
        super().__init__()
        self.inputs = ("crops", "head_deg") if head else ("crops",)
        self.trunks = nn.ModuleList(_eye_branch() for _ in range(2))
        self.eyes = nn.ModuleList(_dense(512, 128, 32, 16) for _ in range(2))
        self.head = _dense(3, 100, 16, 16) if head else None
        self.join = nn.Sequential(_dense(48, 16), nn.Linear(16, 3)) if head else nn.Linear(32, 3)
        self.register_buffer("sizes_px", torch.tensor([screen.size_px for screen in rig.screens]).float())
        self.register_buffer("sd_deg", torch.ones(1))

    def _regress(self, crops: Tensor, head_deg: Tensor | None = None) -> Tensor:
        pictures = crops.float() / 255
        maps = [trunk(pictures[:, side : side + 1]) for side, trunk in enumerate(self.trunks)]
        # Half precision has three digits, and a pixel needs four.
        with torch.autocast(crops.device.type, enabled=False):
            parts = [dense(eye.float()) for dense, eye in zip(self.eyes, maps, strict=True)]
            if self.head is not None and head_deg is not None:
                parts.append(self.head(head_deg / _HEAD_SCALE_DEG))
            regressed: Tensor = self.join(torch.cat(parts, 1))
        return regressed

    def forward(self, *inputs: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        regressed = self._regress(*inputs)
        screen = regressed[:, 2].round().clamp(0, len(self.sizes_px) - 1).long()
        return screen, regressed[:, :2] * self.sizes_px[screen], self.sd_deg.expand_as(screen)

    def loss(self, screen: Tensor, pixel: Tensor, *inputs: Tensor) -> Tensor:
        wanted = torch.cat([pixel / self.sizes_px[screen], screen[:, None]], 1)
        return nn.functional.mse_loss(self._regress(*inputs), wanted)
