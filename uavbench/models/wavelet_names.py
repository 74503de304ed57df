"""The wavelets that a model's arguments can name. This module needs no torch, unlike `wavelets`."""

from typing import Literal

Wavelet = Literal["haar", "db3", "db4", "sym2"]
