"""Gaze models, by the names that `--model` takes."""

from gazerig_inference.models.base import Model
from gazerig_inference.models.geometric import GeometricModel
from gazerig_inference.models.polynomial import PolynomialModel

MODELS: dict[str, type[Model]] = {model.name: model for model in (GeometricModel, PolynomialModel)}
