"""Kedro's settings for this project."""

import os

from omegaconf.resolvers import oc

from omicweave.config_loader import StackedConfigLoader
from omicweave.hooks import LineageHooks, RunHooks

os.environ.setdefault("KEDRO_DISABLE_TELEMETRY", "1")

HOOKS = (LineageHooks(), RunHooks())
CONFIG_LOADER_CLASS = StackedConfigLoader
CONFIG_LOADER_ARGS = {"custom_resolvers": {"oc.env": oc.env}}
