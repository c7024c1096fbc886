"""Our network. It learns what the 3D fit of each eye gets wrong, for this rig and for each person.

Each eye's close-up, glints, position and the head's angles give a small turn of the fitted ray. The rays
meet every screen's plane, the eyes are weighed against each other, and the screen is classified. Geometry
that is known need not be learnt, which is why so small a network does.
"""

import itertools
import math
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from gazerig_inference.network.inputs import CROP_PX, DIRECTION, ORIGIN, SEEN
from gazerig_protocol.rig import Rig

_CHANNELS, _PICTURE, _PERSON, _HIDDEN = (1, 8, 16, 32, 32), 16, 8, 128
_NEAR_PX = 8.0  # Misses below this are fixation's own wandering, and count by their square.
_QUICK = 5.0  # Lets a person's offset, which is degrees, be learnt before the rest mistakes it for detail.
_RAD = math.pi / 180


class _Estimate(NamedTuple):
    eyes_px: Tensor  #: Batch x eye x screen x 2.
    both_px: Tensor  #: Batch x screen x 2.
    screen_logits: Tensor
    log_sd_deg: Tensor


def _dense(*widths: int) -> nn.Sequential:
    layers = [layer for pair in itertools.pairwise(widths) for layer in (nn.Linear(*pair), nn.SiLU())]
    return nn.Sequential(*layers[:-1])


class OurNetwork(nn.Module):
    inputs = ("close_ups", "eyes", "head_deg", "person")
    mean: Tensor
    spread: Tensor
    axes: Tensor
    centres_mm: Tensor
    px_per_mm: Tensor
    middles_px: Tensor

    def __init__(self, rig: Rig, people: int, eyes: Tensor) -> None:
        """`eyes` are the training captures' own, by which that input is standardised."""
        super().__init__()
        seen = eyes[eyes[..., SEEN] > 0]
        columns, reduced_px = seen.shape[1], CROP_PX >> len(_CHANNELS) - 1
        pairs = itertools.pairwise(_CHANNELS)
        self.picture = nn.Sequential(
            *(layer for pair in pairs for layer in (nn.Conv2d(*pair, 4, 2, 1), nn.ReLU())),
            nn.Flatten(),
            nn.Linear(_CHANNELS[-1] * reduced_px**2, _PICTURE),
        )
        # For each eye of each person: traits for the layers to use, and a linear correction of its own.
        self.personal = nn.Parameter(torch.zeros(people + 1, 2, _PERSON + 2 * (columns + 1)))
        self.eye = _dense(columns + 3 + _PICTURE + _PERSON + 1, _HIDDEN, _HIDDEN, _HIDDEN // 2)
        self.turn = nn.Linear(_HIDDEN // 2, 2)
        self.trust = _dense(_HIDDEN + 2, _HIDDEN // 2, 2)
        self.shifts_px = nn.Parameter(torch.zeros(len(rig.screens), 2))
        self.sharpness = nn.Parameter(torch.zeros(1))
        nn.init.zeros_(self.turn.weight)
        buffers = {
            "mean": seen.mean(0),
            "spread": seen.std(0, correction=0).clamp(min=0.1),
            "axes": np.hstack([screen.rotation for screen in rig.screens]),
            "centres_mm": [screen.centre_mm @ screen.rotation for screen in rig.screens],
            "px_per_mm": [np.divide(screen.size_px, screen.size_mm) * (1, -1) for screen in rig.screens],
            "middles_px": [np.subtract(screen.size_px, 1) / 2 for screen in rig.screens],
        }
        for name, value in buffers.items():
            self.register_buffer(name, torch.tensor(np.asarray(value), dtype=torch.float32))

    def _estimate(self, close_ups: Tensor, eyes: Tensor, head_deg: Tensor, person: Tensor) -> _Estimate:
        seen, features = eyes[..., SEEN : SEEN + 1], (eyes - self.mean) / self.spread
        features = features.clamp(-6, 6) * seen
        levels = torch.sqrt(close_ups.float()).reshape(-1, 1, CROP_PX, CROP_PX)
        picture = self.picture((levels - levels.mean((2, 3), keepdim=True)) / 2).reshape(-1, 2, _PICTURE)
        # Row 0 stands for anyone else, who is given the mean of the people known.
        own = torch.cat([self.personal[1:].mean(0, keepdim=True), self.personal[1:]])[person]
        side = torch.ones_like(seen).cumsum(1) - 1.5
        head = (head_deg / 30)[:, None] * torch.ones_like(seen)
        hidden = self.eye(torch.cat([features, head, picture, own[..., :_PERSON], side], 2))
        terms = torch.cat([0.3 * features, _QUICK * seen], 2)[..., None]
        turn_deg = self.turn(hidden) + (own[..., _PERSON:].reshape(-1, 2, terms.shape[2], 2) * terms).sum(2)

        x, y, z = torch.split(eyes[..., DIRECTION], 1, 2)
        across, up = (_RAD * turn_deg).split(1, 2)
        level = torch.sqrt(x * x + z * z + 1e-6)
        outward = 1 - up * y / level
        turned = torch.cat(
            [x * outward - across * z / level, y + up * level, z * outward + across * x / level], 2
        )
        screens = len(self.centres_mm)
        start = (eyes[..., ORIGIN] @ self.axes).reshape(-1, 2, screens, 3) - self.centres_mm
        step = (turned @ self.axes).reshape(-1, 2, screens, 3)
        met_mm = start[..., :2] - step[..., :2] * start[..., 2:] / step[..., 2:].clamp(max=-0.05)
        eyes_px = self.middles_px + met_mm * self.px_per_mm + 10 * self.shifts_px

        apart = ((eyes_px[:, :1] - eyes_px[:, 1:]).abs().sum(3).amin(2, keepdim=True).detach() / 30).log1p()
        other = torch.cat([hidden[:, 1:], hidden[:, :1]], 1)
        both_seen = (seen[:, :1] * seen[:, 1:]).expand_as(seen)
        trust, log_sd_deg = self.trust(
            torch.cat([hidden, other * both_seen, apart * both_seen, both_seen], 2)
        ).split(1, 2)
        weights = torch.softmax(trust + 1e4 * (seen - 1), 1)
        both_px = (weights[..., None] * eyes_px).sum(1)
        outside_px = ((both_px - self.middles_px).abs() - self.middles_px).amax(2)
        logits = -outside_px.detach() / 20 * self.sharpness.exp()
        return _Estimate(eyes_px, both_px, logits, (weights.detach() * log_sd_deg).sum((1, 2)) - 1)

    def forward(self, *inputs: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        estimate = self._estimate(*inputs)
        screen = estimate.screen_logits.argmax(1)
        return screen, _on(screen, estimate.both_px), estimate.log_sd_deg.exp()

    def loss(self, screen: Tensor, pixel: Tensor, *inputs: Tensor) -> Tensor:
        estimate, eyes = self._estimate(*inputs), inputs[1]
        both = _cost(_on(screen, estimate.both_px) - pixel)
        each = sum(
            eyes[:, side, SEEN] * _cost(_on(screen, estimate.eyes_px[:, side]) - pixel) for side in (0, 1)
        )
        distance_mm = (eyes[..., ORIGIN].sum(1) / eyes[..., SEEN].sum(1, keepdim=True)) @ self.axes
        distance_mm = _on(screen, distance_mm.reshape(len(screen), -1, 3) - self.centres_mm).norm(dim=1)
        miss_px = (_on(screen, estimate.both_px).detach() - pixel).norm(dim=1)
        miss_deg = miss_px / self.px_per_mm[screen, 0] / distance_mm / _RAD
        doubt = miss_deg.clamp(max=3) / estimate.log_sd_deg.exp() + estimate.log_sd_deg
        classifying = nn.functional.cross_entropy(estimate.screen_logits.clamp(-20, 20), screen)
        return torch.mean(both + 0.2 * each + 0.05 * doubt) + 0.1 * classifying


def _on(screen: Tensor, by_screen: Tensor) -> Tensor:
    return by_screen.gather(1, screen[:, None, None].expand(-1, 1, by_screen.shape[2]))[:, 0]


def _cost(miss_px: Tensor) -> Tensor:
    """Square, then linear, then flatter still, so that a stray press teaches little."""
    return 2 * ((1 + (miss_px / _NEAR_PX).square().sum(1)) ** 0.35 - 1)
