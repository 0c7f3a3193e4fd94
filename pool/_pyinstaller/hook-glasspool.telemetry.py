"""Telemetry names its worker's part in a string, and serves the live page from files."""

from PyInstaller.utils.hooks import collect_data_files, collect_submodules

hiddenimports = collect_submodules("glasspool.telemetry")
datas = collect_data_files("glasspool.telemetry")
