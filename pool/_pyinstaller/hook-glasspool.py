"""A saved flame graph includes a script, which is read from a file."""

from PyInstaller.utils.hooks import collect_data_files

datas = collect_data_files("glasspool", includes=["flame_graph.js"])
