"""The training tasks. A member equals the string that a checkpoint stores in `config.task`."""

from enum import StrEnum


class TaskName(StrEnum):
    TRANSLATE = "translate"
    CLASSIFY = "classify"
    PRETRAIN = "pretrain"
