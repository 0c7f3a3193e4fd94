"""Hooks that let a program frozen with PyInstaller start workers. An entry point names them."""

import os


def hook_folders() -> list[str]:
    return [os.path.dirname(__file__)]
