"""Runs a fused plan: kernel by kernel (``execute``), or joined into ``routines``.

On a device, ``host_split`` keeps work on host values on the host, ``device_scans`` runs scans, and
steps that only queue work are ``replayed``.
"""
